"""Reads across hosts, with readers in this process standing in for the other hosts' servers."""

import secrets
from concurrent.futures import Future
from contextlib import ExitStack, closing

import numpy as np
import pytest

from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import TRAINING_EXAMPLES, PreparedGraph, shard_folder
from lgcn_dist.graph.reader import GraphAccess, GraphReader, State
from lgcn_dist.ops.rows import Draw
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.storage import Location
from tests.graphs import prepared, reading, snapshot

NAMES = ["neighbors", "numbers", "degree", "id"]
THREE_HOSTS = [range(2), range(2, 3), range(3, 4)]
AN_EMPTY_HOST = [range(1), range(1, 1), range(1, 4)]
NODES = np.random.default_rng(0).integers(300, size=500, dtype=np.int32)


class Server:
    """Notes when it is called, and when its answer is waited for."""

    def __init__(self, reader, host, events):
        self.reader, self._host, self._events = reader, host, events

    def submit(self, method, *args):
        self._events.append(("call", self._host))
        answer, future = getattr(self.reader, method)(*args), Future()

        def result():
            self._events.append(("wait", self._host))
            return answer

        future.result = result
        return future


@pytest.fixture(scope="module")
def graph(small_data, tmp_path_factory):
    return prepared(small_data, {"data.store": tmp_path_factory.mktemp("store"), "data.partitions": 4})


@pytest.fixture
def whole(graph):
    with reading(graph) as reader:
        yield reader


@pytest.fixture
def events():
    return []


@pytest.fixture
def spread(events):
    """Gives a reader on each host."""
    with ExitStack() as cleanup:

        def spread(graph, shards_by_host):
            job, hosts = secrets.token_hex(4), range(len(shards_by_host))

            def reader(here, servers=()):
                access = GraphAccess(graph, job, shards_by_host, here, servers)
                return cleanup.enter_context(closing(GraphReader(access)))

            servers = [Server(reader(host), host, events) for host in hosts]
            return [reader(host, servers) for host in hosts]

        yield spread


@pytest.mark.parametrize("shards_by_host", [THREE_HOSTS, AN_EMPTY_HOST])
@pytest.mark.parametrize("nodes", [NODES, NODES[:1], NODES[:0]])
def test_every_host_reads_the_same_rows(graph, whole, spread, shards_by_host, nodes):
    examples = nodes % graph.manifest.split_size("train")
    for reader in spread(graph, shards_by_host):
        np.testing.assert_equal(reader.read(NAMES, nodes), whole.read(NAMES, nodes))
        np.testing.assert_equal(*(r.read([TRAINING_EXAMPLES], examples) for r in (reader, whole)))


def test_draws_and_sub_graphs_do_not_depend_on_the_host(graph, whole, spread):
    seeds, bounds = np.unique(NODES[:20]), Bounds([3, 3], max_nodes=100)
    for reader in spread(graph, THREE_HOSTS):
        np.testing.assert_equal(*(r.read(["neighbors"], NODES, Draw(3, 7)) for r in (reader, whole)))
        np.testing.assert_equal(*(bfs(r, seeds, bounds, 7) for r in (reader, whole)))


def test_a_read_calls_each_other_host_once_and_all_before_it_waits(graph, spread, events):
    reader = spread(graph, THREE_HOSTS)[1]
    reader.read(NAMES, NODES)
    assert events == [("call", 0), ("call", 2), ("wait", 0), ("wait", 2)]
    assert reader.rows_read["all"] == len(NODES)
    assert reader.rows_read["remote"] == sum(node not in reader.host_nodes for node in NODES.tolist())


def test_a_host_reads_its_own_nodes_without_a_call(graph, spread, events):
    for reader in spread(graph, THREE_HOSTS):
        reader.read(NAMES, np.array(reader.host_nodes, np.int32))
    assert events == []


@pytest.mark.parametrize("shards_by_host", [THREE_HOSTS, AN_EMPTY_HOST])
def test_cached_rows_equal_remote_ones(graph, whole, spread, shards_by_host):
    for reader in spread(graph, shards_by_host):
        reader.cache_remote_hubs(NAMES[:2], 40)
        for names, draw in ((NAMES[:2], None), (["neighbors"], Draw(3, 7)), (NAMES, None)):
            np.testing.assert_equal(reader.read(names, NODES, draw), whole.read(names, NODES, draw))
        assert reader.rows_read["cached"] > 0


def test_the_cache_holds_the_remote_nodes_of_highest_degree(graph, whole, spread, events):
    reader, other, _ = spread(graph, THREE_HOSTS)
    nodes = np.array(other.host_nodes, np.int32)
    degree = whole.read_array("degree", nodes)
    reader.cache_remote_hubs(["numbers"], 20)
    events.clear()
    reader.read(["numbers"], nodes[degree > np.sort(degree)[-10]])
    assert reader.rows_read["cached"] > 0 and events == []
    reader.read(["numbers"], nodes[degree == degree.min()])
    assert events == [("call", 1), ("wait", 1)]


@pytest.mark.parametrize("shards_by_host", [THREE_HOSTS, AN_EMPTY_HOST])
def test_state_written_on_one_host_is_read_on_the_others(graph, spread, shards_by_host):
    state, rows = State("hidden", 2), np.arange(600, dtype=np.float32).reshape(300, 2)
    readers = spread(graph, shards_by_host)
    for reader in readers:
        own = np.array(reader.host_nodes, np.int32)
        reader.write_state(state, own, rows[own])
    for reader in readers:
        np.testing.assert_equal(reader.read_array(state, NODES), rows[NODES])


@pytest.fixture
def remote_graph(graph):
    """A copy that hosts have to download."""
    location = Location.of(f"memory://{secrets.token_hex(4)}")
    for path, content in snapshot(graph.location.path).items():
        (location / path.removeprefix(f"{graph.location.path}/")).write_bytes(content)
    yield PreparedGraph(location, graph.manifest)
    location.remove()


def test_a_host_fetches_only_its_own_shards(remote_graph, spread):
    for reader, shards in zip(spread(remote_graph, THREE_HOSTS), THREE_HOSTS, strict=True):
        reader.fetch_shards()
        reader.read(NAMES, NODES)
        arrays = [array for shard in shards for array in remote_graph.manifest.shards[shard].arrays.values()]
        assert sum(map(len, snapshot(reader.scratch.path).values())) == sum(array.nbytes for array in arrays)


def test_a_damaged_shard_is_refused_by_its_host(remote_graph, spread):
    (shard_folder(remote_graph.location, 2) / "degree").write_bytes(b"damaged")
    first, second, _ = spread(remote_graph, THREE_HOSTS)
    first.fetch_shards()
    with pytest.raises(InputError, match="shard-0002/degree is missing or damaged"):
        second.fetch_shards()
