"""A seeded graph of any size with communities and power-law degrees, written in bounded memory.

A node's label is that of its community. Its own features are a weak hint of the label, and most of its
neighbours share the label, so a model that looks at neighbours does far better than one that does not.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.ops.random import derive_key, permute
from lgcn_dist.tables.features import MAX_WIDTH
from lgcn_dist.tables.inputs import MAX_EDGES, MAX_NODES
from lgcn_dist.tables.labels import MAX_CLASSES
from lgcn_dist.tables.predictions import vectors
from lgcn_dist.tables.splits import SPLITS

_COMMUNITY_SIZE = 2000
_INSIDE_SHARE = 0.8
_SKEW = 2.0  # node i is drawn with a chance that falls as i^-(1 - 1/skew)
_SIGNAL = 1.2  # the length of a class's mean feature vector; the noise has deviation 1
_SPLIT_SHARES = (0.6, 0.2, 0.2)
_VALUES_PER_BATCH = 1 << 22


@dataclass(frozen=True)
class SyntheticGraph:
    nodes: int = 10_000
    edges: int = 100_000
    features: int = 32
    classes: int = 8
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {
            "nodes": (1, MAX_NODES),
            "edges": (0, MAX_EDGES),
            "features": (1, MAX_WIDTH),
            "classes": (1, min(MAX_CLASSES, self.nodes)),
            "seed": (0, 2**63),
        }
        for name, (least, most) in limits.items():
            if not least <= getattr(self, name) <= most:
                raise InputError(f"{name} must be from {least} to {most:,}, not {getattr(self, name):,}.")

    def _random(self, *purpose: int | str) -> np.random.Generator:
        return np.random.default_rng(derive_key(self.seed, *purpose))

    def _ids(self, nodes: np.ndarray) -> np.ndarray:
        """Shuffled, so that an id tells nothing of the community or the degree."""
        return permute(nodes, self.nodes, derive_key(self.seed, "ids"))

    def node_batches(self) -> Iterator[pa.RecordBatch]:
        means = self._random("means").standard_normal((self.classes, self.features), np.float32)
        means *= _SIGNAL / np.linalg.norm(means, axis=1, keepdims=True)
        rows = max(1, _VALUES_PER_BATCH // self.features)
        for start in range(0, self.nodes, rows):
            random, nodes = self._random("nodes", start), np.arange(start, min(start + rows, self.nodes))
            labels = nodes % self.classes
            features = random.standard_normal((len(nodes), self.features), np.float32) + means[labels]
            splits = pa.array(SPLITS).take(random.choice(len(SPLITS), len(nodes), p=_SPLIT_SHARES))
            yield pa.record_batch(
                {"id": self._ids(nodes), "features": vectors(features), "label": labels, "split": splits}
            )

    def edge_batches(self) -> Iterator[pa.RecordBatch]:
        """A few edges come out as repeats or self-loops, as in real exports."""
        communities = self.classes * max(1, self.nodes // (self.classes * _COMMUNITY_SIZE))
        rows = _VALUES_PER_BATCH // 4
        for start in range(0, max(self.edges, 1), rows):
            random, count = self._random("edges", start), min(rows, self.edges - start)
            src = random.integers(self.nodes, size=count)
            dst = (random.random(count) ** _SKEW * self.nodes).astype(np.int64)
            inside = dst - dst % communities + src % communities  # node i is in community i % communities
            dst = np.where((random.random(count) < _INSIDE_SHARE) & (inside < self.nodes), inside, dst)
            yield pa.record_batch({"src": self._ids(src), "dst": self._ids(dst)})
