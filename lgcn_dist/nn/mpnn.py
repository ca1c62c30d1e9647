"""A message-passing network whose messages use edge features: xᵢ' = MLP(xᵢ + Σⱼ ReLU(xⱼ + W eᵢⱼ)).

The layer is GINE, from Hu et al., "Strategies for Pre-training Graph Neural Networks" (2020). Its cost for
each edge grows with the width, where that of Gilmer et al.'s edge networks grows with the width squared.
"""

from typing import Any

from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.network import Layer
from lgcn_dist.nn.stack import Stack
from lgcn_dist.ops.edge_weights import edge_weights
from lgcn_dist.ops.matmul import affine
from lgcn_dist.ops.messages import sum_messages
from lgcn_dist.ops.spmm import spmm


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.weight.T, self.bias)


class _Weights(nn.Module):
    """Named, shaped and initialised as those of PyG's `GINEConv`."""

    def __init__(self, channels: int, edge_channels: int) -> None:
        super().__init__()
        self.nn = nn.Sequential(
            _Linear(channels, channels), nn.ReLU(inplace=True), _Linear(channels, channels)
        )
        self.lin = nn.Linear(edge_channels, channels) if edge_channels else None


class MPNNLayer(Layer):
    """PyG's `GINEConv`, from (nodes, channels) to the same. Without edge features, the message is xⱼ."""

    def __init__(self, channels: int, edge_channels: int) -> None:
        super().__init__()
        self.conv = _Weights(channels, edge_channels)
        self.rows_per_edge = 3 * bool(edge_channels)  # in plain torch

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        csr, scale, lin = block.csr, block.sample_scale, self.conv.lin
        if lin is None:
            return self.conv.nn(spmm(csr, edge_weights(csr, scale), x_src).add_(x_dst))
        if block.edge_attr is None:
            raise ValueError(f"the layer was built for {lin.in_features} edge features, and got none")
        sums = sum_messages(csr, block.edge_attr, x_src, lin.weight.T, lin.bias)
        return self.conv.nn(x_dst.addcmul(sums, scale[:, None]))


class MPNN(Stack):
    """Takes the arguments of `Stack`, and the width of the edges' features."""

    takes_features = False

    def __init__(self, *args: int, edge_channels: int = 0, **options: Any) -> None:
        self.edge_channels = edge_channels
        super().__init__(*args, **options)

    def layer_from(self, in_channels: int, out_channels: int) -> Layer:
        return MPNNLayer(in_channels, self.edge_channels)
