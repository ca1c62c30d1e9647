"""Which training examples each step takes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lgcn_dist.ops.random import derive_key, permute


class Position(NamedTuple):
    """Counts examples and not batches, so that a run can go on with another number of workers."""

    step: int = 0
    epoch: int = 0
    consumed: int = 0


@dataclass(frozen=True)
class Schedule:
    """Each epoch is one random permutation of the examples, cut into steps and then among the ranks."""

    seed: int
    examples: int
    batch_size: int
    workers: int
    unlabelled: int = 0  # further seeds of each rank, drawn from all nodes

    def step_size(self, position: Position) -> int:
        """Examples on all ranks together. An epoch's steps are of equal size, so that none is tiny."""
        left = self.examples - position.consumed
        steps_left = -(-left // (self.batch_size * self.workers))
        return -(-left // steps_left)

    def after(self, position: Position) -> Position:
        epochs, consumed = divmod(position.consumed + self.step_size(position), self.examples)
        return Position(position.step + 1, position.epoch + epochs, consumed)

    def examples_at(self, position: Position, rank: int) -> np.ndarray:
        slots = np.arange(position.consumed, position.consumed + self.step_size(position))
        drawn = permute(slots, self.examples, derive_key(self.seed, "epoch", position.epoch))
        # Examples are numbered shard by shard, so sorting gives each rank those of the shards beside it.
        return np.array_split(np.sort(drawn), self.workers)[rank].astype(np.int32)

    def with_unlabelled(self, seeds: np.ndarray, nodes: int, key: int) -> np.ndarray:
        if not self.unlabelled:
            return seeds
        drawn = permute(np.arange(min(self.unlabelled, nodes)), nodes, derive_key(key, "unlabelled"))
        return np.concatenate([seeds, np.setdiff1d(drawn, seeds).astype(np.int32)])
