"""Every model on every task, against a forward pass over the whole graph as the tables give it."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch_geometric import nn as pyg

import lgcn_dist
from lgcn_dist.nn import Block, GCNLayer
from lgcn_dist.nn.pyg import PygLayer
from lgcn_dist.nn.sage import SAGELayer
from lgcn_dist.ops.csr import Csr
from lgcn_dist.storage import Location
from lgcn_dist.training import inference
from lgcn_dist.training.checkpoints import SavedModel
from lgcn_dist.training.networks import network_of
from tests.graphs import matrix_of
from tests.task_tables import CUSTOM, MODELS, TABLES, node_tables, predicted, written


def standardised(matrix, fitted_on):
    return torch.tensor((matrix - matrix[fitted_on].mean(0)) / matrix[fitted_on].std(0), dtype=torch.float32)


def whole_graph_pass(run, task, tables):
    saved = SavedModel.latest(Location.of(run) / "model")
    network = network_of(saved.card).eval()
    network.load_state_dict(safetensors.torch.load(saved.weights.network))
    nodes, edges = tables["nodes"].sort_by("id"), tables["edges"]
    seen_nodes, seen_edges = (
        slice(None),
        np.array(edges["split"]) == "train" if task == "link" else slice(None),
    )
    if task == "graph":
        seen_nodes = (np.array(tables["graphs"]["split"]) == "train")[nodes["graph_id"]]
        seen_edges = seen_nodes[edges["src"]]
    values = np.column_stack([matrix_of(edges["edge_features"]), edges["weight"]])
    attr = standardised(values, seen_edges).repeat(2, 1) if saved.card.model.name == "mpnn" else None
    one_way, weight = (
        torch.tensor(np.stack([edges["src"], edges["dst"]])),
        torch.tensor(values[:, -1]).float(),
    )
    block = Block.from_edge_index(
        torch.cat([one_way, one_way.flip(0)], 1), len(nodes), weight.repeat(2), attr
    )
    head, network.head = network.head, torch.nn.Identity()
    with torch.no_grad():
        output = network(standardised(matrix_of(nodes["features"]), seen_nodes), [block] * network.depth)
        if task == "graph":
            pool = {"mean": pyg.global_mean_pool, "sum": pyg.global_add_pool, "max": pyg.global_max_pool}
            output = head.classifier(pool[head.readout](output, torch.tensor(np.array(nodes["graph_id"]))))
    return output if task == "link" else output.softmax(1)


@pytest.mark.parametrize("task", TABLES)
@pytest.mark.parametrize("model", MODELS)
def test_each_model_learns_each_task_and_infers_exactly(tmp_path, monkeypatch, model, task):
    monkeypatch.setattr(inference, "_CHUNK_BYTES", 300_000)
    tables = TABLES[task]()
    settings = {"task": task, "model.name": model, "train.steps": 40, "train.lr": 0.02, "data.partitions": 3}
    settings |= {"model.hidden_channels": 16, "model.dropout": 0.1}
    settings |= {"data.columns.weight": None if model in ("gat", CUSTOM) else "weight"}
    settings |= {"model.readout": ["mean", "sum", "max"][MODELS.index(model) % 3]}
    settings |= {"model.degree_features": False, "model.scaling": "column", "model.linear_path": False}
    settings |= {} if task == "graph" else {"sampler.fanout": 8}
    result = lgcn_dist.train(written(tmp_path, tables), settings, output=tmp_path / "run")
    lgcn_dist.predict(tmp_path / "run", output=tmp_path / "out", embeddings=True)

    found = matrix_of(predicted(tmp_path / "out")["embedding" if task == "link" else "probabilities"])
    np.testing.assert_allclose(found, whole_graph_pass(tmp_path / "run", task, tables), atol=2e-4)
    assert result["val"]["roc_auc" if task == "link" else "accuracy"] > (0.8 if task == "link" else 0.5)
    assert lgcn_dist.evaluate(tmp_path / "run")["test"] == result["test"]


@pytest.mark.parametrize("name", ["gcn", "sage"])
@pytest.mark.parametrize("residual", [False, True])
def test_deep_stacks_infer_exactly(tmp_path, name, residual):
    tables, model = node_tables(), {"name": name, "num_layers": 6, "residual": residual, "norm": "layer"}
    lgcn_dist.train(
        written(tmp_path, tables), "train.steps=5", "data.columns.weight=weight", model=model, output=tmp_path
    )
    lgcn_dist.predict(tmp_path, output=tmp_path / "out")
    found = matrix_of(predicted(tmp_path / "out")["probabilities"])
    np.testing.assert_allclose(found, whole_graph_pass(tmp_path, "node", tables), atol=1e-4)


def small_graph():
    torch.manual_seed(0)
    edges = torch.randint(30, (2, 200))
    return torch.randn(30, 6), edges[:, edges[0] != edges[1]]


@pytest.mark.parametrize("width", [3, 12], ids=["product first", "aggregation first"])
def test_our_aggregations_equal_pygs(width):
    x, edges = small_graph()
    sage, gcn, theirs, weight = (
        SAGELayer(6, width),
        GCNLayer(6, width),
        pyg.GCNConv(6, width),
        torch.rand(edges.shape[1]),
    )
    theirs.lin.weight.data = gcn.linear.weight.data.T
    (their_sage := pyg.SAGEConv(6, width)).load_state_dict(sage.state_dict())
    torch.testing.assert_close(sage(x, edges), their_sage(x, edges))
    torch.testing.assert_close(gcn(x, Block.from_edge_index(edges, 30, weight)), theirs(x, edges, weight))


@pytest.mark.parametrize(
    "conv",
    [pyg.GraphConv(4, 4), pyg.SAGEConv(4, 4), pyg.TransformerConv(4, 4)],
    ids=["sum", "mean", "attention"],
)
def test_a_sample_of_like_neighbours_has_the_scale_of_them_all(conv):
    layer, x = PygLayer(conv, 4, 0), torch.cat([torch.randn(1, 4), torch.randn(1, 4).expand(6, 4)])
    whole = Block.from_edge_index(torch.tensor([[1, 2, 3, 4, 5, 6], [0] * 6]), 7)
    two = Block(
        Csr(torch.tensor([0, 2]), whole.csr.indices[:2]),
        whole.src_degree,
        whole.dst_degree[:1],
        whole.dst_count[:1],
    )
    torch.testing.assert_close(layer(x, two), layer(x, whole)[:1])


class TwoHops(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = pyg.SAGEConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        x_src, x_dst = x if isinstance(x, tuple) else (x, x)
        return self.conv(self.conv(x_src, edge_index), edge_index)[: len(x_dst)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("torch_geometric.nn:GCNConv", r"GCNConv must take forward\(\(x_src, x_dst\)"),
        ("tests.tasks.test_models:TwoHops", "other results on some nodes"),
        ("torch_geometric.nn:NNConv", "cannot be built as"),
        ("no.such:Layer", "cannot be imported"),
        ("os:getcwd", "not a subclass"),
        ("sgae", "should be lgcn, gcn, sage"),
    ],
)
def test_a_layer_that_will_not_do_is_refused_before_anything_is_prepared(tmp_path, small_data, name, message):
    with pytest.raises(lgcn_dist.InputError, match=message):
        lgcn_dist.train(small_data, f"model.name={name}", output=tmp_path)
    assert not (tmp_path / "graphs").exists()


def test_a_users_layer_gets_edge_features_where_it_takes_them(tmp_path):
    tables = node_tables()
    lgcn_dist.train(
        written(tmp_path, tables), "model.name=torch_geometric.nn:GATv2Conv", "train.steps=2", output=tmp_path
    )
    weights = safetensors.torch.load(SavedModel.latest(Location.of(tmp_path) / "model").weights.network)
    assert [value.shape for name, value in weights.items() if "lin_edge" in name] == [(64, 3)] * 2
