"""A multi-layer perceptron. It never looks at an edge, so it shows what a node's own features can do."""

from torch import nn

from lgcn_dist.nn.features import Dropout, Linear, OutputLinear
from lgcn_dist.nn.network import Network
from lgcn_dist.nn.stack import activation


class MLP(Network):
    """`num_layers` hidden layers with normalisation, ReLU and dropout, and a linear classifier."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 2,
        *,
        dropout: float = 0.5,
        input_dropout: float = 0.0,
        node_dropout: float = 0.0,
        norm: str = "none",
    ) -> None:
        stages: list[nn.Module] = [Dropout(input_dropout, node_dropout)]
        for channels in [in_channels] + [hidden_channels] * (num_layers - 1):
            stages += [Linear(channels, hidden_channels), *activation(hidden_channels, norm, dropout)]
        super().__init__([*stages, OutputLinear(hidden_channels, out_channels)])
