from collections import Counter
from contextlib import ExitStack
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from lgcn_dist.nn import GCNLayer
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.training.encoder import NodeInputs
from lgcn_dist.training.loader import blocks_of
from tests.graphs import make_tables, prepared, reading, write_tables


@pytest.fixture(scope="module")
def open_graph(tmp_path_factory):
    with ExitStack() as readers:

        def open_graph(nodes, edges, **data):
            folder = tmp_path_factory.mktemp("graph")
            settings = {"output": folder, "data": {"partitions": 3, **data}}
            return readers.enter_context(reading(prepared(write_tables(folder, nodes, edges), settings)))

        yield open_graph


@pytest.fixture(scope="module", params=[False, True], ids=["undirected", "directed"])
def graph(open_graph, request):
    return open_graph(*make_tables(200, 700), directed=request.param)


@pytest.fixture(scope="module")
def star(open_graph):
    """Node 0 has the neighbours 1..6, and node 7 has 1 and 2."""
    nodes, _ = make_tables(8, 0)
    graph = open_graph(nodes, pa.table({"src": [1, 2, 3, 4, 5, 6, 1, 2], "dst": [0] * 6 + [7, 7]}))
    return graph, np.argsort(graph.ids(np.arange(8, dtype=np.int32)).to_numpy()).astype(np.int32)


def neighbors_of(graph, node):
    return set(graph.read(["neighbors"], np.array([node], np.int32))[0].values.tolist())


def edges_of(subgraph):
    rows = np.split(subgraph.n_id[subgraph.indices], subgraph.indptr[1:-1])
    return {
        int(node): row.tolist() for node, row in zip(subgraph.n_id[: subgraph.within[-2]], rows, strict=False)
    }


def levels_by_naive_search(seeds, neighbors, depth):
    levels, seen = [set(seeds)], set(seeds)
    for _ in range(depth):
        levels.append({other for node in levels[-1] for other in neighbors(node)} - seen)
        seen |= levels[-1]
    return levels


def levels_of(subgraph):
    return [set(level.tolist()) for level in np.split(subgraph.n_id, subgraph.within[:-1])]


seed_lists = st.lists(st.integers(0, 199), min_size=1, max_size=8, unique=True)


@given(seeds=seed_lists, depth=st.integers(1, 4))
def test_without_bounds_it_is_the_whole_neighbourhood(graph, seeds, depth):
    subgraph = bfs(graph, np.array(seeds, np.int32), Bounds([None] * depth))
    assert levels_of(subgraph) == levels_by_naive_search(seeds, lambda node: neighbors_of(graph, node), depth)
    assert all(set(row) == neighbors_of(graph, node) for node, row in edges_of(subgraph).items())


@pytest.mark.parametrize("fanout", [None, 3])
@given(
    seeds=seed_lists,
    depth=st.integers(1, 4),
    room=st.none() | st.integers(0, 60),
    max_frontier=st.none() | st.integers(1, 20),
    key=st.integers(0, 1000),
)
def test_every_bound_holds_and_nodes_are_in_order_of_distance(
    graph, fanout, seeds, depth, room, max_frontier, key
):
    max_nodes = None if room is None else len(seeds) + room
    subgraph = bfs(graph, np.array(seeds, np.int32), Bounds([fanout] * depth, max_nodes, max_frontier), key)
    nodes, edges = set(subgraph.n_id.tolist()), edges_of(subgraph)

    assert subgraph.n_id[: len(seeds)].tolist() == seeds
    assert len(nodes) == len(subgraph.n_id) <= (max_nodes or 200)
    assert len(nodes) <= len(seeds) + depth * (max_frontier or 200)
    assert levels_of(subgraph) == levels_by_naive_search(seeds, edges.get, depth)
    for node, row in edges.items():
        among_the_set = neighbors_of(graph, node) & nodes
        assert len(row) == len(set(row)) <= (fanout or 200)
        assert set(row) <= among_the_set if fanout else set(row) == among_the_set
        if fanout and room is None and max_frontier is None:
            assert len(row) == min(fanout, len(neighbors_of(graph, node)))


def test_a_bound_is_filled_when_there_are_enough_nodes(graph):
    seeds = np.arange(20, dtype=np.int32)
    assert len(bfs(graph, seeds, Bounds([None] * 3, max_nodes=50)).n_id) == 50
    assert len(bfs(graph, seeds, Bounds([None] * 3, max_frontier=5)).n_id) == 35


def test_a_node_passed_over_and_added_later_is_at_its_true_distance(open_graph):
    nodes, _ = make_tables(3, 0)
    triangle = open_graph(nodes, pa.table({"src": [0, 1, 2], "dst": [1, 2, 0]}))
    subgraph = bfs(triangle, np.zeros(1, np.int32), Bounds([None, None], max_frontier=1))
    assert subgraph.within == [1, 3, 3]
    assert np.diff(subgraph.indptr).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("seeds", "bounds"),
    [([0], Bounds([2])), ([0, 7], Bounds([None], max_frontier=2)), ([0, 7], Bounds([None], max_nodes=4))],
    ids=["fanout", "max_frontier", "max_nodes"],
)
def test_every_pair_of_neighbours_is_drawn_equally_often(star, seeds, bounds):
    graph, node_of_id = star
    drawn = Counter(
        frozenset(bfs(graph, node_of_id[seeds], bounds, key).n_id[len(seeds) :]) for key in range(3000)
    )
    assert set(drawn) == set(map(frozenset, combinations(node_of_id[1:7], 2)))
    assert chisquare(list(drawn.values())).pvalue > 0.001


def test_a_sampled_sum_has_the_scale_of_the_exact_one(star):
    graph, node_of_id = star
    torch.manual_seed(0)
    layer, x = GCNLayer(2, 2), torch.rand(8, 2)

    def output(bounds, key=0):
        subgraph = bfs(graph, node_of_id[:1], bounds, key)
        degree = torch.from_numpy(graph.read_array("degree", subgraph.n_id))
        (block,) = blocks_of(subgraph, NodeInputs(None, degree, degree))
        return layer(x[subgraph.n_id], block).detach()

    mean = torch.stack([output(Bounds([2]), key) for key in range(1000)]).mean(0)
    torch.testing.assert_close(mean, output(Bounds([None])), rtol=0, atol=0.03)
