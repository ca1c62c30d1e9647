"""GraphSAGE, from Hamilton, Ying and Leskovec, "Inductive Representation Learning on Large Graphs" (2017)."""

import torch
from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Features, product
from lgcn_dist.nn.network import Aggregated, Layer, ProjectingLayer
from lgcn_dist.nn.stack import Stack
from lgcn_dist.ops.matmul import affine_sum
from lgcn_dist.ops.spmm import spmm
from lgcn_dist.ops.stored_rows import StoredRows

_MOST_HALVED_ROWS = 2**30  # twice a row's number must fit in an int32


class SAGELayer(ProjectingLayer):
    """W₁ mean(xⱼ) + W₂ xᵢ + b, with a weighted mean where edges have weights.

    The weights have the names of PyG's `SAGEConv`, which takes seconds to import.
    """

    only_gathers = True

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.lin_l = nn.Linear(in_channels, out_channels)
        self.lin_r = nn.Linear(in_channels, out_channels, bias=False)

    def project(self, x: Features) -> Tensor:
        """Both products side by side."""
        return product(x, torch.cat([self.lin_l.weight.T, self.lin_r.weight.T], 1))

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        # Seen as rows of half the width, the first half of each source is read where it lies.
        indices = block.csr.indices
        halves = block.csr._replace(indices=2 * indices) if len(x_src) <= _MOST_HALVED_ROWS else block.csr
        rows = x_src.reshape(-1, self.out_channels) if halves is not block.csr else x_src
        mean = spmm(halves, block.mean_weights, rows)[:, : self.out_channels]
        return mean + x_dst[:, self.out_channels :] + self.lin_l.bias

    def aggregate(self, x: Tensor | StoredRows, block: Block) -> Aggregated:
        x_src, x_dst = block.sides(x)
        return Aggregated(spmm(block.csr, block.mean_weights, x_src), x_dst)

    def transform(self, aggregated: Aggregated) -> Tensor:
        assert aggregated.own is not None
        terms = (aggregated.neighbors, self.lin_l.weight.T), (aggregated.own, self.lin_r.weight.T)
        return affine_sum(terms, self.lin_l.bias)


class SAGE(Stack):
    def layer_from(self, in_channels: int, out_channels: int) -> Layer:
        return SAGELayer(in_channels, out_channels)
