"""GCN, from Kipf and Welling, "Semi-Supervised Classification with Graph Convolutional Networks" (2017)."""

import torch
from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Features, Linear
from lgcn_dist.nn.network import Aggregated, Layer, ProjectingLayer
from lgcn_dist.nn.stack import Stack
from lgcn_dist.ops.matmul import affine
from lgcn_dist.ops.spmm import spmm
from lgcn_dist.ops.stored_rows import StoredRows


class GCNLayer(ProjectingLayer):
    """D̃^-1/2 (A + I) D̃^-1/2 X W + b, from (nodes, in_channels) to (nodes, out_channels)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.linear = Linear(in_channels, out_channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()
        nn.init.zeros_(self.bias)

    def project(self, x: Features) -> Tensor:
        return self.linear(x)

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        return spmm(*block.gcn_matrix, x_src).add_(self.bias)

    def aggregate(self, x: Tensor | StoredRows, block: Block) -> Aggregated:
        return Aggregated(spmm(*block.gcn_matrix, x))

    def transform(self, aggregated: Aggregated) -> Tensor:
        return affine(aggregated.neighbors, self.linear.weight, self.bias)


class Smoothing(Layer):
    """Moves each row half way to its GCN aggregate. With no weights, it adds reach and not capacity."""

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        return spmm(*block.gcn_matrix, x_src).add_(x_dst).mul_(0.5)


class GCN(Stack):
    """`num_layers` GCN layers. Takes the arguments of `Stack`, and returns logits."""

    def layer_from(self, in_channels: int, out_channels: int) -> Layer:
        return GCNLayer(in_channels, out_channels)
