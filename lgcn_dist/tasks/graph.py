"""A label for each of many small graphs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lgcn_dist.config import ModelConfig
from lgcn_dist.nn.features import Dropout, Linear, OutputLinear
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.task import Engine, Inferred, LabelledTask, Seeds, chunks

_GRAPHS_AT_ONCE = 1 << 12
_FLOATS_AT_ONCE = 1 << 22


class Readout(nn.Module):
    """Pools each graph's consecutive rows, and applies two linear layers. An empty graph pools to zeros."""

    def __init__(self, channels: int, outputs: int, readout: str, dropout: float) -> None:
        super().__init__()
        self.readout = readout
        self.classifier = nn.Sequential(
            Linear(channels, channels), nn.ReLU(), Dropout(dropout), OutputLinear(channels, outputs)
        )

    def pool(self, x: Tensor, sizes: Tensor) -> Tensor:
        graphs = torch.repeat_interleave(sizes, output_size=len(x))
        pooled = x.new_zeros(len(sizes), x.shape[1])
        if self.readout == "max":
            return pooled.scatter_reduce(0, graphs[:, None].expand_as(x), x, "amax", include_self=False)
        sums = pooled.float().index_add(0, graphs, x.float())
        return sums if self.readout == "sum" else sums / sizes.clamp(min=1)[:, None]

    def forward(self, x: Tensor, sizes: Tensor) -> Tensor:
        return self.classifier(self.pool(x, sizes))


def _sizes(members: Ragged) -> Tensor:
    return torch.from_numpy(np.diff(members.offsets))


class GraphTask(LabelledTask):
    labels = "graph.label"
    _head: Readout

    @staticmethod
    def make_head(model: ModelConfig, outputs: int, directed: bool) -> tuple[int, nn.Module]:
        channels = int(model.hidden_channels)
        return channels, Readout(channels, outputs, model.readout, float(model.dropout))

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
        device = next(self._head.parameters()).device
        for window in chunks(engine.own_rows("graph.split"), _GRAPHS_AT_ONCE):
            window = (
                window[graph.read_array("graph.split", window) == SPLITS.index(split)] if split else window
            )
            filled = graph.read_ragged("graph.nodes", window).offsets[:-1] * outputs.width // _FLOATS_AT_ONCE
            for graphs in filter(len, np.split(window, np.flatnonzero(np.diff(filled)) + 1)):
                members = graph.read_ragged("graph.nodes", graphs)
                rows = torch.from_numpy(graph.read_array(outputs, members.values))
                pooled = self._head.pool(rows.to(device), _sizes(members).to(device))
                yield Inferred(
                    graphs, self._head.classifier(pooled).cpu(), pooled.cpu().numpy() if embeddings else None
                )
