import json

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch
from sklearn.metrics import accuracy_score, f1_score, log_loss

import lgcn_dist
from lgcn_dist.jobs import driver
from lgcn_dist.nn.models import build_model
from lgcn_dist.storage import Location
from lgcn_dist.training import inference, node_sets
from lgcn_dist.training.checkpoints import SavedModel
from lgcn_dist.training.encoder import Encoder
from tests.graphs import (
    make_tables,
    matrix_of,
    neighbors_by_id,
    prepared,
    read_predictions,
    with_column,
    write_tables,
)

MODELS = {
    "default": {},
    "gcn": {"name": "gcn", "num_layers": 3, "norm": "layer"},
    "one gcn layer": {"name": "gcn", "num_layers": 1},
    "plain lgcn": {"embedding": "linear", "num_layers": 2, "k": 3},
    "authors' lgcn": {"classifier": "gcn", "conv_channels": 5},
    "smoothed": {"residual": False, "norm": "none", "hops": 4, "node_dropout": 0.5},
    "mean of hops": {"embedding": "smoothed", "hops": 3},
    "mean of one hop": {"embedding": "smoothed", "hops": 1, "num_layers": 0},
    "no aggregation": {"embedding": "linear", "num_layers": 0},
}


def whole_graph_pass(run, edges):
    """The model as a plain module on standardised features: its output and the input of its last stage."""
    saved, x = SavedModel.latest(Location.of(run) / "model"), matrix_of(make_tables()[0]["features"])
    model = build_model(saved.card.model, 8, 3).eval()
    model.load_state_dict(safetensors.torch.load(saved.weights.network))
    hidden = []
    model.stages[-1].register_forward_pre_hook(lambda _, args: hidden.append(args[0]))
    with torch.no_grad():
        return model(torch.tensor((x - x.mean(0)) / x.std(0)), torch.tensor(edges).T), hidden[0]


@pytest.mark.parametrize("in_place", [True, False], ids=["in place", "gathered"])
@pytest.mark.parametrize("model", MODELS)
def test_layer_by_layer_equals_a_whole_graph_pass(tmp_path, small_data, monkeypatch, model, in_place):
    monkeypatch.setattr(inference, "_CHUNK_BYTES", 400_000)
    monkeypatch.setattr(node_sets, "_WINDOW", 128)
    monkeypatch.setattr(inference.Inference, "_reads_in_place", lambda *_: in_place)
    data = {**small_data, "data.partitions": 3, "data.directed": model == "gcn", "output": tmp_path}
    data["model.linear_path"] = False
    result = lgcn_dist.train(data, "train.steps=10", "model.degree_features=false", model=MODELS[model])
    lgcn_dist.predict(tmp_path, output=tmp_path / "out", embeddings=True)

    edges = [(src, dst) for dst, sources in neighbors_by_id(prepared(data)).items() for src in sources]
    logits, hidden = whole_graph_pass(tmp_path, edges)
    predictions = read_predictions(tmp_path / "out")
    np.testing.assert_allclose(matrix_of(predictions["probabilities"]), logits.softmax(1), atol=1e-5)
    embedding = logits if model == "one gcn layer" else hidden
    np.testing.assert_allclose(matrix_of(predictions["embedding"]), embedding, atol=1e-4)

    nodes = make_tables()[0]
    assert result == json.loads((tmp_path / "result.json").read_text())
    for split in ("val", "test"):
        mask = np.array(nodes["split"]) == split
        actual, predicted = np.array(nodes["label"])[mask], np.array(predictions["prediction"])[mask]
        expected = {
            "accuracy": accuracy_score(actual, predicted),
            "macro_f1": f1_score(actual, predicted, average="macro"),
            "micro_f1": f1_score(actual, predicted, average="micro"),
            "loss": log_loss(actual, logits.double().softmax(1)[mask]),
        }
        assert result[split] == pytest.approx(expected, abs=1e-5)


def test_validation_computes_only_what_its_nodes_depend_on(tmp_path, monkeypatch):
    nodes = with_column(make_tables(100)[0], "split", ["val"] + ["train"] * 99)
    path = pa.table({"src": np.arange(99), "dst": np.arange(1, 100)})
    computed, real = [0, 0, 0], inference.Inference._compute

    def count(self, number, nodes):
        computed[number] += len(nodes)
        return real(self, number, nodes)

    monkeypatch.setattr(inference.Inference, "_compute", count)
    monkeypatch.setattr(driver, "score_baselines", lambda *_: {})  # they have engines of their own
    lgcn_dist.train(write_tables(tmp_path, nodes, path), "train.steps=1", "model.hops=1", output=tmp_path)
    assert computed == [3, 2, 1]


@pytest.mark.parametrize("change", ["none", "weights", "view"])
def test_the_test_reuses_the_rows_of_a_validation_only_while_they_hold(tmp_path, monkeypatch, change):
    nodes, edges = make_tables()
    settings = write_tables(tmp_path, nodes, edges) | {"data.inductive": change == "view"}
    settings |= {"model.name": "sage", "model.residual": False, "train.steps": 2, "train.eval_every": 1}
    calls, real = [], inference.Inference._compute

    def count(self, number, nodes):
        calls.append((number, len(nodes)))
        return real(self, number, nodes)

    monkeypatch.setattr(inference.Inference, "_compute", count)
    monkeypatch.setattr(driver, "score_baselines", lambda *_: {})
    merits = iter([0, 1] if change == "weights" else [1, 0])  # of the second validation, then of the first
    monkeypatch.setattr(driver, "merit", lambda *_: next(merits))
    result = lgcn_dist.train(settings, "model.degree_features=false", output=tmp_path / "run")
    assert result["best_step"] == 2 - (change == "weights")
    hidden_rows = [rows for number, rows in calls if number == 1 and rows]
    assert (sum(hidden_rows[2:]) < hidden_rows[1] / 2) == (change == "none")
    monkeypatch.setattr(inference.Inference, "_is_current", lambda *_: False)
    assert lgcn_dist.evaluate(tmp_path / "run")["test"] == pytest.approx(result["test"], abs=1e-6)


@pytest.mark.parametrize("model", ["gcn", "sage", "lgcn"])
def test_features_read_in_their_shards_give_the_bits_of_gathered_ones(
    tmp_path, small_data, monkeypatch, model
):
    monkeypatch.setattr(inference, "_CHUNK_BYTES", 100_000)
    model = {
        "name": model,
        "residual": False,
        "degree_features": False,
        "input_dropout": 0,
        "node_dropout": 0,
    }
    settings = small_data, "data.partitions=3", "sampler.fanout=8", "train.steps=5", "cluster.threads=2"
    found, real, results = [], Encoder.in_place, []

    def in_place(*args):
        found.append(real(*args))
        return found[-1]

    for name, replacement in {"in-place": in_place, "gathered": lambda *_: None}.items():
        monkeypatch.setattr(Encoder, "in_place", replacement)
        result = lgcn_dist.train(*settings, model=model, output=tmp_path / name)
        results.append((result, SavedModel.latest(Location.of(tmp_path / name) / "model").weights))
    assert len(found) > 5 and all(found)
    assert results[0][1] == results[1][1]
    assert results[0][0]["test"] == pytest.approx(results[1][0]["test"], abs=1e-6)
