"""What earlier versions stored still opens, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lgcn_dist
from tests.graphs import matrix_of
from tests.task_tables import predicted

FIXTURES = sorted(Path(__file__).parent.glob("*.tar.xz"))
RUNS = ["lgcn", "smoothed", "sage", "gat", "links", "graphs"]


@pytest.fixture(params=FIXTURES, ids=lambda file: file.name)
def expected(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_there_is_a_fixture():
    assert FIXTURES


@pytest.mark.parametrize("run", RUNS)
def test_a_model_and_its_graph_give_the_same_scores_and_predictions(expected, run):
    assert lgcn_dist.evaluate(run)["test"] == pytest.approx(expected[run]["result"]["test"], abs=1e-4)
    lgcn_dist.predict(run, output="out", embeddings=True)
    found, stored = predicted("out"), predicted(f"tables/{run}/predictions.parquet")
    assert found.schema == stored.schema and found[0] == stored[0]
    np.testing.assert_allclose(matrix_of(found["embedding"]), matrix_of(stored["embedding"]), atol=1e-4)


@pytest.mark.parametrize("run", RUNS)
def test_a_checkpoint_goes_on_and_its_graph_is_reused(expected, run):
    settings = expected[run]["settings"]
    assert lgcn_dist.prepare(settings, output=run)["reused"]
    assert lgcn_dist.train(settings, output=run) == expected[run]["result"]
    assert lgcn_dist.train(settings, "train.steps=6", output=run)["steps"] == 6
    assert [json.loads(line)["step"] for line in Path(run, "metrics.jsonl").read_text().splitlines()] == [
        2,
        4,
        6,
    ]


def test_a_model_folder_scores_rolls_back_and_takes_another_round(expected):
    settings, result = expected["models"].values()
    assert lgcn_dist.evaluate("models")["test"] == pytest.approx(result["test"], abs=1e-4)
    assert lgcn_dist.retrain(settings, output="models")["status"] == "unchanged"
    assert lgcn_dist.rollback("models")["version"] == 1
    later = lgcn_dist.retrain(settings, seed=2, output="models")
    assert (later["version"], later["start"]) == (3, "warm")


def test_a_search_goes_on(expected):
    settings, result = expected["search"].values()
    assert lgcn_dist.tune(settings, output="search")["val"] == result["val"]
    assert lgcn_dist.tune(settings, "tune.trials=3", output="search")["trials"] == {"finished": 3}
