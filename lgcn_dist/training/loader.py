"""A worker's batches: samplers draw the sub-graphs, and threads here fetch their rows, a few steps ahead."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.handles import Handle
from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Features
from lgcn_dist.ops.csr import Csr
from lgcn_dist.sampling.bfs import Subgraph
from lgcn_dist.sampling.schedule import Position, Schedule
from lgcn_dist.tasks.node import NodeClassification
from lgcn_dist.training.encoder import Encoder

FETCHED_AHEAD = 2


class Batch(NamedTuple):
    x: Features
    blocks: list[Block]
    targets: Tensor


def blocks_of(subgraph: Subgraph, degree: Tensor) -> list[Block]:
    """One for each layer, first layer first. Each computes only the nodes that the next one needs."""
    # What arrives through Ray is read-only, which torch does not support.
    arrays = (np.require(array, requirements="W") for array in (subgraph.indptr, subgraph.indices))
    indptr, indices = (torch.from_numpy(array).to(degree.device) for array in arrays)
    return [
        Block(Csr(indptr[: dst + 1], indices[: subgraph.indptr[dst]]), degree[:src], degree[:dst])
        for src, dst in zip(subgraph.within[:0:-1], subgraph.within[-2::-1], strict=True)
    ]


def make_batch(subgraph: Subgraph, encoder: Encoder, task: NodeClassification) -> Batch:
    x, degree = encoder.read(subgraph.n_id)
    targets = task.targets(subgraph.n_id[: subgraph.within[0]])
    return Batch(x, blocks_of(subgraph, degree), targets.to(degree.device))


class Loader:
    """Features do not pass through the samplers: the worker reads them where it needs them."""

    def __init__(
        self,
        samplers: Sequence[Handle],
        schedule: Schedule,
        start: Position,
        rank: int,
        encoder: Encoder,
        task: NodeClassification,
    ) -> None:
        self._samplers, self._schedule, self._next, self._rank = samplers, schedule, start, rank
        self._make_batch = lambda subgraph: make_batch(subgraph.result(), encoder, task)
        self._fetchers = ThreadPoolExecutor(FETCHED_AHEAD, thread_name_prefix="lgcn-fetch")
        self._subgraphs: deque[Future[Subgraph]] = deque()
        self._batches: deque[Future[Batch]] = deque()
        for _ in samplers:
            self._sample_one()
        for _ in range(FETCHED_AHEAD):
            self._fetch_one()

    def _sample_one(self) -> None:
        sampler = self._samplers[self._next.step % len(self._samplers)]
        self._subgraphs.append(sampler.submit("sample", self._next, self._rank))
        self._next = self._schedule.after(self._next)

    def _fetch_one(self) -> None:
        self._sample_one()
        self._batches.append(self._fetchers.submit(self._make_batch, self._subgraphs.popleft()))

    def __next__(self) -> Batch:
        batch = self._batches.popleft().result()
        self._fetch_one()
        return batch

    def close(self) -> None:
        self._fetchers.shutdown(cancel_futures=True)
        self._batches.clear()
