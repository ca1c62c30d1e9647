"""A network that repeats one kind of layer."""

from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Dropout, Linear, OutputLinear, ReluDropout
from lgcn_dist.nn.network import Layer, Network, ProjectingLayer, normalisation


def activation(channels: int, norm: str, dropout: float) -> list[nn.Module]:
    return [normalisation(channels, norm), ReluDropout(dropout)]


class Hidden(Layer):
    """A layer of one width and the stages after it, with its input added to the result if `residual`."""

    def __init__(self, layer: Layer, after: list[nn.Module], residual: bool) -> None:
        super().__init__()
        self.layer, self.after, self.residual = layer, nn.Sequential(*after), residual
        self.reads_in_place = self.only_gathers = layer.reads_in_place
        self.rows_per_node, self.rows_per_edge = layer.rows_per_node, layer.rows_per_edge

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        # The residual needs the rows as they came, so nothing is projected ahead.
        if isinstance(self.layer, ProjectingLayer):
            out = self.after(self.layer.transform(self.layer.aggregate(x_src, block)))
        else:
            out = self.after(self.layer.propagate(x_src, x_dst, block))
        return x_dst + out if self.residual else out


class Stack(Network):
    """`num_layers` layers with normalisation, ReLU and dropout between them.

    With `residual`, all layers have one width, and lie between a linear embedding and a linear classifier.
    """

    takes_features = True  # whether the layer can be the first stage, whose input may be sparse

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
        residual: bool = False,
    ) -> None:
        stages: list[nn.Module] = [Dropout(input_dropout, node_dropout)]
        if residual or not self.takes_features:
            stages += [Linear(in_channels, hidden_channels), Dropout(dropout)]
            for _ in range(num_layers):
                stages.append(
                    Hidden(
                        self.layer_from(hidden_channels, hidden_channels),
                        activation(hidden_channels, norm, dropout),
                        residual,
                    )
                )
            stages.append(OutputLinear(hidden_channels, out_channels))
        else:
            for _ in range(num_layers - 1):
                stages += [
                    self.layer_from(in_channels, hidden_channels),
                    *activation(hidden_channels, norm, dropout),
                ]
                in_channels = hidden_channels
            stages.append(self.layer_from(in_channels, out_channels))
        super().__init__(stages)

    def layer_from(self, in_channels: int, out_channels: int) -> Layer:
        raise NotImplementedError
