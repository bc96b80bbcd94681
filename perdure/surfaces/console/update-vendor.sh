#!/bin/sh
# Refreshes static/vendor from npm. Change a version here, run this, then the console's tests.
set -eu
packages="preact@11.3.0 htm@3.1.1 marked@18.4.2 dompurify@3.5.1"

vendor=$(cd "$(dirname "$0")" && pwd)/static/vendor
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# shellcheck disable=SC2086
npm install --prefix "$work" --ignore-scripts --silent $packages
cd "$work/node_modules"

# A browser resolves a bare import only through an inline import map, which the policy forbids.
copy() { sed -e 's|from"preact"|from"./preact.js"|' -e '/^\/\/# sourceMappingURL/d' "$1" >"$vendor/$2"; }
copy preact/dist/preact.mjs preact.js
copy preact/hooks/dist/hooks.mjs hooks.js
copy htm/dist/htm.mjs htm.js
copy marked/lib/marked.esm.js marked.js
copy dompurify/dist/purify.es.mjs dompurify.js

for package in $packages; do
    printf '===== %s =====\n\n' "$package"
    cat "${package%@*}/LICENSE"
    echo
done >"$vendor/LICENSES.txt"
