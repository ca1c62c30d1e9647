#!/usr/bin/env bash
# Sets the project up and runs the demo.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
exec .venv/bin/lgcn-dist demo "$@"
