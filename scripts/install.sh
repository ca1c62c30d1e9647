#!/usr/bin/env bash
# Installs into the virtual environment VENV, at the versions in constraints.txt. The environment is made if it
# is missing, and made anew if it has another Python. Usage: scripts/install.sh VENV PIP_ARGUMENT ...
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
venv="$1"
shift

version="$(<"$root/.python-version")"
found="$("$venv/bin/python" -c 'import pip, sysconfig; print(sysconfig.get_python_version())' 2>/dev/null || true)"
if [ "$found" != "$version" ]; then
    if [ ! -f "$venv/pyvenv.cfg" ] && [ -n "$(ls -A "$venv" 2>/dev/null)" ]; then
        echo "$venv holds files, and is no virtual environment. Move it away." >&2
        exit 1
    fi
    python="$("$root/scripts/find_python.sh")"
    echo "Making $venv with $python" >&2
    "$python" -m venv --clear "$venv"
fi
echo "Installing into $venv; torch is a large download" >&2
"$venv/bin/python" -m pip install --quiet --constraint "$root/constraints.txt" "$@"
