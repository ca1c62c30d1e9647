"""GAT, from Veličković et al., "Graph Attention Networks" (2018). It ignores edge weights and features."""

from typing import Any

from torch import nn
from torch_geometric.nn import GATConv

from lgcn_dist.nn.pyg import PygStack


class GAT(PygStack):
    """The heads share the hidden channels."""

    def __init__(self, *args: int, heads: int = 4, **options: Any) -> None:
        self.heads = heads
        super().__init__(*args, **options)

    def conv_of(self, channels: int) -> nn.Module:
        return GATConv(channels, channels // self.heads, self.heads)
