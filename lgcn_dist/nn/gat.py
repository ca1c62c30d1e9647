"""GAT, from Veličković et al., "Graph Attention Networks" (2018). It ignores edge weights and features."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv

from lgcn_dist.nn.pyg import PygStack


def _add_self_loops(_conv: nn.Module, inputs: tuple[Any, Tensor]) -> tuple[Any, Tensor]:
    """A block has none. PyG would first filter them out with a mask, which waits for a GPU."""
    x, edge_index = inputs
    loops = torch.arange(len(x if isinstance(x, Tensor) else x[1]), device=edge_index.device)
    return x, torch.cat([edge_index, loops.expand(2, -1)], 1)


class GAT(PygStack):
    """The heads share the hidden channels."""

    def __init__(self, *args: int, heads: int = 4, **options: Any) -> None:
        self.heads = heads
        super().__init__(*args, **options)

    def conv_of(self, channels: int) -> nn.Module:
        conv = GATConv(channels, channels // self.heads, self.heads, add_self_loops=False)
        conv.register_forward_pre_hook(_add_self_loops)
        return conv
