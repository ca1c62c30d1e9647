"""Features that stay in their shards' memory maps, unscaled, until a kernel reads them.

Most rows of a sub-graph lie at its rim and are read once, so gathering them first would triple the traffic.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lgcn_dist.ops.jit import Int32s, Int64s, kernel


@kernel
def _starts(indices: Int32s, nodes: Int32s, bounds: Int64s, origins: Int64s, width: int) -> np.ndarray:
    starts, low, high, origin = np.empty(len(indices), np.int64), 0, 0, 0
    for entry in range(len(indices)):
        node = nodes[np.uint32(indices[entry])] if len(nodes) else indices[entry]
        if not low <= node < high:  # neighbours are mostly in one shard
            shard = np.searchsorted(bounds, node, "right") - 1
            low, high, origin = bounds[shard], bounds[shard + 1], origins[shard]
        starts[entry] = origin + (node - low) * width
    return starts


@dataclass(frozen=True)
class StoredRows:
    """Stands for the matrix (rows[nodes] - shift) * scale, in which a missing value is 0."""

    shards: Sequence[np.ndarray]  # float32 matrices, whose rows are numbered one after another
    shift: np.ndarray
    scale: np.ndarray
    nodes: np.ndarray | None = None  # None for all

    @property
    def shape(self) -> tuple[int, int]:
        return sum(map(len, self.shards)) if self.nodes is None else len(self.nodes), len(self.scale)

    def starts(self, indices: np.ndarray) -> np.ndarray:
        """Where these rows of the matrix lie, in floats from the start of the first shard."""
        bounds = np.cumsum([0, *map(len, self.shards)])
        origins = np.array([shard.ctypes.data - self.shards[0].ctypes.data for shard in self.shards]) // 4
        nodes = indices[:0] if self.nodes is None else self.nodes
        return _starts(indices, nodes, bounds, origins, len(self.scale))
