from types import SimpleNamespace

import numpy as np
import pytest

import lgcn_dist
from lgcn_dist.jobs.retraining.gate import judge
from lgcn_dist.jobs.retraining.records import Comparison
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.training.checkpoints import SavedModel
from tests.graphs import matrix_of, read_predictions, with_column, write_tables
from tests.jobs.days import LENIENT, tables_of


def verdict(candidate, current, baseline, then, metric="accuracy", examples=10_000, classes=()):
    """`then` is the current version's score on its own input."""

    def scores(value):
        return {} if value is None else {"loss": 1.0, metric: value}

    def comparison(**values):
        found = {name: scores(value) for name, value in values.items()}
        return Comparison(metric=metric, tolerance=0.01, examples=examples, **found)

    def model(classes):
        return SimpleNamespace(card=SimpleNamespace(classes=list(classes)))

    played = SimpleNamespace(comparison=comparison(candidate=then))
    info = SimpleNamespace(number=2, baseline=SimpleNamespace(version=1), round=played)
    found = comparison(candidate=candidate, current=current, baseline=baseline)
    return judge(found, model(classes), SimpleNamespace(info=info, model=model([])))


@pytest.mark.parametrize(
    ("scores", "options", "promote"),
    [
        ((0.89, 0.9, 0.9, 0.9), {}, True),
        ((0.889, 0.9, 0.85, 0.9), {}, False),
        ((0.885, 0.892, 0.9, 0.892), {}, False),  # two small losses add up
        ((0.82, 0.82, 0.82, 0.9), {}, True),  # the task grew a little harder
        ((0.5, 0.3, 0.3, 0.9), {}, False),  # ruined input
        ((0.83, 0.3, 0.3, 0.9), {}, False),  # ruined features, with the edges making up for most of it
        ((0.9, 0.3, 0.3, 0.9), {}, True),  # changed features, learned again
        ((0.83, 0.6, 0.6, 0.9), {"classes": ["new"]}, True),
        ((0.89, None, None, 0.9), {}, True),
        ((0.85, None, None, 0.9), {}, False),
        ((504.0, 500.0, 500.0, 500.0), {"metric": "loss"}, True),
        ((0.0051, 0.005, 0.005, 0.005), {"metric": "loss"}, False),
        ((float("nan"), 0.5, 0.5, 0.5), {"metric": "loss"}, False),
    ],
)
def test_who_is_promoted(scores, options, promote):
    assert verdict(*scores, **options).promote is promote


def test_only_a_lead_beyond_luck_moves_the_baseline():
    assert not verdict(0.85, 0.8, 0.8, 0.8, examples=100).is_new_baseline
    assert verdict(0.85, 0.8, 0.8, 0.8, examples=10_000).is_new_baseline


def test_the_baseline_is_scored_after_its_version_is_pruned(models, tmp_path):
    first = lgcn_dist.evaluate(models)["val"]
    data = write_tables(tmp_path, *tables_of(600))
    for seed in (1, 2, 3):
        lgcn_dist.retrain(data, LENIENT, "retrain.keep=2", seed=seed, output=models)
    stored = RunFolder(str(models)).location / "records" / "000004.json"
    state = stored.read_json()["state"]
    assert list(state["kept"]) == ["3", "4"]
    assert state["last_round"]["comparison"]["baseline"] == pytest.approx(first)


@pytest.mark.parametrize("name", ["gcn", "lgcn"])
def test_a_warm_start_begins_with_the_old_outputs(tmp_path, name):
    """With new classes, categories and nulls, and as many inputs as hidden channels."""

    def tables(folder, classes, colours, null_every):
        nodes, edges = tables_of(600, classes)
        ids = nodes["id"].to_numpy()
        sizes = np.where(ids % null_every == null_every - 1, np.nan, ids)
        columns = {
            "colour": np.array(colours)[ids // 4 % len(colours)],
            "shape": np.array(["x", "y"])[ids % 7 % 2],
        }
        for column, values in (columns | {"size": sizes}).items():
            nodes = with_column(nodes, column, values)
        return write_tables(tmp_path / folder, nodes, edges)

    def probabilities(folder):
        lgcn_dist.predict(models, old, output=tmp_path / folder)
        return matrix_of(read_predictions(tmp_path / folder)["probabilities"])

    models, features = tmp_path / "models", "data.columns.features=[features,size,colour,shape]"
    settings = LENIENT | {"model.name": name, "model.hidden_channels": 13, "output": models}
    old, new = tables("old", "bcd", ["green", "red"], 10**6), tables("new", "abcd", ["blue", "red"], 5)
    lgcn_dist.retrain(old, settings, features)
    before = probabilities("before")
    assert lgcn_dist.retrain(new, settings, features, "train.lr=1e-12")["start"] == "warm"
    after = probabilities("after")[:, :3]
    np.testing.assert_allclose(after / after.sum(1, keepdims=True), before, atol=1e-5)
    card = SavedModel.latest(RunFolder(str(max(models.glob("versions/*")))).model).card
    assert card.preprocessing.vocabularies == [["green", "red", "blue"], ["x", "y"]]
    assert card.preprocessing.nullable == [8]
