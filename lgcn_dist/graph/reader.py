"""Reads rows of a prepared graph by node, wherever their shards are."""

import copy
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.arrays import map_array
from lgcn_dist.graph.manifest import PreparedGraph, View, in_view
from lgcn_dist.graph.shard import Shard
from lgcn_dist.handles import Handle
from lgcn_dist.ops.rows import Column, Draw, Pick, Ragged, as_floats, gather, group_by, offsets_of, scatter
from lgcn_dist.storage.scratch import Scratch
from lgcn_dist.tables.ids import keys_of, read_ids, search_keys
from lgcn_dist.tables.values import given_back


class State(NamedTuple):
    """A float32 matrix with a row for each node, which each host keeps on disk for its own nodes."""

    name: str
    width: int


Name = str | State
_BY_VIEW = ("neighbors", "edge_values", "degree", "strength")


@dataclass(frozen=True)
class GraphAccess:
    """What a process on host number `here` needs to open a graph."""

    graph: PreparedGraph
    job: str
    shards_by_host: Sequence[range]
    here: int
    servers: Sequence[Handle] = ()


class GraphReader:
    """Shards on this host are read directly. Each other host costs one call, and the calls overlap."""

    def __init__(self, access: GraphAccess) -> None:
        self.prepared, self.manifest = access.graph, access.graph.manifest
        self.scratch = Scratch(f"{access.job}-{access.here}")
        self.rows_read: Counter[str] = Counter()
        self._access = access
        self._own = access.shards_by_host[access.here]
        self._shards = [Shard(access.graph, index, self.scratch) for index in self._own]
        self.host_nodes = range(self.manifest.bounds[self._own.start], self.manifest.bounds[self._own.stop])
        self.view: View = "all"
        self._bounds: dict[Name, np.ndarray] = {}
        self._columns: dict[Name, list[Column]] = {}
        self._states: dict[State, np.ndarray] = {}
        self._hot_nodes = np.empty(0, np.int32)
        self._hot: dict[Name, Column] = {}

        # Rows come from sources, numbered so: this host's shards, then each host, then the hot rows.
        hosts = np.arange(len(access.shards_by_host), dtype=np.int32)
        self._source_of_shard = len(self._own) + hosts.repeat(list(map(len, access.shards_by_host)))
        self._source_of_shard[self._own] = np.arange(len(self._own))
        self._hot_source = len(self._own) + len(hosts)

    @property
    def holds_all(self) -> bool:
        return len(self.host_nodes) == self.manifest.nodes

    def seeing(self, view: View) -> Self:
        """The same graph with only the edges of a view. Where none are hidden, every view has all."""
        narrowed = copy.copy(self)
        narrowed.view = view if view in self.manifest.views else "all"
        return narrowed

    def host_rows(self, name: Name) -> range:
        bounds = self.bounds_of(name)
        return range(bounds[self._own.start], bounds[self._own.stop])

    def bounds_of(self, name: Name) -> np.ndarray:
        """Rows are numbered shard after shard, whether they are nodes, graphs, pairs or examples."""
        if name not in self._bounds:
            counted = "degree" if isinstance(name, State) else name
            self._bounds[name] = offsets_of([shard.rows(counted) for shard in self.manifest.shards])
        return self._bounds[name]

    def fetch_shards(self) -> None:
        for shard in self._shards:
            shard.fetch()

    def close(self) -> None:
        self._columns.clear()
        self._states.clear()
        self.scratch.close()

    def read(self, names: Sequence[Name], nodes: np.ndarray, draw: Draw | None = None) -> list[Column]:
        """For each name, the rows of `nodes` (int32) in their order."""
        names = self._stored(names)
        bounds = self.bounds_of(names[0])
        order, starts = group_by(self._sources(names, nodes, bounds), self._hot_source + 1)
        places = np.split(order, starts[1:-1])

        calls = [
            (server.submit("read", names, nodes[remote], draw), remote)
            for server, remote in zip(self._access.servers, places[len(self._own) :], strict=False)
            if len(remote)
        ]
        picks: list[list[Pick]] = [[] for _ in names]
        for own, (shard, local) in enumerate(zip(self._own, places, strict=False)):
            if len(local):
                rows = nodes[local] - np.int32(bounds[shard])
                for found, name in zip(picks, names, strict=True):
                    found.append(Pick(self.mapped(name)[own], rows, local))
        if len(hot := places[self._hot_source]):
            rows = np.searchsorted(self._hot_nodes, nodes[hot]).astype(np.int32)
            for found, name in zip(picks, names, strict=True):
                found.append(Pick(self._hot[name], rows, hot))
        for call, remote in calls:
            for found, column in zip(picks, call.result(), strict=True):
                found.append(Pick(column, np.arange(len(remote), dtype=np.int32), remote))

        self.rows_read.update(all=len(nodes), remote=sum(len(remote) for _, remote in calls), cached=len(hot))
        return [
            gather(found, nodes, draw) if found else self._no_rows(name)
            for found, name in zip(picks, names, strict=True)
        ]

    def _stored(self, names: Sequence[Name]) -> list[Name]:
        return [
            in_view(name, self.view) if isinstance(name, str) and name in _BY_VIEW else name for name in names
        ]

    def _no_rows(self, name: Name) -> Column:
        if isinstance(name, State):
            return np.empty((0, name.width), np.float32)
        arrays = self.manifest.shards[0].arrays
        if name in arrays:
            return np.empty((0, *arrays[name].shape[1:]), arrays[name].dtype)
        return Ragged(np.zeros(1, np.int64), np.empty(0, arrays[f"{name}.values"].dtype))

    def read_array(self, name: Name, nodes: np.ndarray) -> np.ndarray:
        (rows,) = self.read([name], nodes)
        assert isinstance(rows, np.ndarray)
        return rows

    def read_ragged(self, name: Name, nodes: np.ndarray) -> Ragged:
        (rows,) = self.read([name], nodes)
        assert isinstance(rows, Ragged)
        return rows

    def read_edges(self, nodes: np.ndarray, draw: Draw | None = None) -> tuple[Ragged, np.ndarray | None]:
        """The nodes' neighbours and, where edges have values, a row of them for each."""
        names = ["neighbors"] + ["edge_values"] * bool(self.manifest.edge_width)
        neighbors, *values = self.read(names, nodes, draw)
        return Ragged(*neighbors), as_floats(values[0][1]) if values else None

    def keys(self, rows: np.ndarray, name: str = "id") -> np.ndarray:
        """64 bits that are the same for an id in every graph."""
        return keys_of(read_ids(self.ids(rows, name), name), self.manifest.hash_ids_as)[:, 0].copy()

    def ids(self, rows: np.ndarray, name: str = "id") -> pa.Array:
        """The user's ids, of nodes or with `graph.id` of graphs, in the type that they came in."""
        (ids,) = self.read([name], rows)
        kind = self.manifest.id_type if name == "id" else str(self.manifest.graph_id_type)
        if isinstance(ids, Ragged):
            return given_back(
                pa.Array.from_buffers(pa.large_binary(), len(rows), [None, *map(pa.py_buffer, ids)]), kind
            )
        return given_back(pa.array(ids), kind)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The node of each key, or -1. Only the graphs of link tasks store their keys."""
        calls = [server.submit("find_here", keys) for server in self._other_hosts]
        return np.max([self.find_here(keys), *(call.result() for call in calls)], axis=0)

    def find_here(self, keys: np.ndarray) -> np.ndarray:
        nodes = np.full(len(keys), -1, np.int32)
        for shard, own in zip(self._shards, self.mapped("key"), strict=True):
            search_keys(np.asarray(own), shard.start, keys, nodes)
        return nodes

    @property
    def _other_hosts(self) -> list[Handle]:
        return [server for host, server in enumerate(self._access.servers) if host != self._access.here]

    def write_state(self, state: State, nodes: np.ndarray, rows: np.ndarray) -> None:
        scatter(rows, nodes - np.int32(self.host_nodes.start), self.state(state))

    def state(self, state: State) -> np.ndarray:
        """The writable rows of this host's nodes, shared with the job's other processes here."""
        if state not in self._states:
            path = self.scratch.path / f"{state.name}-{state.width}"
            size = 4 * len(self.host_nodes) * state.width
            path.touch()
            os.truncate(path, size)
            self._states[state] = map_array(path, np.float32, (len(self.host_nodes), state.width), "r+")
        return self._states[state]

    def hubs(self, count: int) -> np.ndarray:
        """This host's nodes of highest degree, in ascending order of node."""
        hubs = [np.empty(0, np.int32)]
        for shard, degree in zip(self._shards, self.mapped("degree"), strict=True):
            if share := min(len(degree), count // len(self._shards)):
                hubs.append(np.sort(np.argpartition(degree, -share)[-share:]).astype(np.int32) + shard.start)
        return np.concatenate(hubs)

    def cache_remote_hubs(self, names: Sequence[Name], count: int) -> None:
        """Keeps the rows of the remote nodes that sub-graphs reach most often."""
        if others := self._other_hosts:
            calls = [server.submit("hubs", count // len(others)) for server in others]
            nodes = np.concatenate([call.result() for call in calls])
            self._hot, self._hot_nodes = (
                dict(zip(self._stored(names), self.read(names, nodes), strict=True)),
                nodes,
            )

    def _sources(self, names: Sequence[Name], nodes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        if len(bounds) == 2:
            return np.full(len(nodes), self._source_of_shard[0], np.int32)
        sources = self._source_of_shard[np.searchsorted(bounds[1:].astype(np.int32), nodes, side="right")]
        if len(self._hot_nodes) and self._hot.keys() >= set(names):
            remote = np.flatnonzero(sources >= len(self._own))
            nearest = self._hot_nodes.take(np.searchsorted(self._hot_nodes, nodes[remote]), mode="clip")
            sources[remote[nearest == nodes[remote]]] = self._hot_source
        return sources

    def mapped(self, name: Name) -> list[Column]:
        """The column of each of this host's shards, where it lies."""
        if name not in self._columns:
            if isinstance(name, State):
                cuts = [shard.stop - self.host_nodes.start for shard in self._shards[:-1]]
                self._columns[name] = list(np.split(self.state(name), cuts))
            else:
                self._columns[name] = [shard.column(name) for shard in self._shards]
        return self._columns[name]
