"""The learnable graph convolutional layer (LGCL).

From Gao, Wang and Ji, "Large-Scale Learnable Graph Convolutional Networks" (KDD 2018).
"""

import math

import torch
from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Dropout
from lgcn_dist.nn.network import Layer
from lgcn_dist.ops.conv import grid_conv
from lgcn_dist.ops.select import select_k_largest


class GridConv(nn.Module):
    """An unpadded 1-D convolution from (n, rows, in_channels) to (n, rows - size + 1, out_channels)."""

    def __init__(self, in_channels: int, out_channels: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(size, in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        size, in_channels, out_channels = self.weight.shape
        bound = math.sqrt(6 / (size * (in_channels + out_channels)))  # Xavier
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.zeros_(self.bias)

    def forward(self, grid: Tensor) -> Tensor:
        return grid_conv(grid, self.weight, self.bias)


class LGCLConv(Layer):
    """k-largest selection, then 1-D convolutions along the k + 1 rows until one is left.

    Maps (nodes, in_channels) to (nodes, out_channels). The `num_convs` convolutions share the rows
    evenly and have (in_channels + out_channels) / 2 channels between them. Dropout precedes each.
    """

    def __init__(
        self, in_channels: int, out_channels: int, k: int = 8, *, num_convs: int = 2, dropout: float = 0.0
    ) -> None:
        super().__init__()
        if k < 1 or num_convs < 1:
            raise ValueError(f"k and num_convs must be at least 1, not {k} and {num_convs}")
        self.k, self.rows_per_node = k, k + 1
        channels = [in_channels, *[(in_channels + out_channels) // 2] * (num_convs - 1), out_channels]
        sizes = [k // num_convs + (index < k % num_convs) + 1 for index in range(num_convs)]
        self.convs = nn.ModuleList(map(GridConv, channels, channels[1:], sizes))
        self.dropout = Dropout(dropout)

    def reset_parameters(self) -> None:
        for conv in self.convs:
            assert isinstance(conv, GridConv)
            conv.reset_parameters()

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        grid = select_k_largest(x_src, x_dst, block.csr, self.k)
        for conv in self.convs:
            grid = conv(self.dropout(grid))
        return grid.squeeze(1)
