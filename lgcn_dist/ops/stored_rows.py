"""Features that stay in their shards' memory maps, unscaled, until a kernel reads them.

Most rows of a sub-graph lie at its rim and are read once, so gathering them first would triple the traffic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lgcn_dist.ops.jit import Int32s, Int64s, kernel


@kernel
def _starts_of(nodes: Int32s, bounds: Int64s, origins: Int64s, width: int) -> np.ndarray:
    starts, shard = np.empty(len(nodes), np.int64), 0
    for index in range(len(nodes)):
        node = nodes[index]
        if not bounds[shard] <= node < bounds[shard + 1]:  # neighbours are mostly in one shard
            shard = np.searchsorted(bounds, node, "right") - 1
        starts[index] = origins[shard] + (node - bounds[shard]) * width
    return starts


@dataclass(frozen=True)
class StoredRows:
    """Stands for the matrix (rows - shift) * scale, in which a missing value is 0."""

    shards: Sequence[np.ndarray]  # float32 matrices, which this keeps mapped
    starts: np.ndarray  # of each row, in floats from the start of the first shard
    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(
        cls, shards: Sequence[np.ndarray], nodes: np.ndarray, shift: np.ndarray, scale: np.ndarray
    ) -> Self:
        """`nodes` count the rows of one shard after another."""
        bounds = np.cumsum([0, *map(len, shards)])
        origins = np.array([shard.ctypes.data - shards[0].ctypes.data for shard in shards]) // 4
        return cls(shards, _starts_of(nodes, bounds, origins, len(scale)), shift, scale)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), len(self.scale)
