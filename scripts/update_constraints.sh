#!/usr/bin/env bash
# Rewrites constraints.txt with the latest versions that pyproject.toml allows.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh dev

pins="$(UV_SYSTEM_CERTS=1 .venv/bin/uv pip compile pyproject.toml --all-extras --no-annotate --no-header --quiet)"
printf '%s\n' "# The versions that the scripts, CI and clusters install. scripts/update_constraints.sh writes this file." \
    "$pins" >constraints.txt
