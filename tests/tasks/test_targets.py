import numpy as np
import pyarrow as pa
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

import lgcn_dist
from lgcn_dist.tasks.scores import ranking_scores
from tests.graphs import best_weights, matrix_of, vector_column, with_column
from tests.task_tables import TABLES, in_split, node_tables, predicted, written
from tests.tasks.oracle import sklearn_scores

GOOD = {"binary": ("roc_auc", 0.85), "multilabel": ("micro_f1", 0.75), "regression": ("r2", 0.6)}
QUICK = {"model.name": "sage", "model.dropout": 0.1, "train.steps": 40}


def train(folder, tables, *settings):
    result = lgcn_dist.train(written(folder, tables), QUICK, *settings, output=folder / "run")
    lgcn_dist.predict(folder / "run", output=folder / "out")
    return result, predicted(folder / "out")


def chosen_metric(folder):
    return yaml.safe_load((folder / "run" / "config.yaml").read_text())["train"]["metric"]


@pytest.mark.parametrize("task", ["node", "graph"])
@pytest.mark.parametrize("target", GOOD)
def test_scores_equal_scikit_learns(tmp_path, task, target):
    tables = TABLES[task](target)
    result, predictions = train(tmp_path, tables, {"task": task, "data.partitions": 2, "train.lr": 0.01})
    for split in ("val", "test"):
        expected = sklearn_scores(target, tables.get("graphs", tables["nodes"]), predictions, split)
        assert {name: result[split][name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert result["test"][GOOD[target][0]] > GOOD[target][1]
    assert chosen_metric(tmp_path) == {"regression": "rmse"}.get(target, GOOD[target][0])


@given(*[st.lists(st.integers(0, 6), min_size=1, max_size=30)] * 2)
def test_ranking_scores_treat_ties_as_scikit_learn_does(positives, negatives):
    truth, scores = [1] * len(positives) + [0] * len(negatives), positives + negatives
    expected = {
        "roc_auc": roc_auc_score(truth, scores),
        "average_precision": average_precision_score(truth, scores),
    }
    assert ranking_scores(np.array(positives), np.array(negatives)) == pytest.approx(expected)


def test_a_class_of_one_in_a_thousand_is_found_and_its_probabilities_stay_small(tmp_path):
    random, count = np.random.default_rng(0), 60_000
    is_fraud = np.arange(count) % 1000 == 0
    x = random.normal(size=(count, 4)) + 2.2 * is_fraud[:, None]
    splits = np.array(["train", "train", "val", "test"])[np.arange(count) // 1000 % 4]
    nodes = {
        "id": np.arange(count),
        "features": vector_column(x),
        "label": np.where(is_fraud, "fraud", "ok"),
        "split": splits,
    }
    edges = pa.table({"src": random.integers(count, size=count), "dst": random.integers(count, size=count)})
    result, predictions = train(
        tmp_path, {"nodes": pa.table(nodes), "edges": edges}, "train.steps=200", "train.eval_every=50"
    )
    assert chosen_metric(tmp_path) == "average_precision"
    assert result["test"]["average_precision"] > 0.4
    assert matrix_of(predictions["probabilities"])[:, 0].mean() < 0.005


def test_labels_that_are_hard_to_predict_get_a_lower_threshold(tmp_path):
    tables, flags = node_tables(), np.random.default_rng(0).random((300, 6)) < 0.3
    tables["nodes"] = with_column(tables["nodes"], "label", [np.flatnonzero(row).tolist() for row in flags])
    result, predictions = train(tmp_path, tables)
    expected = sklearn_scores("multilabel", tables["nodes"], predictions, "test")["micro_f1"]
    assert result["test"]["threshold"] == result["val"]["threshold"] < 0.3
    assert result["test"]["micro_f1"] == pytest.approx(expected) and expected > 0.35
    assert lgcn_dist.evaluate(tmp_path / "run")["test"] == result["test"]


def test_a_validation_split_of_one_class_falls_back_on_the_loss(tmp_path):
    tables = node_tables("binary")
    labels = np.array(tables["nodes"]["label"]) & ~in_split(tables["nodes"], "val")
    result, _ = train(tmp_path, tables | {"nodes": with_column(tables["nodes"], "label", labels)})
    assert "roc_auc" not in result["val"]
    assert result["test"]["roc_auc"] > 0.8


@pytest.mark.parametrize("least", [0, 1], ids=["with zeros", "positive"])
def test_a_logarithm_is_undone_in_predictions(tmp_path, least):
    tables = node_tables()
    counts = np.exp(2 + 1.5 * matrix_of(tables["nodes"]["features"])[:, 0]).astype(int) + least
    tables["nodes"] = with_column(tables["nodes"], "label", counts)
    result, predictions = train(tmp_path, tables, "data.target_transform=log")
    assert np.median(np.abs(np.log1p(predictions["prediction"]) - np.log1p(counts))) < 0.4
    assert result["test"]["mae"] == pytest.approx(
        sklearn_scores("regression", tables["nodes"], predictions, "test")["mae"]
    )


def test_lists_of_flags_and_of_labels_in_any_order_mean_the_same(tmp_path):
    tables = node_tables()
    flags = matrix_of(tables["nodes"]["features"])[:, :3] > 0
    forms = {
        "sets": [np.flatnonzero(row).tolist() for row in flags],
        "repeats": [2 * np.flatnonzero(row)[::-1].tolist() for row in flags],
        "booleans": flags.tolist(),
        "floats": vector_column(flags),
    }
    for name, labels in forms.items():
        result, _ = train(
            tmp_path / name,
            tables | {"nodes": with_column(tables["nodes"], "label", labels)},
            "train.steps=3",
        )
        assert result["classes"] == [0, 1, 2]
        assert best_weights(tmp_path / name / "run") == best_weights(tmp_path / "sets" / "run")


@pytest.mark.parametrize(
    ("labels", "setting", "message"),
    [
        (np.linspace(-1, 1, 300), "data.target_transform=log", "negative values"),
        (np.r_[np.inf, np.linspace(0, 1, 299)], "seed=0", "infinite values in 1 row"),
        (np.arange(300), "seed=0", "data.target=regression"),
        (["a", "b"] * 150, "data.target=regression", "text that is no number in 300 rows"),
        ([0, 1] * 150, "data.target=multilabel", "takes a list"),
        ([[0.5, 0.25]] * 300, "seed=0", "fractions"),
        ([[]] * 300, "seed=0", "only empty lists"),
        ([0, 1, 2] * 100, "train.metric=rmse", "does not suit this target"),
    ],
)
def test_labels_that_will_not_do_are_refused(tmp_path, labels, setting, message):
    tables = node_tables()
    with pytest.raises(lgcn_dist.InputError, match=message):
        train(tmp_path, tables | {"nodes": with_column(tables["nodes"], "label", labels)}, setting)
