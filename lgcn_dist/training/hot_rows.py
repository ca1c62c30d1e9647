"""Encoded rows that stay on the device: those of all nodes, or of the ones that sub-graphs reach most."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.nn.features import SparseRows
from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.gpu.memory import upload
from lgcn_dist.ops.gpu.ragged import joined_indptr, spans_of

Rows = Tensor | SparseRows

_BYTES_AT_ONCE = 64 << 20


def _take(column: Rows, rows: Tensor) -> Rows:
    if isinstance(column, Tensor):
        return column.index_select(0, rows)
    firsts = column.csr.indptr[rows]
    spans = spans_of(column.csr.indptr[rows + 1] - firsts)
    entries = firsts[spans.rows] + spans.slots
    return SparseRows(Csr(spans.indptr, column.csr.indices[entries]), column.values[entries])


def _join(parts: Sequence[Any]) -> Rows:
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts))
    indptrs, indices = zip(*(part.csr for part in parts), strict=True)
    csr = Csr(joined_indptr(indptrs), torch.cat(indices))
    return SparseRows(csr, torch.cat([part.values for part in parts]))


class HotRows:
    """Gives what `encode(graph, nodes)` gives, and calls it only for the rows that are not held."""

    def __init__(
        self,
        graph: GraphReader,
        encode: Callable[[GraphReader, np.ndarray], list[Rows]],
        row_bytes: int,
        budget: int,
        device: torch.device,
    ) -> None:
        self.view, self._device, total = graph.view, device, graph.manifest.nodes
        self.holds_all = total * row_bytes <= budget
        nodes = np.arange(total, dtype=np.int32) if self.holds_all else graph.hubs(budget // row_bytes)
        pieces = np.array_split(nodes, len(nodes) * row_bytes // _BYTES_AT_ONCE + 1)
        self._columns = list(map(_join, zip(*(encode(graph, piece) for piece in pieces), strict=True)))
        self._graph, self._encode = graph, encode
        # Places count from 1, so that the table's pages of absent nodes are never written and take no memory.
        self._places = np.zeros(total, np.int32)
        if not self.holds_all:
            self._places[nodes] = np.arange(1, len(nodes) + 1)

    def read(self, nodes: np.ndarray) -> list[Rows]:
        places = nodes if self.holds_all else self._places[nodes] - 1
        is_held = places >= 0
        hits = int(np.count_nonzero(is_held))
        self._graph.rows_read.update(all=hits, cached=hits)
        if hits == len(nodes):
            return self._take(self._columns, places)
        held, fetched = self._take(self._columns, places[is_held]), self._encode(self._graph, nodes[~is_held])
        order = np.where(is_held, is_held.cumsum(), hits + (~is_held).cumsum()) - 1
        return self._take(list(map(_join, zip(held, fetched, strict=True))), order)

    def _take(self, columns: Sequence[Rows], places: np.ndarray) -> list[Rows]:
        rows = upload(places, self._device)
        return [_take(column, rows) for column in columns]
