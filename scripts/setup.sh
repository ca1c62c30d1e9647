#!/usr/bin/env bash
# Installs the project into .venv, unless it is there already. Usage: scripts/setup.sh [dev]
set -euo pipefail
cd "$(dirname "$0")/.."

extra="${1:-}"
stamp=".venv/installed${extra:+-$extra}"
wanted() { cat .python-version pyproject.toml constraints.txt; }
if [ ! -x .venv/bin/python ] || ! wanted | cmp -s - "$stamp"; then
    scripts/install.sh .venv --editable ".${extra:+[$extra]}"
    wanted | tee .venv/installed >"$stamp"
fi
