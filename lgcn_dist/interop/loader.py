"""The sampler as an iterable of PyG batches, for a training loop of the user's own."""

import secrets
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data

from lgcn_dist.config import Config, load_config
from lgcn_dist.config.values import BATCH_SIZE, split_commas
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import View
from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.jobs.defaults import bounds_of, settle_defaults
from lgcn_dist.jobs.graph_uses import GraphUses
from lgcn_dist.jobs.label_checks import check_examples, meaning_check
from lgcn_dist.jobs.prepare import find_graph, prepare_graph, store_of
from lgcn_dist.nn.features import Features
from lgcn_dist.ops.random import derive_key
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.sampling.bfs import bfs
from lgcn_dist.sampling.schedule import Position, Schedule
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.targets import flags_of
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.model_card import ModelCard

# Settings that suit any user's model.
_PLAIN = {"model.scaling": "column", "sampler.batch_size": BATCH_SIZE, "train.consistency": 0}
_AHEAD = 2
_VIEWS: dict[str | None, View] = {"train": "train", "val": "val", "test": "all", None: "all"}


def _config_of(settings: dict[str, Any]) -> Config:
    """Unless a model is named, one stands in that reads edge features and has a layer for each fanout."""
    stand_in: dict[str, Any] = {}
    if "model.name" not in settings:
        fanout = split_commas(settings.get("sampler.fanout"))
        hops = len(fanout) if isinstance(fanout, list | tuple) else 2
        stand_in = {"model.name": "mpnn", "model.num_layers": hops}
    config = load_config(_PLAIN, stand_in, settings, {"model.node_embedding": 0})
    if config.task != "node":
        raise InputError(f"The loader draws sub-graphs around nodes, so it has no task={config.task}.")
    return config


def _dense(x: Features, rows: int, width: int) -> Tensor:
    if isinstance(x, Tensor):
        return x
    dense = torch.zeros(rows, width)
    if x.dense is not None:
        dense[:, : x.dense.shape[1]] = x.dense
    if x.tail is not None:
        dense[:, -x.tail.shape[1] :] = x.tail
    for csr, values in x.sparse:
        dense.index_put_((csr.row_of_entries(), csr.indices.long()), values, accumulate=True)
    return dense


class SubgraphLoader:
    """Each pass over it is an epoch. A batch follows from the seed, the epoch, its place and the rank."""

    def __init__(
        self, settings: dict[str, Any], split: str | None, shuffle: bool | None, rank: int, world_size: int
    ) -> None:
        if split not in _VIEWS:
            raise InputError(f"split must be train, val, test or None, not {split!r}.")
        if not 0 <= rank < world_size:
            raise InputError(f"rank must be at least 0 and under world_size ({world_size}), not {rank}.")
        config = _config_of(settings)
        with ExitStack() as cleanup:
            graph = _open_graph(config, cleanup)
            manifest = graph.manifest
            check_examples(config, manifest)
            config = settle_defaults(config, manifest)
            self._seeds = np.arange(manifest.nodes, dtype=np.int32)
            if split:
                self._seeds = self._seeds[graph.read_array("split", self._seeds) == SPLITS.index(split)]
            card = ModelCard.fit(config, graph.prepared)
            self._encoder = Encoder(graph, card, torch.device("cpu"))
            self._finalizer = weakref.finalize(self, cleanup.pop_all().close)
        self._graph, self._bounds = graph.seeing(_VIEWS[split]), bounds_of(config)
        self._schedule = Schedule(config.seed, len(self._seeds), int(config.sampler.batch_size), world_size)
        self._shuffle, self._rank, self._epoch = split == "train" if shuffle is None else shuffle, rank, 0
        self.num_features, self.classes = card.in_channels, manifest.labels.classes

    def set_epoch(self, epoch: int) -> None:
        """The epoch of the next pass. Without this, passes count up from 0."""
        self._epoch = epoch

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        """The same on every rank."""
        schedule = self._schedule
        return -(-schedule.examples // (schedule.batch_size * schedule.workers))

    def __iter__(self) -> Iterator[Data]:
        if not self._finalizer.alive:
            raise InputError("The loader is closed.")
        epoch, self._epoch = self._epoch, self._epoch + self._shuffle
        return self._batches(Position(epoch * len(self), epoch))

    def _batches(self, position: Position) -> Iterator[Data]:
        with ThreadPoolExecutor(_AHEAD, thread_name_prefix="lgcn-loader") as pool:
            coming: deque[Future[Data]] = deque()
            for _ in range(len(self)):
                coming.append(pool.submit(self._batch, position))
                position = self._schedule.after(position)
                if len(coming) > _AHEAD:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    def _batch(self, position: Position) -> Data:
        graph, schedule = self._graph, self._schedule
        if self._shuffle:
            places = schedule.examples_at(position, self._rank)
        else:
            step = position.consumed + np.arange(schedule.step_size(position))
            places = np.array_split(step, schedule.workers)[self._rank]
        seeds = self._seeds[places]
        key = derive_key(schedule.seed, "sample", position.step, self._rank)
        subgraph = bfs(graph, seeds, self._bounds, key)
        nodes, ids = subgraph.n_id, graph.ids(subgraph.n_id)
        x = self._encoder.read(graph, nodes).x
        assert x is not None
        weight, attr = self._encoder.edges(subgraph.values)
        destinations = Ragged(subgraph.indptr, subgraph.indices).row_of_values()
        return Data(
            x=_dense(x, len(nodes), self.num_features),
            edge_index=torch.from_numpy(np.stack([subgraph.indices, destinations]).astype(np.int64)),
            edge_attr=attr,
            edge_weight=weight,
            y=self._labels(seeds),
            n_id=torch.from_numpy(nodes.astype(np.int64)),
            ids=torch.tensor(ids.to_numpy()) if pa.types.is_integer(ids.type) else ids.to_pylist(),
            batch_size=len(seeds),
        )

    def _labels(self, seeds: np.ndarray) -> Tensor:
        (stored,) = self._graph.read(["label"], seeds)
        if isinstance(stored, Ragged):
            return torch.from_numpy(flags_of(stored, np.arange(len(self.classes)), len(self.classes)))
        return torch.tensor(stored, dtype=torch.float32 if stored.dtype.kind == "f" else torch.int64)


def _open_graph(config: Config, cleanup: ExitStack) -> GraphReader:
    """Prepared if need be, with all its shards on this host."""
    inputs = Inputs(config)
    cleanup.enter_context(GraphUses(config).reading(inputs.fingerprint, for_model_folder=False))
    # Any number of shards will do here, so a graph that exists spares the call to a cluster.
    graph = find_graph(store_of(config), inputs.fingerprint, config.data.partitions)
    if graph is None:
        graph, _ = prepare_graph(inputs, meaning_check(config))
    access = GraphAccess(graph, secrets.token_hex(8), [range(len(graph.manifest.shards))], 0)
    reader = cleanup.enter_context(closing(GraphReader(access)))
    reader.fetch_shards()
    return reader
