"""Nothing of the test split may reach the trained weights."""

import numpy as np
import pyarrow as pa
import pytest

import lgcn_dist
from tests.graphs import best_weights, last_checkpoint, matrix_of, vector_column, with_column
from tests.task_tables import TABLES, graph_tables, in_split, link_tables, node_tables, written

SETTINGS = {
    "train.steps": 12,
    "train.eval_every": 2,
    "data.partitions": 2,
    "model.name": "mpnn",
    "data.columns.weight": "weight",
}


def trained(folder, tables, *settings):
    result = lgcn_dist.train(written(folder, tables), SETTINGS, *settings, output=folder / "run")
    return (best_weights(folder / "run"), last_checkpoint(folder / "run").weights, result["val"]), result[
        "test"
    ]


def assert_no_leak(folder, tables, changes, *settings):
    before, after = (
        trained(folder / "before", tables, *settings),
        trained(folder / "after", tables | changes, *settings),
    )
    assert before[0] == after[0]
    assert before[1] != after[1]


@pytest.mark.parametrize("task", ["node", "graph"])
@pytest.mark.parametrize(("target", "other"), [("binary", True), ("multilabel", ["z"]), ("regression", -1e6)])
def test_test_labels(tmp_path, task, target, other):
    tables, name = TABLES[task](target), "graphs" if task == "graph" else "nodes"
    rows = zip(tables[name]["label"].to_pylist(), in_split(tables[name], "test"), strict=True)
    changed = with_column(tables[name], "label", [other if is_test else label for label, is_test in rows])
    assert_no_leak(tmp_path, tables, {name: changed}, f"task={task}")


def scrambled(nodes, rows):
    x = matrix_of(nodes["features"])
    x[rows] = 50
    return with_column(
        with_column(nodes, "features", vector_column(x)), "city", np.where(rows, "Oslo", nodes["city"])
    )


def test_all_about_test_nodes_in_inductive_training(tmp_path):
    tables = node_tables()
    nodes, edges = with_column(tables["nodes"], "city", ["Lyon", "Rome"] * 150), tables["edges"]
    is_test = in_split(nodes, "test")
    fewer = edges.filter(~(is_test[edges["src"]] & (np.arange(len(edges)) % 2 == 0)))
    settings = {"data.inductive": True, "data.columns.features": ["features", "city"], "sampler.fanout": 3}
    assert_no_leak(
        tmp_path,
        {"nodes": nodes, "edges": edges},
        {"nodes": scrambled(nodes, is_test), "edges": fewer},
        settings,
    )


def test_validation_nodes_reach_no_step_of_inductive_training(tmp_path):
    tables = node_tables()
    nodes = with_column(tables["nodes"], "city", ["Lyon"] * 300)
    first, _ = trained(tmp_path / "a", tables | {"nodes": nodes}, "data.inductive=true")
    second, _ = trained(
        tmp_path / "b", tables | {"nodes": scrambled(nodes, in_split(nodes, "val"))}, "data.inductive=true"
    )
    assert first[1] == second[1]
    assert first[2] != second[2]


def test_the_features_of_test_graphs(tmp_path):
    tables = graph_tables()
    nodes = with_column(tables["nodes"], "city", ["Lyon"] * len(tables["nodes"]))
    changed = scrambled(nodes, in_split(tables["graphs"], "test")[nodes["graph_id"]])
    assert_no_leak(
        tmp_path,
        tables | {"nodes": nodes},
        {"nodes": changed},
        "task=graph",
        "data.columns.features=[features,city]",
    )


@pytest.mark.parametrize("how", ["column", "time", "featureless", "directed"])
def test_test_edges(tmp_path, how):
    tables = link_tables()
    edges, is_test = tables["edges"], in_split(tables["edges"], "test")
    edges = with_column(edges, "at", 1 * in_split(edges, "val") + 2 * is_test)
    moved = with_column(edges, "dst", np.where(is_test, 7, edges["dst"]))
    moved = with_column(moved, "weight", np.where(is_test, 99.0, edges["weight"]))
    settings = {
        "column": {"sampler.fanout": 3},
        "time": {"data.columns.timestamp": "at", "data.cuts": [1, 2]},
        "featureless": {"data.columns.features": []},
        "directed": {"data.directed": True},
    }
    assert_no_leak(
        tmp_path, tables | {"edges": edges}, {"edges": moved}, "task=link", "data.repeats=sum", settings[how]
    )


@pytest.mark.parametrize("form", ["plain", "both ways and repeated", "featureless"])
def test_a_random_graph_scores_chance(tmp_path, form):
    random, count = np.random.default_rng(1), 2000
    src, dst = random.integers(count, size=(2, 12_000))
    if form != "plain":
        src, dst = np.r_[src, dst, src], np.r_[dst, src, dst]
    nodes = pa.table({"id": np.arange(count), "features": vector_column(random.normal(size=(count, 8)))})
    tables = written(
        tmp_path,
        {"nodes": None if form == "featureless" else nodes, "edges": pa.table({"src": src, "dst": dst})},
    )
    result = lgcn_dist.train(
        tables, "task=link", "model.name=gcn", "train.steps=60", "train.eval_every=20", output=tmp_path
    )
    assert result["test"]["roc_auc"] == pytest.approx(0.5, abs=0.04)
    assert result["test"]["hits@100"] == pytest.approx(0.1, abs=0.035)
