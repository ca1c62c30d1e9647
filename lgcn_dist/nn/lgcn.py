"""The learnable graph convolutional network (LGCN) of Gao, Wang and Ji (KDD 2018). It is not LightGCN."""

import torch
from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Dropout, Linear
from lgcn_dist.nn.gcn import GCNLayer
from lgcn_dist.nn.lgcl import LGCLConv
from lgcn_dist.nn.network import Layer, Network, normalisation

_DENSE_STAGES = {"linear": Linear, "gcn": GCNLayer}


class _Concatenated(Layer):
    """An LGCL whose output is appended to its input.

    No ReLU follows. The k largest values share a large offset, which would push whole channels below zero.
    """

    def __init__(self, conv: LGCLConv, norm: nn.Module) -> None:
        super().__init__()
        self.conv, self.norm, self.rows_per_node = conv, norm, conv.rows_per_node

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        return torch.cat([x_dst, self.norm(self.conv.propagate(x_src, x_dst, block))], dim=1)


class LGCN(Network):
    """An embedding, `num_layers` LGCLs that each add `conv_channels` channels, and a classifier.

    Returns logits. `embedding` and `classifier` are "linear", or "gcn" as in the authors' experiments.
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
        input_dropout: float = 0.0,
        norm: str = "none",
        embedding: str = "linear",
        classifier: str = "linear",
    ) -> None:
        if not {embedding, classifier} <= _DENSE_STAGES.keys():
            raise ValueError("embedding and classifier must each be 'linear' or 'gcn'")
        stages = [Dropout(input_dropout), _DENSE_STAGES[embedding](in_channels, hidden_channels)]
        channels, growth = hidden_channels, conv_channels or hidden_channels
        for _ in range(num_layers):
            conv = LGCLConv(channels, growth, k, num_convs=num_convs, dropout=dropout)
            stages.append(_Concatenated(conv, normalisation(growth, norm)))
            channels += growth
        super().__init__([*stages, Dropout(dropout), _DENSE_STAGES[classifier](channels, out_channels)])
