"""The edges that one layer works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.edge_weights import edge_weights
from lgcn_dist.ops.first_rows import with_first_rows
from lgcn_dist.ops.self_loops import with_self_loops
from lgcn_dist.ops.spmm import take_rows
from lgcn_dist.ops.stored_rows import StoredRows


@dataclass(frozen=True)
class Block:
    """For each destination row, the source rows that are its neighbours. There are no self-loops.

    Degrees are those of the whole graph, also where the block holds a sample of the neighbours. Where edges
    have weights, a degree is their sum.
    """

    csr: Csr
    src_degree: Tensor
    dst_degree: Tensor
    dst_count: Tensor  # the number of neighbours in the whole graph
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    whole: "Block | None" = None  # a block whose first rows these are, and whose weights therefore serve
    dst_rows: Tensor | None = None  # int32: where the destinations are among the sources, if not first

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        num_nodes: int,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Self:
        """Drops self-loops. A repeated edge counts each time, as in PyG."""
        if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
            raise ValueError(f"edge_index must hold integers of shape (2, edges), not {edge_index.shape}")
        if edge_index.numel() and not 0 <= int(edge_index.min()) <= int(edge_index.max()) < num_nodes:
            raise IndexError(f"edge_index names nodes outside the {num_nodes} rows of x")
        src, dst = edge_index
        kept = (src != dst).nonzero()[:, 0]
        kept = kept[dst[kept].argsort(stable=True)]
        count = torch.bincount(dst[kept], minlength=num_nodes)
        weight, attr = (None if values is None else values[kept] for values in (edge_weight, edge_attr))
        degree = (
            count.float() if weight is None else weight.new_zeros(num_nodes).index_add_(0, dst[kept], weight)
        )
        csr = Csr(torch.nn.functional.pad(count.cumsum(0), (1, 0)), src[kept].int())
        return cls(csr, degree, degree, count.float(), weight, attr)

    @property
    def num_dst(self) -> int:
        return self.csr.num_rows

    def destinations(self, x: Tensor | StoredRows) -> Tensor:
        """Their rows among those of the sources."""
        return take_rows(x, self.num_dst if self.dst_rows is None else self.dst_rows)

    def sides[Rows: Tensor | StoredRows](self, x: Rows) -> tuple[Tensor | Rows, Tensor]:
        """Sources and destinations, for a layer that only gathers from the sources."""
        if isinstance(x, Tensor) and self.dst_rows is None:
            return with_first_rows(x, self.num_dst)
        return x, self.destinations(x)

    @cached_property
    def edge_index(self) -> Tensor:
        return torch.stack([self.csr.indices.long(), self.csr.row_of_entries()])

    @cached_property
    def sample_scale(self) -> Tensor:
        """Neighbours ÷ neighbours kept, which gives a sum over a sample the scale of the whole sum."""
        return self.dst_count / self.csr.indptr.diff().clamp(min=1)

    def _per_edge(self, per_row: Tensor, src_degree: Tensor | None = None) -> Tensor:
        values = edge_weights(self.csr, per_row, src_degree)
        return values if self.edge_weight is None else values.mul_(self.edge_weight)

    @cached_property
    def gcn_matrix(self) -> tuple[Csr, Tensor]:
        """wᵢⱼ / √(d̃ᵢ d̃ⱼ) for each edge, and for a self-loop at each destination."""
        if self.whole:
            (indptr, indices), weights = self.whole.gcn_matrix
            entries = len(self.csr.indices) + self.num_dst
            return Csr(indptr[: self.num_dst + 1], indices[:entries]), weights[:entries]
        degree, own = self.dst_degree + 1, self.dst_rows
        own = torch.arange(self.num_dst, dtype=torch.int32, device=degree.device) if own is None else own
        weights = self._per_edge(degree.rsqrt() * self.sample_scale, self.src_degree)
        return with_self_loops(self.csr, weights, own, degree.reciprocal())

    @cached_property
    def mean_weights(self) -> Tensor:
        """wᵢⱼ / dᵢ for each edge."""
        if self.whole:
            return self.whole.mean_weights[: len(self.csr.indices)]
        return self._per_edge(torch.where(self.dst_degree > 0, self.sample_scale / self.dst_degree, 0))
