#!/usr/bin/env bash
# Installs the checkout that Ray's launcher has copied to ~/lgcn/src into ~/lgcn/venv. Ray needs equal versions on
# all machines, so they are those of .python-version and constraints.txt.
# Usage: install.sh [REQUIREMENT ...]
set -euo pipefail

~/lgcn/src/scripts/install.sh ~/lgcn/venv "$HOME/lgcn/src[s3]" 'ray[default]' "$@"

# `ray submit` runs plain `python`, after reading this file.
line='export PATH="$HOME/lgcn/venv/bin:$PATH"'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
