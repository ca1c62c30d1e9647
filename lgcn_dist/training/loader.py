"""A worker's batches: samplers draw the sub-graphs, and threads here fetch their rows, a few steps ahead.

Those threads draw the sub-graphs too where there is no sampler, or where a GPU holds the edges. On a GPU each
has its own stream.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.handles import Handle
from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import Features
from lgcn_dist.nn.network import Aggregated, Network
from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.gpu.memory import finish_stream, take_over, upload, use_own_stream
from lgcn_dist.ops.random import derive_key
from lgcn_dist.ops.threads import work_alone
from lgcn_dist.sampling.bfs import Bounds, Subgraph, bfs
from lgcn_dist.sampling.device_bfs import DeviceSubgraph
from lgcn_dist.sampling.schedule import Position, Schedule
from lgcn_dist.tasks.task import NO_ROWS, Seeds, Task
from lgcn_dist.training.encoder import Encoder, NodeInputs

FETCHED_AHEAD = 2
Sample = Callable[[np.ndarray, int], Subgraph | DeviceSubgraph]  # from seeds and a key
_Request = tuple[Seeds, Callable[[], Subgraph | DeviceSubgraph]]


class Batch(NamedTuple):
    nodes: np.ndarray
    x: Features | Aggregated | None
    blocks: list[Block]
    head_inputs: tuple[Tensor, ...]
    targets: Tensor


def blocks_of(
    subgraph: Subgraph | DeviceSubgraph, inputs: NodeInputs, values: Sequence[Tensor | None] = (None, None)
) -> list[Block]:
    """One for each layer, first layer first. Each computes only the nodes that the next one needs."""
    indptr, indices = (upload(part, inputs.degree.device) for part in (subgraph.indptr, subgraph.indices))
    blocks: list[Block] = []
    for src, dst in zip(subgraph.within[:0:-1], subgraph.within[-2::-1], strict=True):
        edges = int(subgraph.indptr[dst])
        degrees = inputs.degree[:src], inputs.degree[:dst], inputs.neighbors[:dst]
        weight, attr = (None if part is None else part[:edges] for part in values)
        csr, whole = Csr(indptr[: dst + 1], indices[:edges]), blocks[0] if blocks else None
        blocks.append(Block(csr, *degrees, weight, attr, whole))
    return blocks


class Batcher:
    """From training examples to seeds, and from their sub-graph to a batch."""

    def __init__(self, graph: GraphReader, encoder: Encoder, task: Task, network: Network) -> None:
        self._graph, self._encoder, self._task, self._network = graph, encoder, task, network
        self.device, self.nodes = encoder.device, graph.manifest.nodes

    def seeds(self, places: np.ndarray, key: int) -> Seeds:
        return self._task.seeds(self._graph.read_array(self._task.examples, places), key)

    def batch(self, seeds: Seeds, subgraph: Subgraph | DeviceSubgraph) -> Batch:
        if hidden := seeds.hidden:
            subgraph = subgraph.without(hidden.src, hidden.dst)
        stored = self._encoder.in_place(self._graph, subgraph.n_id)
        inputs = self._encoder.read(self._graph, subgraph.n_id, hidden.taken if hidden else None, not stored)
        *head_inputs, targets = (upload(part, self.device) for part in (*seeds.head_inputs, seeds.targets))
        values = self._encoder.edges(subgraph.values) if isinstance(subgraph, Subgraph) else subgraph.values
        blocks = blocks_of(subgraph, inputs, values)
        x = self._network.read_ahead(stored, blocks) if stored else inputs.x
        return Batch(subgraph.n_id, x, blocks, tuple(head_inputs), targets)

    def empty(self, depth: int) -> Batch:
        return self.batch(self.seeds(NO_ROWS, 0), bfs(self._graph, NO_ROWS, Bounds([None] * depth)))


class Loader:
    """Features do not pass through the samplers: the worker reads them where it needs them."""

    def __init__(
        self,
        samplers: Sequence[Handle],
        schedule: Schedule,
        start: Position,
        rank: int,
        batcher: Batcher,
        sample_here: Sample | None = None,
    ):
        self._samplers, self._schedule, self._next, self._rank = samplers, schedule, start, rank
        self._batcher, self._sample_here = batcher, sample_here
        self._askers = ThreadPoolExecutor(1, thread_name_prefix="lgcn-seeds")
        self._fetchers = ThreadPoolExecutor(FETCHED_AHEAD, "lgcn-fetch", self._begin_fetching)
        self._requests: deque[Future[_Request]] = deque()
        self._batches: deque[Future[Batch]] = deque()
        for _ in samplers:
            self._request_one()
        for _ in range(FETCHED_AHEAD):
            self._fetch_one()

    def _begin_fetching(self) -> None:
        use_own_stream(self._batcher.device)
        work_alone()

    def _ask(self, position: Position) -> _Request:
        key = derive_key(self._schedule.seed, "sample", position.step, self._rank)
        seeds = self._batcher.seeds(
            self._schedule.examples_at(position, self._rank), derive_key(key, "seeds")
        )
        seeds = seeds._replace(nodes=self._schedule.with_unlabelled(seeds.nodes, self._batcher.nodes, key))
        if self._sample_here:
            return seeds, partial(self._sample_here, seeds.nodes, key)
        sampler = self._samplers[position.step % len(self._samplers)]
        return seeds, sampler.submit("sample", seeds.nodes, key).result

    def _fetch(self, request: Future[_Request]) -> Batch:
        seeds, subgraph = request.result()
        batch = self._batcher.batch(seeds, subgraph())
        finish_stream(self._batcher.device)
        return batch

    def _request_one(self) -> None:
        self._requests.append(self._askers.submit(self._ask, self._next))
        self._next = self._schedule.after(self._next)

    def _fetch_one(self) -> None:
        self._request_one()
        self._batches.append(self._fetchers.submit(self._fetch, self._requests.popleft()))

    def __next__(self) -> Batch:
        batch = self._batches.popleft().result()
        take_over(batch, self._batcher.device)
        self._fetch_one()
        return batch

    def is_idle(self) -> bool:
        return all(batch.done() for batch in self._batches)

    def close(self) -> None:
        self._fetchers.shutdown(cancel_futures=True)
        self._askers.shutdown(cancel_futures=True)
        self._batches.clear()
