"""GraphSAGE, from Hamilton, Ying and Leskovec, "Inductive Representation Learning on Large Graphs" (2017)."""

import torch
from torch import Tensor
from torch_geometric.nn import SAGEConv

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Features, product
from lgcn_dist.nn.network import Layer, ProjectingLayer
from lgcn_dist.nn.stack import Stack
from lgcn_dist.ops.spmm import spmm

_MOST_HALVED_ROWS = 2**30  # twice a row's number must fit in an int32


class SAGELayer(ProjectingLayer):
    """PyG's `SAGEConv`, W₁ mean(xⱼ) + W₂ xᵢ + b, with the (weighted) mean as one sparse product."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.out_channels, self.conv = out_channels, SAGEConv(in_channels, out_channels)

    def project(self, x: Features) -> Tensor:
        """Both products side by side."""
        return product(x, torch.cat([self.conv.lin_l.weight.T, self.conv.lin_r.weight.T], 1))

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        # Seen as rows of half the width, the first half of each source is read where it lies.
        indices = block.csr.indices
        halves = block.csr._replace(indices=2 * indices) if len(x_src) <= _MOST_HALVED_ROWS else block.csr
        rows = x_src.reshape(-1, self.out_channels) if halves is not block.csr else x_src
        mean = spmm(halves, block.mean_weights, rows)[:, : self.out_channels]
        return mean + x_dst[:, self.out_channels :] + self.conv.lin_l.bias

    def aggregate_first(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        return self.conv.lin_l(spmm(block.csr, block.mean_weights, x_src)) + self.conv.lin_r(x_dst)


class SAGE(Stack):
    def layer_from(self, in_channels: int, out_channels: int) -> Layer:
        return SAGELayer(in_channels, out_channels)
