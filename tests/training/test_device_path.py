"""What a worker does with a GPU's memory, done here with CPU tensors and a pretended amount of it."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch

import lgcn_dist
from lgcn_dist.errors import LgcnError
from lgcn_dist.nn.network import Network
from lgcn_dist.ops.gpu import memory
from lgcn_dist.sampling.device_bfs import DeviceSampler
from lgcn_dist.sampling.sampler import Sampler
from lgcn_dist.training import hot_rows
from lgcn_dist.training.inference import Inference
from tests.graphs import (
    last_checkpoint,
    matrix_of,
    prepared,
    read_predictions,
    reading,
    vector_column,
    with_column,
)
from tests.task_tables import TABLES, written

ROOMY, TIGHT = 1 << 30, 12_000  # bytes
SETTINGS = {
    "data.partitions": 2,
    "data.columns.weight": "weight",
    "cluster.device": "cpu",
    "train": {"steps": 6, "eval_every": 3},
    "sampler.batch_size": 24,
}
BY_TASK = {
    "node": {"data.inductive": True, "sampler": {"fanout": 4, "max_nodes": 70, "max_frontier": 30}},
    "link": {"sampler.fanout": 3, "model": {"name": "gcn", "degree_features": True, "node_embedding": 4}},
    "graph": {"model.name": "mpnn"},
}


def job(folder, task, features):
    """Sparse features come with missing values and a category, which are sparse parts of their own."""
    tables, columns = TABLES[task](), {}
    if features == "sparse":
        nodes, random = tables["nodes"], np.random.default_rng(0)
        x = np.tile(matrix_of(nodes["features"]), 20)
        nodes = with_column(nodes, "features", vector_column(x * (random.random(x.shape) < 0.03)))
        nodes = with_column(nodes, "age", pa.array(x[:, 0], mask=x[:, 1] > 1))
        tables["nodes"] = with_column(nodes, "city", random.choice(["Lyon", "Oslo"], len(x)))
        columns = {"data.columns.features": ["features", "age", "city"]}
    return written(folder, tables), SETTINGS, BY_TASK[task], {"task": task, "data.store": folder, **columns}


def count_calls(monkeypatch, calls, owner, method):
    real = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: calls.update([owner]) or real(*args))


@pytest.mark.parametrize("features", ["dense", "sparse"])
@pytest.mark.parametrize("task", TABLES)
def test_what_the_device_holds_changes_no_weight(tmp_path, monkeypatch, task, features):
    settings, calls = job(tmp_path, task, features), Counter()
    expected = lgcn_dist.train(*settings, output=tmp_path / "host")
    monkeypatch.setattr(hot_rows, "_BYTES_AT_ONCE", 3000)
    monkeypatch.setattr(Inference, "_measure_gpu", lambda self: 1 << 22)  # TIGHT would take node by node
    for owner, method in ((Sampler, "sample"), (DeviceSampler, "sample"), (hot_rows.HotRows, "read")):
        count_calls(monkeypatch, calls, owner, method)

    for free, sampler in ((ROOMY, DeviceSampler), (TIGHT, Sampler)):
        calls.clear()
        monkeypatch.setattr(memory, "free_bytes", lambda device, free=free: free)
        result = lgcn_dist.train(*settings, "cluster.samplers=1", output=(run := tmp_path / str(free)))
        assert set(calls) == {sampler, hot_rows.HotRows}
        found, wanted = last_checkpoint(run), last_checkpoint(tmp_path / "host")
        assert (found.weights.network, found.optimizer) == (wanted.weights.network, wanted.optimizer)
        assert result["test"] == pytest.approx(expected["test"], abs=1e-5)


def test_a_small_device_holds_the_nodes_of_highest_degree_and_reads_only_the_rest(small_data, tmp_path):
    asked = []

    def encode(graph, nodes):
        asked.append(nodes)
        return [torch.from_numpy(nodes)]

    with reading(prepared(small_data, {"output": tmp_path})) as graph:
        rows = hot_rows.HotRows(graph, encode, 10, 500, torch.device("cpu"))
        nodes = np.random.default_rng(0).permutation(300).astype(np.int32)
        assert rows.read(nodes)[0].tolist() == nodes.tolist()
        held, fetched = (graph.read_array("degree", some) for some in asked)
    assert (len(held), len(fetched)) == (50, 250)
    assert held.min() >= fetched.max()


def test_inference_takes_chunks_that_suit_the_device(small_data, tmp_path, monkeypatch):
    model = {"hops": 1, "linear_path": False}
    lgcn_dist.train(small_data, "train.steps=1", "cluster.device=cpu", model=model, output=tmp_path)
    calls, chunks = Counter(), []
    count_calls(monkeypatch, calls, Inference, "_compute")
    for free in (ROOMY, 100_000):  # the second cannot hold a layer's whole input
        monkeypatch.setattr(memory, "free_bytes", lambda device, free=free: free)
        lgcn_dist.predict(tmp_path, "cluster.device=cpu", output=tmp_path / str(free))
        chunks.append(calls.pop(Inference) - 3)  # less the dry run
    assert chunks[0] == 3 < chunks[1] / 10
    whole, gathered = (read_predictions(tmp_path / str(free))["probabilities"] for free in (ROOMY, 100_000))
    np.testing.assert_allclose(matrix_of(gathered), matrix_of(whole), atol=1e-5)


@pytest.mark.parametrize(
    ("method", "setting"), [("forward", "sampler.batch_size"), ("eval", "cluster.memory")]
)
def test_running_out_of_memory_names_the_setting_to_lower(small_data, tmp_path, monkeypatch, method, setting):
    def run_out(*_):
        raise torch.OutOfMemoryError(
            "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 1.50 GiB. More"
        )

    monkeypatch.setattr(Network, method, run_out)
    with pytest.raises(LgcnError, match=rf"ran out of memory.*Lower {setting}.*2\.00 GiB.*1\.50 GiB\)$"):
        lgcn_dist.train(small_data, "train.steps=1", output=tmp_path)
    assert setting in (tmp_path / "status.json").read_text()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("task", TABLES)
def test_a_run_moves_between_cpu_and_gpu(tmp_path, task):
    settings = *job(tmp_path, task, "sparse"), {"model.dropout": 0, "cluster.workers": 1}
    expected = lgcn_dist.train(*settings, output=tmp_path / "cpu")
    for steps, device in ((2, "cpu"), (4, "cuda"), (6, "cpu")):
        moved = {"train.steps": steps, "cluster.device": device}
        result = lgcn_dist.train(*settings, moved, output=tmp_path / "moved")
    assert result["test"]["loss"] == pytest.approx(expected["test"]["loss"], rel=0.01)
