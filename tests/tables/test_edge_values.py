"""Weights and features of edges, from the table to the sampler."""

import numpy as np
import pyarrow as pa
import pytest

import lgcn_dist
from lgcn_dist.graph.build import plan
from lgcn_dist.sampling.bfs import Bounds, bfs
from tests.graphs import prepared, reading, with_column
from tests.task_tables import node_tables, written

TABLES = node_tables()
WEIGHTED = {"data.columns.weight": "weight"}
REPEATS = pa.table({"src": [1, 2, 1, 1, 3], "dst": [2, 1, 2, 3, 1], "weight": [5.0, 2, 5, 1, 1]})


def graph_of(folder, edges, *settings):
    return prepared(written(folder, TABLES, edges=edges), WEIGHTED, {"output": folder}, *settings)


def stored_edges(graph):
    with reading(graph) as reader:
        edges, values = reader.read_edges(np.arange(graph.manifest.nodes, dtype=np.int32))
        src, dst = reader.ids(edges.values).to_pylist(), reader.ids(edges.row_of_values()).to_pylist()
    return sorted(zip(src, dst, values[:, -1].tolist(), strict=True))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"data.repeats": "sum"}, [(1, 2, 12), (1, 3, 2), (2, 1, 12), (3, 1, 2)]),
        ({"data.repeats": "sum", "data.columns.weight": None}, [(1, 2, 3), (1, 3, 2), (2, 1, 3), (3, 1, 2)]),
        (
            {"data.repeats": "keep", "data.directed": True},
            [(1, 2, 5), (1, 2, 5), (1, 3, 1), (2, 1, 2), (3, 1, 1)],
        ),
        ({"data.directed": True}, [(1, 2, 5), (1, 3, 1), (2, 1, 2), (3, 1, 1)]),
    ],
)
def test_repeats(tmp_path, settings, expected):
    assert stored_edges(graph_of(tmp_path, REPEATS, settings)) == expected


def test_repeats_that_differ_are_refused_only_in_columns_that_are_used(tmp_path):
    with pytest.raises(
        lgcn_dist.InputError, match=r"'weight' has different values for repeats.*at node.*data.repeats=sum"
    ):
        graph_of(tmp_path, REPEATS)
    edges = REPEATS.rename_columns(["src", "dst", "edge_features"])
    assert graph_of(tmp_path / "unused", edges, "data.columns.weight=null").manifest.edges == 2
    with pytest.raises(lgcn_dist.InputError, match="'edge_features' has different values"):
        graph_of(tmp_path / "used", edges, "data.columns.weight=null", "model.name=mpnn")


@pytest.mark.parametrize("repeats", ["sum", "keep"])
def test_row_order_and_buckets_leave_no_trace(tmp_path, monkeypatch, repeats):
    random, settings = (
        np.random.default_rng(0),
        {"data.repeats": repeats, "model.name": "mpnn", "data.partitions": 2},
    )
    edges = pa.concat_tables([TABLES["edges"]] * 3)
    edges = with_column(edges, "weight", random.random(len(edges)))
    first = graph_of(tmp_path / "first", edges, settings)
    monkeypatch.setattr(plan, "_LARGEST_BUCKET", 30_000)
    second = graph_of(tmp_path / "second", edges.take(random.permutation(len(edges))), settings)
    assert first.manifest.shards == second.manifest.shards


@pytest.mark.parametrize("weight", [-1.0, np.nan, None, np.inf])
def test_bad_weights_are_refused(tmp_path, weight):
    with pytest.raises(lgcn_dist.InputError, match="'weight' has negative, missing or huge weights in 1 row"):
        graph_of(tmp_path, pa.table({"src": [1, 2], "dst": [2, 3], "weight": [1.0, weight]}))


@pytest.mark.parametrize("bounds", [Bounds([None, None]), Bounds([3, 2]), Bounds([4, 4, None], 60, 25)])
def test_each_sampled_edge_has_its_own_values(tmp_path, bounds):
    graph = graph_of(tmp_path, TABLES["edges"], "model.name=mpnn", "data.partitions=3")
    rows = TABLES["edges"].to_pylist()
    expected = {frozenset((row["src"], row["dst"])): [*row["edge_features"], row["weight"]] for row in rows}
    with reading(graph) as reader:
        subgraph = bfs(reader, np.arange(0, 300, 20, dtype=np.int32), bounds, key=5)
        ids = np.array(reader.ids(subgraph.n_id))
    ends = zip(
        ids[subgraph.indices], ids[: len(subgraph.indptr) - 1].repeat(np.diff(subgraph.indptr)), strict=True
    )
    np.testing.assert_array_equal(subgraph.values, np.float32([expected[frozenset(pair)] for pair in ends]))


def test_a_model_refuses_a_graph_without_its_edge_values(tmp_path):
    lgcn_dist.train(written(tmp_path, TABLES), "model.name=mpnn", "train.steps=1", output=tmp_path)
    bare = written(tmp_path / "bare", {"edges": TABLES["edges"].select(["src", "dst"])})
    with pytest.raises(
        lgcn_dist.InputError, match=r"has the edge values none, but .* 'edge_features' \(3 wide\)"
    ):
        lgcn_dist.predict(tmp_path, bare, output=tmp_path / "out")
