#!/usr/bin/env bash
# Prints the path of an interpreter of the version in .python-version, and fetches one if this machine has none.
# PYTHON names one to try first.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
version="$(<"$root/.python-version")"
cache="${XDG_CACHE_HOME:-$HOME/.cache}/lgcn_dist-python"

# Ends the script at the first interpreter that suits. Ray has no wheels for free-threaded builds, and Debian
# ships Python without the ensurepip that `venv` needs.
try() {
    local candidate check='
import ensurepip, os, sys, sysconfig
if sysconfig.get_python_version() != sys.argv[1] or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(1)
print(os.path.realpath(sys.executable))'
    for candidate; do
        if "$candidate" -c "$check" "$version" 2>/dev/null; then exit; fi
    done
}

mapfile -t on_path < <(type -aP "python$version" python3)
try "${PYTHON:-}" "${on_path[@]}" "/usr/local/bin/python$version" \
    "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python "$cache"/conda/bin/python

# In the checkout, pyenv's python3 obeys .python-version, and so fails.
cd /
uv="$(type -P uv || echo "$cache/uv/bin/uv")"
if [ ! -x "$uv" ] && python3 -m venv "$cache/uv" >&2; then
    "$cache/uv/bin/pip" install --quiet "$(grep '^uv==' "$root/constraints.txt")" >&2 || true
fi
if [ -x "$uv" ]; then
    try "$("$uv" python find --system "$version" 2>/dev/null)"
    echo "This machine has no Python $version. Fetching one with uv" >&2
    UV_SYSTEM_CERTS=1 "$uv" python install --no-bin "$version" >&2 || true
    try "$("$uv" python find --managed-python --system "$version" 2>/dev/null)"
fi
# uv downloads from GitHub, which a network that admits only package mirrors does not reach.
for conda in $(type -P micromamba mamba conda); do
    echo "Fetching Python $version from conda-forge" >&2
    "$conda" create --quiet --yes --override-channels --channel conda-forge --prefix "$cache/conda" \
        "python=$version" "python_abi=$version=*_cp${version/./}" >&2 || true
    try "$cache/conda/bin/python"
done

echo "lgcn_dist needs Python $version with its venv module, and could neither find nor fetch one." >&2
echo "Install it, and put it on PATH or name it with PYTHON=/path/to/python$version." >&2
exit 1
