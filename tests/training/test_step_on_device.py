"""Steps on the `meta` device. It has no values, so whatever would make the host wait for a GPU fails."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lgcn_dist.config import load_config
from lgcn_dist.jobs.defaults import bounds_of, settle_defaults
from lgcn_dist.nn.features import append_columns
from lgcn_dist.ops import gpu
from lgcn_dist.ops.gpu.memory import tensors_in
from lgcn_dist.sampling.bfs import bfs
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.loader import Batcher
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.networks import network_of, task_of
from tests.graphs import prepared, reading, with_column
from tests.task_tables import MODELS, graph_tables, link_tables, node_tables, written

META = torch.device("meta")
NODES = node_tables()
JOBS = {
    "classes": (NODES, {}),
    "binary": (node_tables("binary"), {"model.degree_features": True}),
    "multilabel": (node_tables("multilabel"), {"model.node_embedding": 4}),
    "categories": (
        NODES | {"nodes": with_column(NODES["nodes"], "city", ["Lyon", "Oslo"] * 150)},
        {"data.columns.features": ["features", "city"], "model.input_dropout": 0.5},
    ),
    "link": (link_tables(), {"task": "link"}),
    "graph regression": (graph_tables("regression"), {"task": "graph"}),
    "graph max": (graph_tables(), {"task": "graph", "model.readout": "max"}),
}


class OnlyOnDevice(TorchDispatchMode):
    """CUDA takes a scalar from the CPU, and no other tensor."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert all(x.is_meta or not x.dim() for x in tensors_in([args, *(kwargs or {}).values()])), function
        return function(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def triton_without_launches(monkeypatch):
    pytest.importorskip("triton")

    def launch(kernel, tasks, *args, **sizes):
        assert all(x.is_meta for x in tensors_in(args))

    monkeypatch.setattr(gpu, "_has_triton", lambda device: device == META)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device=None: False)  # it refuses `meta`
    for module in ("select", "spmm"):
        monkeypatch.setattr(f"lgcn_dist.ops.gpu.{module}.launch", launch)


@pytest.mark.parametrize(
    ("job", "model"),
    [
        *((job, "lgcn") for job in JOBS),
        *(("categories", model) for model in MODELS[1:]),
    ],
)
def test_a_step_stays_on_the_device_and_never_waits_for_it(tmp_path, job, model):
    tables, settings = JOBS[job]
    common = {
        "data.columns.weight": None if model == "gat" else "weight",
        "model.name": model,
        "output": tmp_path,
    }
    sources = written(tmp_path, tables), settings, common
    with reading(prepared(*sources)) as graph:
        config = settle_defaults(load_config(*sources), graph.manifest)
        card = ModelCard.fit(config, graph.prepared)
        network = network_of(card).to(META)
        task = task_of(card, graph, network)
        batcher = Batcher(graph, Encoder(graph, card, META), task, network)
        seeds = batcher.seeds(np.arange(10, dtype=np.int32), 0)
        batch = batcher.batch(seeds, bfs(graph, seeds.nodes, bounds_of(config)))
    assert {x.device for x in tensors_in(batch)} == {META}

    learned = torch.empty(len(batch.nodes), card.model.node_embedding, device=META)
    with OnlyOnDevice():
        x = append_columns(batch.x, learned) if card.model.node_embedding else batch.x
        task.loss_sum(network(x, batch.blocks, *batch.head_inputs), batch.targets).backward()
    assert all(weight.grad.is_meta for weight in network.parameters() if weight.requires_grad)
