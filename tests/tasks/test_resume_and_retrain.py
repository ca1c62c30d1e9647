import numpy as np
import pyarrow as pa
import pytest

import lgcn_dist
from tests.graphs import best_weights, last_checkpoint
from tests.task_tables import graph_tables, link_tables, node_tables, predicted, written

CASES = {
    "link": (link_tables(), {"task": "link", "model.name": "gat"}),
    "learned vectors": (link_tables() | {"nodes": None}, {"task": "link"}),
    "graph regression": (graph_tables("regression", 400), {"task": "graph", "model.name": "mpnn"}),
    "inductive multilabel": (node_tables("multilabel"), {"data.inductive": True, "model.name": "sage"}),
    "binary": (node_tables("binary"), {"model.node_embedding": 4, "model.degree_features": True}),
}
SHORT = {"train.steps": 14, "train.eval_every": 4, "train.checkpoint_every": 5, "model.hidden_channels": 16}


@pytest.mark.parametrize("case", CASES)
def test_a_continued_run_equals_an_unbroken_one(tmp_path, case):
    tables, settings = CASES[case]
    settings = written(tmp_path, tables) | SHORT | settings | {"data.partitions": 2}
    unbroken = lgcn_dist.train(settings, output=tmp_path / "unbroken")
    lgcn_dist.train(settings, "train.steps=7", output=tmp_path / "resumed")
    if case == "learned vectors":  # the checkpoint before stands in
        max(tmp_path.glob("resumed/checkpoints/*/model.vectors*")).write_bytes(b"torn")
    assert lgcn_dist.train(settings, output=tmp_path / "resumed") == unbroken
    assert last_checkpoint(tmp_path / "resumed").weights == last_checkpoint(tmp_path / "unbroken").weights
    assert best_weights(tmp_path / "resumed") == best_weights(tmp_path / "unbroken")


@pytest.mark.parametrize("case", CASES)
def test_retraining_starts_warm_on_more_edges(tmp_path, case):
    tables, settings = CASES[case]
    settings, models = SHORT | settings | {"retrain.tolerance": 0.2}, tmp_path / "models"
    edges = tables["edges"]
    first = lgcn_dist.retrain(
        written(tmp_path / "1", tables, edges=edges.filter(np.arange(len(edges)) % 9 > 0)),
        settings,
        output=models,
    )
    today = written(tmp_path / "2", tables)
    second = lgcn_dist.retrain(today, settings, output=models)
    assert (first["status"], second["status"], second["start"]) == ("promoted", "promoted", "warm")
    assert second["current"]["loss"] == pytest.approx(first["candidate"]["loss"], rel=0.3)
    assert lgcn_dist.retrain(today, settings, output=models)["status"] == "unchanged"
    assert lgcn_dist.predict(models, today, output=tmp_path / "out")["model_version"] == 2
    assert len(predicted(tmp_path / "out")) == len(tables.get("graphs") or tables["nodes"] or range(200))


def test_nodes_without_features_are_classified_by_learned_vectors(tmp_path):
    nodes = pa.table({"id": np.arange(200), "label": np.arange(200) % 10})
    result = lgcn_dist.train(written(tmp_path, link_tables(), nodes=nodes), "train.steps=60", output=tmp_path)
    assert result["test"]["accuracy"] > 0.9
