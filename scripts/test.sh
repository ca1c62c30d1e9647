#!/usr/bin/env bash
# Sets the project up and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh dev
# The tests start many processes, each of which would otherwise compile the package again.
unset PYTHONDONTWRITEBYTECODE
# Two at a time, and a file whole, since its tests share a Ray. One thread each keeps them from fighting.
OMP_NUM_THREADS=1 exec .venv/bin/pytest --numprocesses 2 --dist loadfile "$@"
