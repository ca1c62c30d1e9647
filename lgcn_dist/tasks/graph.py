"""A label for each of many small graphs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lgcn_dist.config import ModelConfig
from lgcn_dist.graph.reader import State
from lgcn_dist.nn.features import Dropout, Linear, OutputLinear
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.tasks.task import Engine, Inferred, LabelledTask, Seeds

_FLOATS_AT_ONCE = 1 << 22


class Readout(nn.Module):
    """Pools each graph's consecutive rows, and applies `classifier`. An empty graph pools to zeros."""

    def __init__(self, readout: str, classifier: nn.Module) -> None:
        super().__init__()
        self.readout, self.classifier = readout, classifier

    def pool(self, x: Tensor, sizes: Tensor) -> Tensor:
        graphs = torch.repeat_interleave(sizes, output_size=len(x))
        pooled = x.new_zeros(len(sizes), x.shape[1])
        if self.readout == "max":
            return pooled.scatter_reduce(0, graphs[:, None].expand_as(x), x, "amax", include_self=False)
        sums = pooled.float().index_add(0, graphs, x.float())
        return sums if self.readout == "sum" else sums / sizes.clamp(min=1)[:, None]

    def join(self, pooled: Tensor, sizes: Tensor) -> Tensor:
        """Returns one graph's pooled row, from the pooled rows of its parts and their sizes."""
        if self.readout == "max":
            return pooled.amax(0, keepdim=True)
        weighted = pooled if self.readout == "sum" else pooled * (sizes / sizes.sum())[:, None]
        return weighted.sum(0, keepdim=True)

    def forward(self, x: Tensor, sizes: Tensor) -> Tensor:
        return self.classifier(self.pool(x, sizes))


def _sizes(members: Ragged) -> Tensor:
    return torch.from_numpy(np.diff(members.offsets))


class GraphTask(LabelledTask):
    labels, splits = "graph.label", "graph.split"
    _head: Readout

    @staticmethod
    def make_head(model: ModelConfig, outputs: int, directed: bool) -> tuple[int, nn.Module]:
        channels = int(model.hidden_channels)
        hidden = Linear(channels, channels), nn.ReLU(), Dropout(float(model.dropout))
        return channels, Readout(model.readout, nn.Sequential(*hidden, OutputLinear(channels, outputs)))

    @staticmethod
    def linear_head() -> nn.Module:
        return Readout("mean", nn.Identity())

    def seeds(self, examples: np.ndarray, key: int) -> Seeds:
        members = self._graph.read_ragged("graph.nodes", examples)
        return Seeds(members.values, self.target.encode(self.labels_of(examples)), (_sizes(members),))

    def keys(self, examples: np.ndarray) -> np.ndarray:
        return self._graph.keys(examples, "graph.id")

    def _ids(self, rows: np.ndarray) -> dict[str, pa.Array]:
        return {"graph_id": self._graph.ids(rows, "graph.id")}

    @torch.no_grad()
    def infer(self, engine: Engine, split: str | None, embeddings: bool) -> Iterator[Inferred]:
        graph, outputs = self._graph, engine.outputs("all", split)
        most_nodes = max(1, _FLOATS_AT_ONCE // outputs.width)
        for window in self._own_examples(engine, split):
            offsets, nodes = graph.read_ragged("graph.nodes", window)
            # A group ends once it has `most_nodes`, and a graph with more than that is a group of its own.
            is_last = (np.diff(offsets // most_nodes) > 0)[:-1] | (np.diff(offsets) > most_nodes)[1:]
            for places in filter(len, np.split(np.arange(len(window)), np.flatnonzero(is_last) + 1)):
                own = offsets[places[0] : places[-1] + 2]
                pooled = self._pooled(outputs, Ragged(own - own[0], nodes[own[0] : own[-1]]), most_nodes)
                embedding = pooled.cpu().numpy() if embeddings else None
                yield Inferred(window[places], self._head.classifier(pooled).cpu(), embedding)

    def _pooled(self, outputs: State, members: Ragged, most_nodes: int) -> Tensor:
        """Returns a row for each graph. One with more than `most_nodes` is read a part at a time."""
        device = next(self._head.parameters(), torch.empty(0)).device

        def pool(nodes: np.ndarray, sizes: Tensor) -> Tensor:
            rows = torch.from_numpy(self._graph.read_array(outputs, nodes))
            return self._head.pool(rows.to(device), sizes.to(device))

        if (sizes := _sizes(members)).max() <= most_nodes:
            return pool(members.values, sizes)
        parts = np.array_split(members.values, -(-len(members.values) // most_nodes))
        sizes = torch.tensor([len(part) for part in parts])
        return self._head.join(torch.cat(list(map(pool, parts, sizes.split(1)))), sizes.to(device))
