"""GCN, from Kipf and Welling, "Semi-Supervised Classification with Graph Convolutional Networks" (2017)."""

import torch
from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Dropout, Features, Linear
from lgcn_dist.nn.network import Layer, Network, as_block, normalisation
from lgcn_dist.ops.spmm import spmm


def _aggregate(x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
    return spmm(block.csr, block.gcn_weights, x_src).addcdiv_(x_dst, block.dst_degree[:, None] + 1)


class GCNLayer(Layer):
    """D̃^-1/2 (A + I) D̃^-1/2 X W + b, from (nodes, in_channels) to (nodes, out_channels)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = Linear(in_channels, out_channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()
        nn.init.zeros_(self.bias)

    def project(self, x: Features) -> Tensor:
        return self.linear(x)

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        return _aggregate(x_src, x_dst, block).add_(self.bias)

    def forward(self, x: Features, edge_index: Tensor | Block) -> Tensor:
        block = as_block(edge_index, x)
        # The two steps commute. A sampled block has far fewer destinations to multiply than sources.
        if isinstance(x, Tensor) and (2 * block.num_dst < len(x) or x.shape[1] <= len(self.bias)):
            return torch.addmm(self.bias, _aggregate(x, x[: block.num_dst], block), self.linear.weight)
        return super().forward(x, block)


class GCN(Network):
    """`num_layers` GCN layers with ReLU and dropout between them. Returns logits."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 2,
        *,
        dropout: float = 0.5,
        input_dropout: float = 0.0,
        norm: str = "none",
    ) -> None:
        stages: list[nn.Module] = [Dropout(input_dropout)]
        for _ in range(num_layers - 1):
            stages += [GCNLayer(in_channels, hidden_channels), normalisation(hidden_channels, norm)]
            stages += [nn.ReLU(), Dropout(dropout)]
            in_channels = hidden_channels
        super().__init__([*stages, GCNLayer(in_channels, out_channels)])
