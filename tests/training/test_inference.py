import json

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch
from sklearn.metrics import accuracy_score, f1_score, log_loss

import lgcn_dist
from lgcn_dist.nn.models import build_model
from lgcn_dist.storage import Location
from lgcn_dist.training import inference
from lgcn_dist.training.checkpoints import SavedModel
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
    monkeypatch.setattr(inference, "_WINDOW", 128)
    monkeypatch.setattr(inference.Inference, "_reads_in_place", lambda *_: in_place)
    data = {**small_data, "data.partitions": 3, "data.directed": model == "gcn", "output": tmp_path}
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
    lgcn_dist.train(write_tables(tmp_path, nodes, path), "train.steps=1", "model.hops=1", output=tmp_path)
    assert computed == [3, 2, 1]
