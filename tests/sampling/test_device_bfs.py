"""Sampling in plain torch, on CPU tensors, against the compiled sampler."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lgcn_dist.sampling import bfs as host
from lgcn_dist.sampling import device_bfs
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.sampling.device_bfs import DeviceSampler
from tests.graphs import prepared, reading
from tests.task_tables import node_tables, written

CPU = torch.device("cpu")
keys = st.integers(0, 2**63 - 1)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """Directed, so that some rows are empty, and with edges that training may not see."""
    folder = tmp_path_factory.mktemp("graph")
    data = {"partitions": 3, "directed": True, "inductive": True, "columns.weight": "weight"}
    tables = written(folder, node_tables(nodes=200, edges=4000))
    with reading(prepared(tables, {"output": folder}, {f"data.{k}": v for k, v in data.items()})) as reader:
        yield reader.seeing("train")


def assert_same(found, expected):
    assert found.within == expected.within
    for name in ("n_id", "indptr", "indices"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    np.testing.assert_array_equal(found.values[0], expected.values)


@settings(max_examples=150)
@given(
    seeds=st.lists(st.integers(0, 199), max_size=20, unique=True),
    fanouts=st.lists(st.none() | st.integers(1, 20), max_size=4),
    room=st.none() | st.integers(0, 60),
    max_frontier=st.none() | st.integers(1, 30),
    key=keys,
)
def test_it_draws_the_very_sub_graph_that_the_host_draws(graph, seeds, fanouts, room, max_frontier, key):
    bounds = Bounds(fanouts, None if room is None else len(seeds) + room, max_frontier)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device_bfs, "_EDGES_AT_ONCE", 400)
        sampler = DeviceSampler(graph, bounds, CPU, lambda values: [torch.from_numpy(values)])
    seeds = np.array(seeds, np.int32)
    found, expected = sampler.sample(seeds, key), bfs(graph, seeds, bounds, key)
    assert_same(found, expected)
    src, dst = np.triu_indices(len(seeds))
    assert_same(found.without(src, dst), expected.without(src, dst))


@given(size=st.integers(1, 3000), left_out=st.integers(0, 20), key=keys)
def test_a_sample_of_nearly_all_follows_long_chains_of_repeats(size, left_out, key):
    count = max(0, size - left_out)
    np.testing.assert_array_equal(device_bfs._choose(size, count, key, CPU), host._choose(size, count, key))
