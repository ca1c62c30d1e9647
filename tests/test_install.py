"""The scripts that find Python and install, run against stand-ins for the programs that they call."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.manual import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION = "3.99"  # which no machine has, so that only the stand-ins are found
# It passes for that version, and its `venv` copies it.
PYTHON = f"""
case "$1 $2" in
"-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"; touch "$4/pyvenv.cfg" ;;
"-m pip") echo "$@" >"$HOME/pip.log" ;;
*get_python_version\\(\\)\\)) echo {VERSION} ;;
*) echo "$0" ;;
esac
"""


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def run(tmp_path):
    """Runs a script of a copied checkout, on a machine whose python3 is another version and has no venv."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".python-version").write_text(f"{VERSION}\n")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    program(tmp_path / "bin/python3", f'[ "$1" = -c ] && exec {sys.executable} "$@"')
    for tool in ("bash", "cat", "cmp", "cp", "dirname", "grep", "ls", "mkdir", "rm", "tee", "touch"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    settings = {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin")}
    return lambda name: subprocess.run(
        tmp_path / "scripts" / name, env=settings, capture_output=True, text=True
    )


def test_an_environment_of_another_python_is_replaced_and_then_left_alone(run, tmp_path):
    program(tmp_path / f"bin/python{VERSION}", PYTHON)
    program(tmp_path / ".venv/bin/python", "echo 3.11")
    (tmp_path / ".venv/pyvenv.cfg").touch()
    assert run("setup.sh").returncode == 0
    assert VERSION in (tmp_path / ".venv/bin/python").read_text()
    assert f"--constraint {tmp_path}/constraints.txt --editable ." in (tmp_path / "pip.log").read_text()
    (tmp_path / "pip.log").unlink()
    assert run("setup.sh").returncode == 0 and not (tmp_path / "pip.log").exists()


def test_a_folder_that_is_no_environment_is_not_cleared(run, tmp_path):
    program(tmp_path / f"bin/python{VERSION}", PYTHON)
    notes = program(tmp_path / ".venv/notes", "")
    assert "no virtual environment" in run("setup.sh").stderr and notes.exists()


def test_a_missing_python_is_fetched_with_uv_or_else_asked_for(run, tmp_path):
    refusal = run("find_python.sh")
    assert refusal.returncode == 1 and f"needs Python {VERSION}" in refusal.stderr
    remote, fetched = program(tmp_path / "remote", PYTHON), tmp_path / "fetched"
    program(tmp_path / "bin/uv", f'if [ "$2" = install ]; then cp {remote} {fetched}; else ls {fetched}; fi')
    assert run("find_python.sh").stdout == f"{fetched}\n"


def test_every_dependency_is_pinned_within_its_bounds_and_no_address_is_recorded():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pins = dict(line.split("==") for line in lines)
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            assert wanted.name == PROJECT["name"] or pins[canonicalize_name(wanted.name)] in wanted.specifier


def test_the_package_and_the_image_name_the_python_that_the_scripts_take():
    version = (ROOT / ".python-version").read_text().strip()
    assert PROJECT["requires-python"] == f"=={version}.*"
    assert f"FROM python:{version}-" in (ROOT / "cluster/Dockerfile").read_text()
