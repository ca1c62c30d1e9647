#!/usr/bin/env bash
# Installs the checkout that Ray's launcher has copied to ~/lgcn/src into ~/lgcn/venv.
# Usage: install.sh PYTHON [REQUIREMENT ...]
set -euo pipefail
python="$1"
shift

[ -x ~/lgcn/venv/bin/pip ] || "$python" -m venv ~/lgcn/venv
~/lgcn/venv/bin/pip install --quiet "$HOME/lgcn/src[s3]" "$@"

# `ray submit` runs plain `python`, after reading this file.
line='export PATH="$HOME/lgcn/venv/bin:$PATH"'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
