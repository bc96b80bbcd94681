name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: debian:bookworm
      # An init reaps detached jobs, and the sandbox's tests need to create namespaces.
      options: --init --privileged
    steps:
      - run: apt-get update -qq && apt-get install -y -qq ca-certificates git python3 python3-venv
      - uses: actions/checkout@v4
      - run: .ci/run
