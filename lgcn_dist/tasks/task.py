"""What a task tells the one training loop, and what it may ask of the one inference engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lgcn_dist.config import ModelConfig
from lgcn_dist.graph.manifest import TRAINING_EXAMPLES, View
from lgcn_dist.graph.reader import GraphReader, State
from lgcn_dist.ops.rows import Column
from lgcn_dist.tables.predictions import Request, vectors
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.scores import Tally, require_finite
from lgcn_dist.tasks.targets import Target

Filter = Callable[[np.ndarray], np.ndarray] | None
"""Takes the keys of examples, and marks those to be scored."""

NO_ROWS = np.empty(0, np.int32)
_EXAMPLES_AT_ONCE = 1 << 12


class Hidden(NamedTuple):
    """Edges that a batch must not see, as places among its seeds."""

    src: np.ndarray
    dst: np.ndarray
    taken: np.ndarray  # for each seed, the number and the weight of the edges that it loses


class Seeds(NamedTuple):
    nodes: np.ndarray  # distinct
    targets: Tensor
    head_inputs: tuple[Tensor, ...] = ()
    hidden: Hidden | None = None


class Inferred(NamedTuple):
    nodes: np.ndarray
    output: Tensor
    embedding: np.ndarray | None


class Engine(Protocol):
    share: tuple[int, int]  # this worker's rank, and the number of workers

    def run(self, view: View, split: str | None = None, embeddings: bool = False) -> Iterator[Inferred]: ...

    def outputs(self, view: View, split: str | None = None) -> State: ...

    def own_rows(self, name: str) -> range:
        """This worker's share of a stored array."""


def chunks(rows: range, size: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + size, rows.stop), dtype=np.int32) for start in rows[::size])


class Task(ABC):
    """An example is a node, a graph or a pair of nodes. Training's are known by their place in its split."""

    examples = TRAINING_EXAMPLES  # the stored array that lists them

    def __init__(self, graph: GraphReader, head: nn.Module, target: Target | None) -> None:
        self._graph, self._head, self._target = graph, head, target

    @staticmethod
    @abstractmethod
    def make_head(model: ModelConfig, outputs: int, directed: bool) -> tuple[int, nn.Module]:
        """The channels that the network must give each node, and the module that takes them."""

    @abstractmethod
    def seeds(self, examples: np.ndarray, key: int) -> Seeds:
        """`examples` are rows of the stored array."""

    @abstractmethod
    def loss_sum(self, output: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def keys(self, examples: np.ndarray) -> np.ndarray:
        """The same for an example in every graph."""

    @abstractmethod
    def tallies(self, engine: Engine, split: str, fresh: Filter) -> Iterator[Tally]:
        """At least one."""

    @abstractmethod
    def predictions(self, engine: Engine, request: Request) -> Iterator[pa.RecordBatch]: ...


class LabelledTask(Task):
    labels: str  # the stored array of the examples' labels
    splits: str  # and that of their splits

    @staticmethod
    @abstractmethod
    def linear_head() -> nn.Module:
        """Returns a module without weights that turns the nodes' outputs into the examples'."""

    @property
    def target(self) -> Target:
        assert self._target is not None
        return self._target

    def loss_sum(self, output: Tensor, targets: Tensor) -> Tensor:
        return self.target.loss_sum(output, targets)

    def constant_output(self) -> Tensor:
        """Returns the best output, of shape (1, outputs), for a model that knows only the training labels."""
        labels, target = self._graph.manifest.labels, self.target
        present, examples = labels.present("train"), labels.examples["train"]
        gaps = dict(zip(labels.classes, labels.gaps.get("train", ()), strict=False))
        # An absent class counts a little, since zero has no logarithm.
        counts = torch.tensor([float(present.get(label, 0.5)) for label in target.classes])
        known = torch.tensor([max(1, examples - gaps.get(label, 0)) for label in target.classes])
        return target.constant_output(counts * (examples / known), examples).reshape(1, -1)

    def labels_of(self, rows: np.ndarray) -> Column:
        return self._graph.read([self.labels], rows)[0]

    @abstractmethod
    def infer(self, engine: Engine, split: str | None, embeddings: bool) -> Iterator[Inferred]: ...

    @abstractmethod
    def _ids(self, rows: np.ndarray) -> dict[str, pa.Array]: ...

    def tallies(self, engine: Engine, split: str, fresh: Filter) -> Iterator[Tally]:
        yield self.target.tally(self.labels_of(NO_ROWS), self.target.no_output())
        for rows, output, _ in self.infer(engine, split, False):
            kept = fresh(self.keys(rows)) if fresh else np.ones(len(rows), bool)
            yield self.target.tally(self.labels_of(rows[kept]), output[kept])

    def _own_examples(self, engine: Engine, split: str | None) -> Iterator[np.ndarray]:
        """Yields this worker's examples of a split, or all of them, a few thousand at a time."""
        for rows in chunks(engine.own_rows(self.splits), _EXAMPLES_AT_ONCE):
            yield rows[self._graph.read_array(self.splits, rows) == SPLITS.index(split)] if split else rows

    def predictions(self, engine: Engine, request: Request) -> Iterator[pa.RecordBatch]:
        for rows, output, embedding in self.infer(engine, None, request.embeddings):
            require_finite(output)
            columns = self._ids(rows) | self.target.columns(output)
            yield pa.record_batch(
                columns if embedding is None else columns | {"embedding": vectors(embedding)}
            )
