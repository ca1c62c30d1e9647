"""`bfs` in plain torch, on edges that a device holds. For the same key it gives the very same sub-graph.

So where sampling runs changes no batch. It waits for the device a few times a hop, to learn sizes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.ops.gpu.memory import upload
from lgcn_dist.ops.gpu.ragged import indptr_of, joined_indptr, spans_of
from lgcn_dist.ops.random import derive_key
from lgcn_dist.sampling.bfs import Bounds

EdgeValues = Sequence[Tensor | None]  # each with a row for each edge

_UNBOUNDED = 2**31
_EDGES_AT_ONCE = 1 << 23


def _shifted(bits: Tensor, by: int) -> Tensor:
    return (bits >> by) & ((1 << 64 - by) - 1)  # torch has no unsigned shift


def _random_bits(key: Tensor | int, counter: Tensor) -> Tensor:
    """The bits of `ops.random.random_bits`, in int64."""
    bits = (counter + 1) * (0x9E3779B97F4A7C15 - 2**64) + key
    bits = (bits ^ _shifted(bits, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ _shifted(bits, 27)) * (0x94D049BB133111EB - 2**64)
    return bits ^ _shifted(bits, 31)


def _random_below(key: Tensor | int, counter: Tensor, bound: Tensor) -> Tensor:
    return (_shifted(_random_bits(key, counter), 11).double() * 2.0**-53 * bound).long()


def _floyd(picks: Tensor, lasts: Tensor, slots: Tensor, most_slots: int) -> Tensor:
    """Floyd's algorithm, for all slots of all samples at once: a pick that is taken gives way to its `last`.

    A pick is taken if it repeats an earlier one, or is the `last` of an earlier slot that gave way.
    Such chains are followed in strides that double.
    """
    ordered, order = picks.sort(stable=True)
    taken = torch.zeros_like(picks, dtype=torch.bool).scatter_(0, order[1:], ordered[1:] == ordered[:-1])
    back = lasts - picks
    earlier = torch.arange(len(picks), device=picks.device) - back * (back <= slots)
    for _ in range((most_slots - 1).bit_length()):
        taken, earlier = taken | taken[earlier], earlier[earlier]
    return torch.where(taken, lasts, picks)


def _choose(size: int, count: int, key: int, device: torch.device) -> Tensor:
    """A uniform sample of `count` among `size`, as a mask."""
    slots = torch.arange(count, device=device)
    lasts = slots + (size - count)
    chosen = _floyd(_random_below(key, lasts, lasts + 1), lasts, slots, count)
    return torch.zeros(size, dtype=torch.bool, device=device).index_fill_(0, chosen, True)


def _keep(kept: Tensor, indptr: Tensor, *columns: Tensor) -> list[Tensor]:
    """The rows' new bounds, then the kept entries of each column."""
    entries = kept.nonzero()[:, 0]
    return [indptr_of(kept)[indptr], *(column[entries] for column in columns)]


class DeviceSubgraph(NamedTuple):
    """A `Subgraph` whose edges are on the device."""

    n_id: np.ndarray
    within: list[int]
    indptr: Tensor
    indices: Tensor
    entries: Tensor  # each edge's place in the whole graph
    all_values: EdgeValues

    @property
    def values(self) -> EdgeValues:
        return [None if column is None else column[self.entries] for column in self.all_values]

    def without(self, src: np.ndarray, dst: np.ndarray) -> "DeviceSubgraph":
        size = len(self.n_id)
        rows = torch.repeat_interleave(self.indptr.diff(), output_size=len(self.indices))
        hidden = upload(dst.astype(np.int64) * size + src, rows.device)
        kept = torch.isin(rows * size + self.indices, hidden, invert=True)
        indptr, indices, entries = _keep(kept, self.indptr, self.indices, self.entries)
        return self._replace(indptr=indptr, indices=indices, entries=entries)


