"""What earlier versions stored still opens, whole."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import lgcn_dist
from tests.formats.make import logged_losses, runs
from tests.graphs import matrix_of
from tests.task_tables import predicted


def _expected_of(archive):
    with tarfile.open(archive) as files:
        return json.load(files.extractfile("./expected.json"))


EXPECTED = {archive: _expected_of(archive) for archive in sorted(Path(__file__).parent.glob("*.tar.xz"))}


def stored(*folders):
    """Runs a test once for each of the folders in each fixture that has it."""
    cases = [(archive, name) for archive, has in EXPECTED.items() for name in folders if name in has]
    assert cases
    return pytest.mark.parametrize(("archive", "folder"), cases, ids=lambda it: getattr(it, "name", it))


@pytest.fixture
def expected(archive, folder, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return EXPECTED[archive][folder]


def assert_predicts(run, kept_with, *tables):
    result = lgcn_dist.predict(run, *tables, output="out", embeddings=True)
    found, kept = predicted("out"), predicted(f"tables/{kept_with}/predictions.parquet")
    assert found.schema == kept.schema and found[0] == kept[0]
    for name in {"embedding", "probabilities"}.intersection(kept.column_names):
        np.testing.assert_allclose(matrix_of(found[name]), matrix_of(kept[name]), atol=1e-4)
    return result


def assert_has_result(found, expected):
    """Later versions may add to a result."""
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_has_result(found[key], value)
        else:
            assert found[key] == (pytest.approx(value, abs=1e-4) if isinstance(value, float) else value), key


@stored(*runs())
def test_a_model_and_its_graph_give_the_same_scores_and_predictions(expected, folder):
    assert_has_result(lgcn_dist.evaluate(folder)["test"], expected["result"]["test"])
    assert_predicts(folder, folder)


@stored(*runs())
def test_a_checkpoint_goes_on_and_its_graph_is_reused(expected, folder):
    settings = expected["settings"]
    assert lgcn_dist.prepare(settings, output=folder)["reused"]
    assert lgcn_dist.train(settings, output=folder) == expected["result"]
    assert lgcn_dist.train(settings, "train.steps=6", output=folder)["steps"] == 6
    assert list(logged_losses(folder)) == ["2", "4", "6"]


@stored("dated")
def test_a_model_predicts_on_changed_tables_as_it_did(expected, folder):
    assert_predicts(folder, "changed", expected["changed"])


@stored("dated", "timed")
def test_a_model_predicts_as_it_did_once_its_graph_is_prepared_again(expected, folder):
    shutil.rmtree(f"{folder}/graphs")
    tables = {key: expected["settings"][key] for key in ("data.nodes", "data.edges")}
    assert_predicts(folder, folder, tables)


@stored("interrupted")
def test_an_interrupted_run_with_default_settings_ends_as_the_unbroken_one_did(expected, folder):
    assert len(logged_losses(folder)) < len(expected["losses"])
    assert_has_result(lgcn_dist.train(expected["settings"], output=folder), expected["result"])
    assert logged_losses(folder) == pytest.approx(expected["losses"], abs=1e-4)
    assert_predicts(folder, folder)


@stored("models")
def test_a_model_folder_scores_rolls_back_and_takes_another_round(expected, folder):
    settings, result = expected.values()
    assert_has_result(lgcn_dist.evaluate(folder)["test"], result["test"])
    assert lgcn_dist.retrain(settings, output=folder)["status"] == "unchanged"
    assert lgcn_dist.rollback(folder)["version"] == 1
    later = lgcn_dist.retrain(settings, seed=2, output=folder)
    assert (later["version"], later["start"]) == (3, "warm")


@stored("interrupted-round")
def test_an_interrupted_round_goes_on_from_its_checkpoint(expected, folder):
    (began,) = Path(folder).glob("candidates/*/metrics.jsonl")
    first_line = began.read_text()
    result = lgcn_dist.retrain(expected["settings"], output=folder)
    assert_has_result(result, {key: expected["result"][key] for key in ("status", "steps", "candidate")})
    (curves,) = Path(folder).glob("versions/*/metrics.jsonl")
    assert curves.read_text().startswith(first_line)  # whose times a second start would not repeat


@stored("search")
def test_a_search_goes_on(expected, folder):
    settings, result = expected.values()
    assert lgcn_dist.tune(settings, output=folder)["val"] == result["val"]
    assert lgcn_dist.tune(settings, "tune.trials=3", output=folder)["trials"] == {"finished": 3}


@stored("predictions")
def test_a_model_keeps_its_version_and_its_predictions_can_be_replaced(expected, folder):
    assert (
        lgcn_dist.predict("directed", output=folder)["model_version"] == expected["result"]["model_version"]
    )
    lgcn_dist.predict("directed", output=folder, embeddings=True, overwrite=True)
    assert predicted(folder)[0] == predicted("tables/directed/predictions.parquet")[0]
