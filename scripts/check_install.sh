#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and runs the demo from a
# read-only mount of each. Dependencies come from .venv, since they are several GB. Needs root, for the mount.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

git clone --quiet "$root" source
"$root/.venv/bin/pip" wheel --quiet --no-deps --wheel-dir wheels ./source
libraries="$("$root/.venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')"

for origin in wheels/*.whl "git+file://$work/source"; do
    rm -rf env runs
    "$root/.venv/bin/python" -m venv --without-pip env
    "$root/.venv/bin/pip" --python env/bin/python install --quiet --no-deps "$origin"
    echo "$libraries" > "$(echo env/lib/python*/site-packages)/libraries.pth"
    # With no writable place beside the package, compiled kernels go to the user's cache.
    XDG_CACHE_HOME="$work/cache" unshare --mount --net bash -euc '
        ip link set lo up
        mount --bind -o ro env env
        env/bin/python -c "import lgcn_dist, torch_geometric.nn; assert \"/env/\" in lgcn_dist.__file__"
        env/bin/lgcn-dist demo
        env/bin/lgcn-dist report runs/demo'
    echo "Installed from $origin: the demo ran"
done
