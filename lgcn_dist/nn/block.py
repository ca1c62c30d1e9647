"""The edges that one layer works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr


@dataclass(frozen=True)
class Block:
    """For each destination row, the source rows that are its neighbours. There are no self-loops.

    Degrees are those of the whole graph, also where the block holds a sample of the neighbours.
    """

    csr: Csr
    src_degree: Tensor
    dst_degree: Tensor

    @classmethod
    def from_edge_index(cls, edge_index: Tensor, num_nodes: int) -> Self:
        """Drops self-loops. A repeated edge counts each time, as in PyG."""
        if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
            raise ValueError(f"edge_index must hold integers of shape (2, edges), not {edge_index.shape}")
        if edge_index.numel() and not 0 <= int(edge_index.min()) <= int(edge_index.max()) < num_nodes:
            raise IndexError(f"edge_index names nodes outside the {num_nodes} rows of x")
        src, dst = edge_index[:, edge_index[0] != edge_index[1]]
        degree = torch.bincount(dst, minlength=num_nodes)
        indptr = torch.nn.functional.pad(degree.cumsum(0), (1, 0))
        return cls(Csr(indptr, src[dst.argsort(stable=True)].int()), degree.float(), degree.float())

    @property
    def num_dst(self) -> int:
        return self.csr.num_rows

    @cached_property
    def gcn_weights(self) -> Tensor:
        """1 / √(d̃ᵢ d̃ⱼ) for each edge, times degree ÷ neighbours kept so that a sample keeps the scale."""
        kept = self.csr.indptr.diff()
        row_scale = (self.dst_degree + 1).rsqrt() * self.dst_degree / kept.clamp(min=1)
        weights = self.src_degree.index_select(0, self.csr.indices).add_(1).rsqrt_()
        return weights.mul_(row_scale.repeat_interleave(kept, output_size=len(weights)))
