"""A label for each node."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from torch import nn

from lgcn_dist.config import ModelConfig
from lgcn_dist.tasks.task import Engine, Inferred, LabelledTask, Seeds


class NodeTask(LabelledTask):
    labels, splits = "label", "split"

    @staticmethod
    def linear_head() -> nn.Module:
        return nn.Identity()

    @staticmethod
    def make_head(model: ModelConfig, outputs: int, directed: bool) -> tuple[int, nn.Module]:
        return outputs, nn.Identity()

    def seeds(self, examples: np.ndarray, key: int) -> Seeds:
        return Seeds(examples, self.target.encode(self.labels_of(examples)))

    def keys(self, examples: np.ndarray) -> np.ndarray:
        return self._graph.keys(examples)

    def _ids(self, rows: np.ndarray) -> dict[str, pa.Array]:
        return {"id": self._graph.ids(rows)}

    def infer(self, engine: Engine, split: str | None, embeddings: bool) -> Iterator[Inferred]:
        # In inductive training, test nodes have no part in choosing the model either.
        return engine.run("val" if split == "val" else "all", split, embeddings)
