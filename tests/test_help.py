import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from lgcn_dist import cli
from lgcn_dist.config import load_config
from lgcn_dist.jobs.dataset import NAMES

COMMANDS = get_command(cli.app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_parse(name):
    examples = re.findall(r"^ +lgcn-dist (.*)", CliRunner().invoke(cli.app, [name, "--help"]).output, re.M)
    assert examples[0].startswith(name)
    for command, *arguments in map(shlex.split, examples):
        COMMANDS[command].make_context(command, list(arguments))
        load_config(*(argument for argument in arguments if "=" in argument))


def test_help_lists_every_data_set():
    assert list(NAMES) == cli.DATASETS


def test_version():
    assert CliRunner().invoke(cli.app, ["--version"]).output == f"lgcn-dist {version('lgcn_dist')}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lgcn_dist", "inspect", "--help"]
    imported = set(re.findall(r"\| +(\w+)", subprocess.run(command, capture_output=True, text=True).stderr))
    assert "typer" in imported
    assert not imported & {"numpy", "pyarrow", "fsspec", "rich", "torch"}


def test_the_shell_completes_settings():
    asked = {
        "_LGCN_DIST_COMPLETE": "complete_bash",
        "COMP_WORDS": "lgcn-dist train train.l",
        "COMP_CWORD": "2",
    }
    done = subprocess.run([sys.executable, "-m", "lgcn_dist"], env=os.environ | asked, capture_output=True)
    assert b"train.lr=" in done.stdout.split()