class DeviceSampler:
    """Holds the edges of the graph's view, and their values as `encode` gives them."""

    def __init__(
        self,
        graph: GraphReader,
        bounds: Bounds,
        device: torch.device,
        encode: Callable[[np.ndarray | None], EdgeValues],
    ) -> None:
        self._bounds, self._device, self._nodes = bounds, device, graph.manifest.nodes
        indptrs, indices, values = [], [], []
        step = max(1, _EDGES_AT_ONCE * self._nodes // max(self._nodes, graph.manifest.stored_edges))
        for start in range(0, self._nodes, step):
            edges, stored = graph.read_edges(np.arange(start, min(start + step, self._nodes), dtype=np.int32))
            indptrs.append(upload(edges.offsets, device))
            indices.append(upload(edges.values, device))
            values.append(encode(stored))
        self._indptr, self._indices = joined_indptr(indptrs), torch.cat(indices)
        self._values = [None if parts[0] is None else torch.cat(parts) for parts in zip(*values, strict=True)]

    def sample(self, seeds: np.ndarray, key: int) -> DeviceSubgraph:
        start = upload(seeds.astype(np.int64), self._device)
        n_id, within, hops, may_be_nearer = self._search(start, key)
        if may_be_nearer:
            n_id, within, hops, _ = self._search(start, key, allowed=n_id)
        indptrs, places, entries = zip(*hops, strict=True)
        edges = joined_indptr(indptrs), torch.cat(places).int(), torch.cat(entries)
        return DeviceSubgraph(n_id.int().cpu().numpy(), within, *edges, self._values)

    def _search(
        self, n_id: Tensor, key: int, allowed: Tensor | None = None
    ) -> tuple[Tensor, list[int], list[tuple[Tensor, Tensor, Tensor]], bool]:
        bounds, within, start = self._bounds, [len(n_id)], 0
        hops = [(n_id.new_zeros(1), n_id[:0], n_id[:0])]
        passed_over = may_be_nearer = False
        for hop, fanout in enumerate(bounds.fanouts):
            indptr, entries = self._draw(n_id[start:], fanout, derive_key(key, "fanout"))
            start = len(n_id)
            n_id, places = self._number(n_id, self._indices[entries])

            room = min((bounds.max_nodes or _UNBOUNDED) - start, bounds.max_frontier or _UNBOUNDED)
            may_be_nearer |= passed_over and min(room, len(n_id) - start) > 0
            if allowed is not None or len(n_id) - start > room:
                if allowed is None:
                    admitted = _choose(len(n_id) - start, room, derive_key(key, "frontier", hop), n_id.device)
                else:
                    admitted = torch.isin(n_id[start:], allowed, assume_unique=True)
                kept = pad(admitted, (start, 0), value=True)
                indptr, places, entries = _keep(kept[places], indptr, places, entries)
                n_id, places = n_id[kept], kept.cumsum(0)[places] - 1
                passed_over = True

            within.append(len(n_id))
            hops.append((indptr, places, entries))
        return n_id, within, hops, may_be_nearer

    def _draw(self, nodes: Tensor, fanout: int | None, key: int) -> tuple[Tensor, Tensor]:
        """The bounds of the nodes' rows, and the places of their edges in the whole graph."""
        firsts = self._indptr[nodes]
        degrees = self._indptr[nodes + 1] - firsts
        counts = degrees.clamp(max=fanout) if fanout else degrees
        indptr, rows, slots = spans_of(counts)
        firsts = firsts[rows]
        if not fanout:
            return indptr, firsts + slots
        lasts = (degrees - counts)[rows] + slots
        drawn = _random_below(_random_bits(key, nodes)[rows], slots, lasts + 1)
        picks = torch.where(lasts == slots, slots, drawn)  # a row that is kept whole keeps its order
        return indptr, _floyd(firsts + picks, firsts + lasts, slots, fanout)

    def _number(self, known: Tensor, neighbors: Tensor) -> tuple[Tensor, Tensor]:
        """Appends the neighbours that are new to `known`, and gives each neighbour's place in the result."""
        nodes = torch.cat([known, neighbors.long()])
        turns = torch.arange(len(nodes), dtype=torch.int32, device=nodes.device)
        # Only the entries of `nodes` are written or read, so the table is never cleared.
        table = turns.new_empty(self._nodes).scatter_reduce_(0, nodes, turns, "amin", include_self=False)
        first_turns = table[nodes]
        is_first = first_turns == turns
        return nodes[is_first], is_first.cumsum(0)[first_turns[len(known) :]] - 1
