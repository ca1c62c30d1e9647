"""The mean of X, ÂX, ..., ÂᴷX for GCN's matrix Â, as K layers without weights.

Far hops spread a few labels, and near ones keep a node apart from its surroundings. The sum follows
Horner's rule, S ← ÂS + X, so X travels with it from layer to layer.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.network import Layer, as_block
from lgcn_dist.ops.spmm import spmm


class _Partial(NamedTuple):
    total: Tensor
    own: Tensor


class MeanOfHops(Layer):
    """Hop number `hop` of `hops`, counted from 1. The first takes, and the last gives, (nodes, channels)."""

    def __init__(self, channels: int, hop: int, hops: int) -> None:
        super().__init__()
        self.channels, self.terms, self.is_last = channels, hops + 1, hop == hops

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        """Inference keeps one row for each node, so the sum and X lie side by side."""
        own = x_dst[:, -self.channels :]
        # Slicing the sources first would copy the rows of the whole graph for each chunk.
        total = spmm(*block.gcn_matrix, x_src)[:, : self.channels] + own
        return total.div_(self.terms) if self.is_last else torch.cat([total, own], dim=1)

    def forward(self, x: Any, edge_index: Tensor | Block) -> Any:
        """Hands the two on apart, which saves joining them and aggregating X."""
        total, own = x if isinstance(x, _Partial) else (x, x)
        block = as_block(edge_index, total)
        own = block.destinations(own)
        total = spmm(*block.gcn_matrix, total).add_(own)
        return total.div_(self.terms) if self.is_last else _Partial(total, own)
