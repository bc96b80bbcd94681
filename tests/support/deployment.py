"""The files in deploy/, and the programs that read them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from platformdirs import user_cache_path

from perdure.workers.install import conda_install

DEPLOY = Path(__file__).parents[2] / "deploy"
SCRIPTS = Path(sys.executable).parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def from_conda_forge(name, versions):
    return await conda_install(f"{name} {versions}", os.environ) / "bin" / name


def promtool():
    """conda-forge's Prometheus lacks it, so Debian's package is unpacked, and not installed."""
    folder = user_cache_path("perdure") / "promtool"
    if found := shutil.which("promtool", path=f"{os.environ['PATH']}:{folder}/usr/bin"):
        return found
    if not shutil.which("apt-get"):
        pytest.skip("needs promtool on PATH, or apt-get to fetch it")
    (folder / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    own = ("-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}")
    run("apt-get", *own, "update")
    is_separate = "promtool" in run("apt-cache", *own, "pkgnames", "promtool").split()
    run("apt-get", *own, "download", "promtool" if is_separate else "prometheus", cwd=folder)
    run("dpkg", "--extract", next(folder.glob("*.deb")), folder)
    return folder / "usr/bin/promtool"


async def compose_services(**variables):
    """As Compose itself resolves them, with these variables in place of a .env file."""
    compose = await from_conda_forge("docker-compose", ">=2")
    options = ("--env-file", os.devnull, "--profile", "monitoring", "config", "--format", "json")
    return json.loads(run(compose, *options, cwd=DEPLOY, env=variables))["services"]


def image_environment():
    return dict(re.findall(r"^ENV (PERDURE_\w+)=(.*)$", (DEPLOY / "Dockerfile").read_text(), re.M))


def alerts():
    (group,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]
