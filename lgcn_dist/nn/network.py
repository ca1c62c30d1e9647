"""A model as a sequence of stages, which trains on sub-graphs and infers layer by layer."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Dropout, Features
from lgcn_dist.ops.spmm import take_rows
from lgcn_dist.ops.stored_rows import StoredRows


class Layer(nn.Module):
    """A stage that looks one hop away. Any other module in a network works on each row alone."""

    # What inference needs to know. A layer that reads in place touches only the rows of `x_src` that it uses.
    reads_in_place = True
    rows_per_node = 1
    rows_per_edge = 0

    only_gathers = False  # whether `x_src` goes to one of our aggregations and nowhere else

    def project(self, x: Features) -> Tensor:
        """The work on single rows that comes first. Inference does it once a node, not once an edge."""
        assert isinstance(x, Tensor)
        return x

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Features, edge_index: Tensor | Block) -> Tensor:
        """With a block, the destination nodes are the first rows of `x`."""
        block = as_block(edge_index, x)
        projected = self.project(x)
        sides = block.sides(projected) if self.only_gathers else (projected, block.destinations(projected))
        return self.propagate(*sides, block)


class Aggregated(NamedTuple):
    """What a layer has gathered for each destination, before it uses any weight."""

    neighbors: Tensor
    own: Tensor | None = None


class ProjectingLayer(Layer):
    """A layer whose matrix product commutes with its aggregation, so either may come first."""

    out_channels: int

    def aggregate(self, x: Tensor | StoredRows, block: Block) -> Aggregated:
        raise NotImplementedError

    def transform(self, aggregated: Aggregated) -> Tensor:
        raise NotImplementedError

    def widens(self, x: Tensor | StoredRows) -> bool:
        return x.shape[1] <= self.out_channels

    def aggregates_first(self, x: Tensor | StoredRows, block: Block) -> bool:
        """A sampled block has far fewer destinations to multiply than sources."""
        return 2 * block.num_dst < x.shape[0] or self.widens(x)

    def forward(self, x: Features | Aggregated, edge_index: Tensor | Block) -> Tensor:
        if isinstance(x, Aggregated):
            return self.transform(x)
        block = as_block(edge_index, x)
        if isinstance(x, Tensor) and self.aggregates_first(x, block):
            return self.transform(self.aggregate(x, block))
        return super().forward(x, block)


def as_block(edge_index: Tensor | Block, x: Features | Aggregated) -> Block:
    if isinstance(edge_index, Block):
        return edge_index
    if not isinstance(x, Tensor) or x.dim() != 2:
        raise ValueError("x must be a tensor of shape (nodes, channels)")
    return Block.from_edge_index(edge_index, len(x))


class PassOutput(NamedTuple):
    rows: Tensor  # what the next layer aggregates or, from the last pass, the network's output
    embedding: Tensor | None  # the input of the last stage, from the pass that reaches it
    is_projected: bool = True  # or else the next layer multiplies after it has aggregated


class Network(nn.Module):
    def __init__(self, stages: Iterable[nn.Module]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.head: nn.Module = nn.Identity()  # from the nodes' outputs to those of pairs or graphs
        self._layer_places = [place for place, stage in enumerate(self.stages) if isinstance(stage, Layer)]

    @property
    def depth(self) -> int:
        return len(self._layer_places)

    @property
    def opens_with_layer(self) -> bool:
        """Whether nothing but noise comes between the features and the first aggregation."""
        return self._layer_places[:1] == [1] and isinstance(self.stages[0], Dropout)

    def layer(self, hop: int) -> Layer:
        layer = self.stages[self._layer_places[hop]]
        assert isinstance(layer, Layer)
        return layer

    def reset_parameters(self) -> None:
        for module in (*self.stages.modules(), *self.head.modules()):
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()

    def read_ahead(self, x: StoredRows, blocks: Sequence[Block]) -> Tensor | Aggregated:
        """The input for `forward`, with as much of the work done as needs neither weights nor noise."""
        is_direct, first = self.opens_with_layer and self.stages[0].is_idle, self.stages[1]
        if is_direct and isinstance(first, ProjectingLayer) and first.aggregates_first(x, blocks[0]):
            return first.aggregate(x, blocks[0])
        return take_rows(x, x.shape[0])

    def forward(
        self, x: Features | Aggregated, edge_index: Tensor | Sequence[Block], *head_inputs: Tensor
    ) -> Tensor:
        """Takes a whole graph, or one block for each layer."""
        blocks = iter(
            [as_block(edge_index, x)] * self.depth if isinstance(edge_index, Tensor) else edge_index
        )
        for stage in self.stages:
            x = stage(x, next(blocks)) if isinstance(stage, Layer) else stage(x)
        return self.head(x, *head_inputs)

    def first_pass(self, x: Features) -> PassOutput:
        """Layer-wise inference from the features up to the first aggregation."""
        return self._run_rowwise(0, x)

    def later_pass(self, hop: int, x: Tensor | StoredRows, block: Block, is_projected: bool) -> PassOutput:
        """From aggregation number `hop`, counted from 0, up to the next."""
        layer = self.layer(hop)
        if isinstance(layer, ProjectingLayer) and not is_projected:
            out = layer.transform(layer.aggregate(x, block))
        else:
            assert isinstance(x, Tensor)
            out = layer.propagate(x, block.destinations(x), block)
        return self._run_rowwise(self._layer_places[hop] + 1, out)

    def _run_rowwise(self, start: int, x: Features) -> PassOutput:
        embedding = None
        for place in range(start, len(self.stages)):
            stage = self.stages[place]
            if place == len(self.stages) - 1 and place > 1 and isinstance(x, Tensor):
                embedding = x
            if isinstance(stage, ProjectingLayer) and isinstance(x, Tensor) and stage.widens(x):
                return PassOutput(x, embedding, is_projected=False)
            if isinstance(stage, Layer):
                return PassOutput(stage.project(x), embedding)
            x = stage(x)
        assert isinstance(x, Tensor)
        return PassOutput(x, embedding)


def normalisation(channels: int, norm: str) -> nn.Module:
    if norm not in ("none", "layer"):
        raise ValueError(f"norm must be 'none' or 'layer', not {norm!r}")
    return nn.LayerNorm(channels) if norm == "layer" else nn.Identity()
