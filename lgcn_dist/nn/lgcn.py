"""The learnable graph convolutional network (LGCN) of Gao, Wang and Ji (KDD 2018). It is not LightGCN."""

import torch
from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Dropout, Linear, OutputLinear
from lgcn_dist.nn.gcn import GCNLayer, Smoothing
from lgcn_dist.nn.lgcl import LGCLConv
from lgcn_dist.nn.network import Layer, Network
from lgcn_dist.nn.smoothing import MeanOfHops
from lgcn_dist.nn.stack import Hidden, activation

_DENSE_STAGES = {"linear": Linear, "gcn": GCNLayer}


class _Concatenated(Layer):
    """An LGCL whose output is appended to its input.

    A ReLU follows only a norm: the k largest share an offset, which would push whole channels below zero.
    """

    only_gathers = True

    def __init__(self, conv: LGCLConv, after: nn.Module) -> None:
        super().__init__()
        self.conv, self.after, self.rows_per_node = conv, after, conv.rows_per_node

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        return torch.cat([x_dst, self.after(self.conv.propagate(x_src, x_dst, block))], dim=1)


class LGCN(Network):
    """An embedding, `num_layers` LGCLs that each add `conv_channels` channels, and a classifier.

    Returns logits. `embedding` and `classifier` are "linear", or "gcn" as in the authors' experiments.
    A GCN embedding reaches `hops` hops: one layer and then smoothing or, with `residual`, that many layers.
    The embedding may also be "smoothed": a linear layer, and the mean of its output over 0 to `hops` hops.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 2,
        k: int = 8,
        *,
        conv_channels: int | None = None,
        num_convs: int = 2,
        dropout: float = 0.5,
        grid_dropout: float | None = None,
        input_dropout: float = 0.0,
        node_dropout: float = 0.0,
        norm: str = "none",
        embedding: str = "linear",
        hops: int = 1,
        residual: bool = False,
        classifier: str = "linear",
    ) -> None:
        if embedding not in (*_DENSE_STAGES, "smoothed") or classifier not in _DENSE_STAGES:
            raise ValueError(
                "embedding must be 'linear', 'gcn' or 'smoothed', and classifier 'linear' or 'gcn'"
            )
        stages: list[nn.Module] = [Dropout(input_dropout, node_dropout)]
        if embedding == "linear":
            stages.append(Linear(in_channels, hidden_channels))
        elif embedding == "smoothed":
            stages += [Linear(in_channels, hidden_channels, bias=False), Dropout(dropout)]
            stages += [MeanOfHops(hidden_channels, hop + 1, hops) for hop in range(hops)]
        elif residual:
            stages += [Linear(in_channels, hidden_channels), Dropout(dropout)]
            for _ in range(hops):
                after = activation(hidden_channels, norm, dropout)
                stages.append(Hidden(GCNLayer(hidden_channels, hidden_channels), after, residual))
        else:
            stages += [GCNLayer(in_channels, hidden_channels), *(Smoothing() for _ in range(hops - 1))]
        grid_dropout = dropout if grid_dropout is None else grid_dropout
        channels, growth = hidden_channels, conv_channels or hidden_channels
        for _ in range(num_layers):
            conv = LGCLConv(channels, growth, k, num_convs=num_convs, dropout=grid_dropout)
            after = [] if norm == "none" else activation(growth, norm, dropout * residual)
            stages.append(_Concatenated(conv, nn.Sequential(*after)))
            channels += growth
        is_residual = residual and embedding == "gcn"
        last = OutputLinear if is_residual and classifier == "linear" else _DENSE_STAGES[classifier]
        # Each residual layer has already dropped part of what it added.
        super().__init__(
            [
                *stages,
                Dropout(0 if is_residual else dropout),
                last(channels, out_channels),
            ]
        )
