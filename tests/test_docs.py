"""The manual's examples, run as they stand in a folder that has the files they speak of."""

import re
import shlex
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from lgcn_dist.cli import app
from lgcn_dist.config import load_config
from lgcn_dist.jobs import defaults
from scripts import settings_reference
from tests import manual
from tests.graphs import make_tables, with_column, write_tables
from tests.manual import PAGES, ROOT


def blocks(language):
    return [pytest.param(text, id=name) for name, text in manual.blocks(language).items()]


def commands(text):
    return list(filter(manual.runs_in_the_suite, manual.lines_of(text)))


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    nodes, edges = make_tables(edges=300)
    nodes = with_column(nodes, "label", np.arange(300) // 100)
    nodes = with_column(nodes, "features", nodes["features"].take(np.arange(300).reshape(-1, 3).T.ravel()))
    for folder in ("", "export", "data/cora"):
        tables = write_tables(tmp_path / folder, nodes, edges)
        for key, file in tables.items():
            (part := tmp_path / folder / key.removeprefix("data.") / "part-0.parquet").parent.mkdir()
            shutil.copy(file, part)
    (tmp_path / "config.yaml").write_text("data: {nodes: nodes, edges: edges}\ntrain: {steps: 20}\n")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(defaults, "_STEPS_OF_PATIENCE", 1)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return tmp_path


@pytest.mark.parametrize("text", blocks("python"))
def test_python_examples_run(text, users_folder):
    before, names = set(users_folder.iterdir()), {}
    exec(text, names)
    assert set(users_folder.iterdir()) > before or len(names["logits"])


@pytest.mark.parametrize("text", [block for block in blocks(manual.SHELL) if commands(*block.values)])
def test_commands_run(text, users_folder):
    for line in commands(text):
        arguments = shlex.split(line)[1:]
        if arguments[0] == "rollback":  # a day has passed, and brought a second version
            later = [
                "retrain",
                "config.yaml",
                "train.steps=21",
                "retrain.tolerance=1",
                f"output={arguments[1]}",
            ]
            assert CliRunner().invoke(app, later).exit_code == 0
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_every_command_is_run_by_ci_or_has_a_reason_not_to_be():
    lines, patterns = manual.all_lines(), (*manual.SECOND_STAGE, *manual.CANNOT_RUN)
    left = [line for line in lines if not manual.runs_in_the_suite(line)]
    assert [line for line in left if not manual.matches(line, *patterns)] == [], "tests/manual.py lacks these"


@pytest.mark.parametrize("text", blocks("yaml"))
def test_settings_in_examples_load(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert load_config(tmp_path / "example.yaml") != load_config()


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*.yaml")), ids=lambda file: file.stem)
def test_example_configs_load(file):
    assert load_config(file).data.edges


def test_links_and_scripts_that_pages_name_exist():
    for page in PAGES:
        text = page.read_text()
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            file = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert file.exists() and (not anchor or anchor in anchors), f"{page.name}: {target}#{anchor}"
        assert [name for name in re.findall(r"scripts/\w+\.\w+", text) if not (ROOT / name).exists()] == []


def test_the_settings_reference_is_current():
    assert settings_reference.PAGE.read_text() == settings_reference.page()
