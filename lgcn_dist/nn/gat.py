"""GAT, from Veličković et al., "Graph Attention Networks" (2018). It ignores edge weights and features."""

from typing import Any

import torch
from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.network import Layer
from lgcn_dist.nn.stack import Stack
from lgcn_dist.ops.attention import attend


class _Weights(nn.Module):
    """Named, shaped and initialised as those of PyG's `GATConv`."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.att_src = nn.Parameter(torch.empty(1, heads, channels // heads))
        self.att_dst = nn.Parameter(torch.empty(1, heads, channels // heads))
        self.bias = nn.Parameter(torch.empty(channels))
        self.lin = nn.ParameterDict({"weight": torch.empty(channels, channels)})
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for matrix in (self.lin["weight"], self.att_src[0], self.att_dst[0]):
            nn.init.xavier_uniform_(matrix)
        nn.init.zeros_(self.bias)


class GATLayer(Layer):
    """PyG's `GATConv` with self-loops, from (nodes, channels) to the same. The heads share the channels."""

    rows_per_edge = 4  # in plain torch

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        if channels % heads:
            raise ValueError(f"channels ({channels}) must be a multiple of heads ({heads})")
        self.conv, self.rows_per_node = _Weights(channels, heads), heads

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        att_src, att_dst = self.conv.att_src[0], self.conv.att_dst[0]
        weight = self.conv.lin["weight"].unflatten(0, att_src.shape)
        return attend(block.csr, x_src, x_dst, weight, att_src, att_dst) + self.conv.bias


class GAT(Stack):
    takes_features = False

    def __init__(self, *args: int, heads: int = 4, **options: Any) -> None:
        self.heads = heads
        super().__init__(*args, **options)

    def layer_from(self, in_channels: int, out_channels: int) -> Layer:
        return GATLayer(in_channels, self.heads)
