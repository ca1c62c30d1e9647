from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from torch import nn

import lgcn_dist
from lgcn_dist.config import load_config
from lgcn_dist.graph.build import plan
from lgcn_dist.graph.reader import State
from lgcn_dist.jobs.batch_memory import check_batch_memory
from lgcn_dist.tasks.graph import GraphTask, Readout
from tests.graphs import matrix_of, prepared, reading, with_column
from tests.task_tables import graph_tables, predicted, written

TABLES = graph_tables()
GRAPH = {"task": "graph", "train.steps": 10}


@pytest.mark.parametrize("partitions", [1, 4, 200])
def test_each_graph_is_whole_in_one_shard(tmp_path, monkeypatch, partitions):
    monkeypatch.setattr(plan, "_LARGEST_BUCKET", 20_000)
    graph = prepared(written(tmp_path, TABLES), GRAPH, {"output": tmp_path, "data.partitions": partitions})
    with reading(graph) as reader:
        rows = np.arange(120, dtype=np.int32)
        members, graph_ids = reader.read_ragged("graph.nodes", rows), np.array(reader.ids(rows, "graph.id"))
        owners = np.array(TABLES["nodes"].sort_by("id")["graph_id"])[reader.ids(members.values)]
        shard_of_graph = np.searchsorted(reader.bounds_of("graph.id"), members.row_of_values(), "right")
    assert sorted(members.values) == list(range(len(TABLES["nodes"])))
    np.testing.assert_array_equal(owners, graph_ids[members.row_of_values()])
    np.testing.assert_array_equal(
        np.searchsorted(graph.manifest.bounds, members.values, "right"), shard_of_graph
    )
    assert graph.manifest.edge_cut == 0


def test_new_graphs_need_no_graphs_table(tmp_path):
    lgcn_dist.train(written(tmp_path, TABLES), GRAPH, output=tmp_path)
    lgcn_dist.predict(tmp_path, output=tmp_path / "own")
    named = with_column(
        TABLES["nodes"], "graph_id", [f"mol-{n:03d}" for n in TABLES["nodes"]["graph_id"].to_pylist()]
    )
    lgcn_dist.predict(
        tmp_path, written(tmp_path / "new", TABLES, nodes=named, graphs=None), output=tmp_path / "out"
    )
    own, new = predicted(tmp_path / "own"), predicted(tmp_path / "out")
    assert new["graph_id"].to_pylist() == [f"mol-{n:03d}" for n in range(120)]
    np.testing.assert_allclose(matrix_of(new["probabilities"]), matrix_of(own["probabilities"]), atol=1e-5)


def test_graphs_without_features_are_told_apart_by_degrees(tmp_path):
    is_ring = np.arange(120) % 2 == 0
    nodes = TABLES["nodes"].sort_by("id").drop_columns("features")
    edges = TABLES["edges"].filter(is_ring[np.array(nodes["graph_id"])[TABLES["edges"]["src"]]])
    graphs = pa.concat_tables(
        [
            with_column(TABLES["graphs"], "label", is_ring),
            pa.table({"graph_id": [999], "split": ["train"], "label": [False]}),
        ]
    )
    data = written(tmp_path, {"nodes": nodes, "edges": edges, "graphs": graphs})
    assert (
        lgcn_dist.train(data, GRAPH, "train.steps=40", "model.readout=max", output=tmp_path)["test"][
            "roc_auc"
        ]
        == 1
    )
    assert lgcn_dist.prepare(data, GRAPH, output=tmp_path)["cleaned"]["empty_graphs"] == 1


@pytest.mark.parametrize(
    ("changes", "setting", "message"),
    [
        (
            {"graphs": TABLES["graphs"][1:]},
            "seed=0",
            r"'graph_id' has ids of unknown graphs in \d rows \(such as 0\)",
        ),
        (
            {"graphs": pa.concat_tables([TABLES["graphs"]] * 2)},
            "seed=0",
            "a graph that is listed twice in 120 rows",
        ),
        ({"edges": pa.table({"src": [0], "dst": [500]})}, "seed=0", "edges to another graph in 1 row"),
        ({"graphs": None}, "seed=0", "data.graphs is not set"),
        ({}, "task=node", "data.graphs is for task=graph"),
        ({}, "sampler.fanout=5", "takes each graph whole"),
    ],
)
def test_tables_that_do_not_agree_are_refused(tmp_path, changes, setting, message):
    with pytest.raises(lgcn_dist.InputError, match=message):
        lgcn_dist.train(written(tmp_path, TABLES, **changes), GRAPH, setting, output=tmp_path)


@pytest.mark.parametrize("readout", ["sum", "mean", "max"])
def test_a_large_graph_is_pooled_in_parts_to_the_same_vector(tmp_path, monkeypatch, readout):
    graph = prepared(written(tmp_path, TABLES), GRAPH, {"output": tmp_path})
    monkeypatch.setattr("lgcn_dist.tasks.graph._FLOATS_AT_ONCE", 14)  # seven nodes, which many graphs pass
    with reading(graph) as reader:
        nodes, state = np.arange(graph.manifest.nodes, dtype=np.int32), State("outputs", 2)
        rows = np.random.default_rng(0).normal(size=(len(nodes), 2)).astype(np.float32)
        reader.write_state(state, nodes, rows)
        engine = SimpleNamespace(outputs=lambda *_: state, own_rows=lambda _: range(120))
        task = GraphTask(reader, Readout(readout, nn.Identity()), None)
        found = np.concatenate([part.output for part in task.infer(engine, None, False)])
        offsets, members = reader.read_ragged("graph.nodes", nodes[:120])
    assert min(np.diff(offsets)) < 7 < max(np.diff(offsets))
    expected = [getattr(np, readout)(rows[own], axis=0) for own in np.split(members, offsets[1:-1])]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_batches_that_would_not_fit_in_memory_are_refused(tmp_path):
    sizes = np.array([50_000, *[2_000] * 30, 200_000])  # the last is held out, so no batch has it
    tables = {
        "nodes": pa.table({"id": np.arange(sizes.sum()), "graph_id": np.arange(32).repeat(sizes)}),
        "edges": pa.table({"src": np.arange(700), "dst": np.arange(700) + 1}),
        "graphs": pa.table({"graph_id": range(32), "label": [0, 1] * 16, "split": ["train"] * 31 + ["test"]}),
    }
    settings = written(tmp_path, tables), GRAPH, {"output": tmp_path / "run", "data.partitions": 3}
    graph, model = prepared(*settings), {"model.name": "sage", "model.hidden_channels": 128}

    def check(memory, batch_size=64):
        config = load_config(*settings, model, {"sampler.batch_size": batch_size})
        check_batch_memory(config, graph, memory)

    check(2 * 10**9)
    with pytest.raises(lgcn_dist.InputError, match=r"50,000 nodes and 700 edges.*Split the largest"):
        check(8 * 10**8)
    with pytest.raises(lgcn_dist.InputError, match="batch_size=3, or raise"):
        check(10**9)
    check(10**9, batch_size=3)
