import numpy as np
import pyarrow as pa
import pytest

from lgcn_dist.graph.sample import sample_edges, sample_nodes
from tests.graphs import prepared, write_tables

NODES = 3000
SPLITS = np.array(["train", "val", "test"])[np.arange(NODES) % 3]


def graph_of(folder, ids, *settings):
    """A node's feature is its number, and an edge's weight that of its source. Node 0 is a hub."""
    number = np.arange(NODES)
    labels = pa.array(number % 2, mask=number % 5 == 0)
    nodes = pa.table({"id": ids, "features": number * 1.0, "label": labels, "split": SPLITS})
    src, dst = np.tile(number[3:], 2), np.concatenate([number[:-3], 0 * number[3:]])
    edges = pa.table({"src": ids[src], "dst": ids[dst], "w": src})
    data = {"data.store": str(folder), "data.directed": True, "data.columns.weight": "w"}
    return prepared(write_tables(folder, nodes, edges) | data, *settings)


@pytest.mark.parametrize("ids", [np.arange(NODES), np.arange(NODES).astype(str)], ids=["integers", "text"])
def test_a_sample_is_bounded_uniform_and_the_same_for_any_number_of_shards(tmp_path, ids):
    graphs = [graph_of(tmp_path, ids, f"data.partitions={count}") for count in (1, 3)]
    one, three = (sample_nodes(graph, 300) for graph in graphs)
    numbers = one.columns["numbers"][:, 0]
    assert 240 < len(one) < 360
    assert numbers.mean() == pytest.approx(NODES / 2, rel=0.1)
    np.testing.assert_array_equal(one.columns["split"], np.where(numbers % 5, numbers % 3, -1))
    np.testing.assert_equal(one.columns, three.columns)
    assert len(sample_nodes(graphs[1])) == NODES

    one, three = (np.sort(sample_edges(graph, 300)[:, 0]) for graph in graphs)
    assert 240 < len(one) < 320
    np.testing.assert_array_equal(one, three)
    assert len(sample_edges(graphs[1])) == graphs[1].manifest.edges


def test_a_sample_has_nothing_that_training_must_not_see(tmp_path):
    graph = graph_of(tmp_path, np.arange(NODES), "data.inductive=true", "data.partitions=2")
    assert sorted(sample_nodes(graph).columns["numbers"][:, 0]) == list(range(0, NODES, 3))
    assert set(sample_edges(graph)[:, 0]) == set(range(3, NODES, 3))
    assert len(sample_nodes(graph, seen_only=False)) == NODES
