#!/usr/bin/env bash
# Installs the project into .venv, unless it is there already. Usage: scripts/setup.sh [dev]
set -euo pipefail
cd "$(dirname "$0")/.."

extra="${1:-}"
stamp=".venv/installed${extra:+-$extra}"
if ! cmp -s pyproject.toml "$stamp"; then
    [ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
    echo "Installing into .venv; torch is a large download" >&2
    .venv/bin/pip install --quiet --editable ".${extra:+[$extra]}"
    cp pyproject.toml .venv/installed
    cp pyproject.toml "$stamp"
fi
