"""One rank of a job. It trains, scores and predicts when the driver says so."""

import operator
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import reduce

import safetensors.torch
import torch

from lgcn_dist.config import TrainConfig
from lgcn_dist.errors import InputError
from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.handles import Handle
from lgcn_dist.nn.linear_models import BLEND_PREFIX, Blend
from lgcn_dist.ops.gpu import memory
from lgcn_dist.ops.memory import reusing_freed_memory
from lgcn_dist.ops.random import derive_key
from lgcn_dist.ops.threads import sharing_cores
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.sampling.device_bfs import DeviceSampler
from lgcn_dist.sampling.schedule import Position, Schedule
from lgcn_dist.storage import Location
from lgcn_dist.tables.pairs import Pairs
from lgcn_dist.tables.predictions import PredictionFolder, Request
from lgcn_dist.tasks.scores import Tally
from lgcn_dist.tasks.task import Engine, chunks
from lgcn_dist.training.baselines import Baselines, BlendedEngine, LinearRunner
from lgcn_dist.training.checkpoints import Weights
from lgcn_dist.training.diagnose import diagnose
from lgcn_dist.training.diagnosis import Diagnosis
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.group import process_group
from lgcn_dist.training.inference import Inference
from lgcn_dist.training.loader import Batcher, Loader, Sample
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.networks import network_of, task_of
from lgcn_dist.training.node_embedding import NodeEmbedding
from lgcn_dist.training.reports import Seat, StepReport
from lgcn_dist.training.seen import Seen, write_keys
from lgcn_dist.training.trainer import Trainer, seed_torch

_KEYS_AT_ONCE = 1 << 22
_HOT_SHARE_OF_MEMORY = 0.1
_HOT_SHARE_OF_NODES = 0.05
# Of a GPU's free memory. Each takes twice its share while it is put together.
_EDGES_SHARE_OF_GPU = 0.25
_ROWS_SHARE_OF_GPU = 0.4

_starting = memory.explaining_shortage(
    "before the first step", "Lower model.hidden_channels, or end other programs that use the card."
)
_stepping = memory.explaining_shortage(
    "in a training step",
    "Lower sampler.batch_size or, for nodes and links, sampler.max_nodes or sampler.fanout.",
)
_inferring = memory.explaining_shortage(
    "in inference", "Lower cluster.memory, which bounds the nodes taken at once, or model.hidden_channels."
)


def _take_device(seat: Seat) -> torch.device:
    """A GPU is named with its number, so that it is the same on every thread."""
    if seat.device != "cuda":
        return torch.device(seat.device)
    if not torch.cuda.is_available():
        raise InputError(
            "A worker's torch cannot use its GPU. Install a CUDA build, or set cluster.device=cpu."
        )
    if seat.gpu is not None:
        torch.cuda.set_device(seat.gpu)
    return torch.device("cuda", torch.cuda.current_device())


class Worker:
    @_starting
    def __init__(
        self, seat: Seat, access: GraphAccess, card: ModelCard, seed: int, sampling: Bounds | None = None
    ) -> None:
        self._seat = seat
        self._device = device = _take_device(seat)
        with ExitStack() as cleanup:
            # In the caller's own process, all of this is put back afterwards.
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(seat.threads)
            cleanup.enter_context(torch.random.fork_rng([device] if seat.device == "cuda" else []))
            cleanup.enter_context(torch.enable_grad())
            cleanup.enter_context(reusing_freed_memory())
            self._graph = graph = cleanup.enter_context(closing(GraphReader(access)))
            cleanup.enter_context(process_group(seat, graph.scratch.path))

            self._training = cleanup.enter_context(ExitStack())  # what lasts for as long as a model
            self.use_model(card, seed, sampling)
            self._cleanup = cleanup.pop_all()

    @_starting
    def use_model(self, card: ModelCard, seed: int, sampling: Bounds | None) -> None:
        """Drops the model that the worker holds, and begins an untrained one."""
        self._training.close()
        graph, seat, device = self._graph, self._seat, self._device
        seed_torch(derive_key(seed, "weights"), seat.device)
        self._card, self._sampling, self._network = card, sampling, network_of(card).to(device)
        self._encoder = Encoder(graph, card, device)
        # The two refer to each other, which would keep the rows on the GPU.
        self._training.callback(setattr, self._encoder, "hot", None)
        self._task = task_of(card, graph, self._network)
        width = int(card.model.node_embedding)
        self._learned = NodeEmbedding(graph, seat, width) if width else None
        self._inference = Inference(graph, self._network, self._encoder, seat, self._learned)
        self._baselines = Baselines(graph, card, seat, device, self._inference)
        self._use_blend(None)

    def _use_blend(self, blend: Blend | None) -> None:
        self._blend = blend
        self._engine: Engine = self._inference
        if blend:
            linear = LinearRunner(self._graph, self._card, self._seat, self._device, blend.linear, "blend")
            self._engine = BlendedEngine(self._graph, self._inference, linear.engine, blend)

    def close(self) -> None:
        self._cleanup.close()

    def weights(self, folder: Location) -> Weights:
        """This worker's part: the network from the first, and from each its vectors, written to `folder`."""
        tensors = self._network.state_dict()
        if self._blend:
            tensors |= self._blend.state_dict(prefix=BLEND_PREFIX)
        state = {name: value.cpu().contiguous() for name, value in tensors.items()}
        network = b"" if self._seat.rank else safetensors.torch.save(state)
        return Weights(network, tuple(self._learned.save(folder) if self._learned else ()))

    def load_weights(self, weights: Weights, with_blend: bool = True) -> None:
        tensors = safetensors.torch.load(weights.network)
        blend = Blend.take_from(tensors)
        self._network.load_state_dict(tensors)
        self._use_blend(blend if with_blend else None)
        if self._learned:
            self._learned.load(weights.vectors)

    def optimizer_state(self) -> bytes:
        return self._trainer.optimizer_state()

    @_starting
    def start_training(
        self,
        config: TrainConfig,
        schedule: Schedule,
        position: Position,
        optimizer_state: bytes | None,
        samplers_by_rank: Sequence[Sequence[Handle]],
    ) -> None:
        seat, graph = self._seat, self._graph.seeing("train")
        samplers = samplers_by_rank[seat.rank]
        sample_here = self._own_sampling(graph, is_helped=bool(samplers))
        self._cache_rows(graph)
        memory.settle(self._device)
        batcher = Batcher(graph, self._encoder, self._task, self._network)
        loader = Loader(samplers, schedule, position, seat.rank, batcher, sample_here)
        self._loader = self._training.enter_context(closing(loader))
        empty = batcher.empty(self._network.depth)
        self._trainer = Trainer(
            self._network, self._task, self._learned, config, seat, schedule, position, empty
        )
        if optimizer_state:
            self._trainer.load_optimizer_state(optimizer_state)
        elif self._learned:
            self._learned.reset_optimizer()  # a warm start brings the sums of the run before

    def _own_sampling(self, graph: GraphReader, is_helped: bool) -> Sample | None:
        free, manifest, bounds = memory.free_bytes(self._device), graph.manifest, self._sampling
        assert bounds is not None
        size = 24 * manifest.nodes + (4 + self._encoder.edge_bytes) * manifest.stored_edges
        if free is not None and size <= _EDGES_SHARE_OF_GPU * free:
            return DeviceSampler(graph, bounds, self._device, self._encoder.edges).sample
        return None if is_helped else lambda seeds, key: bfs(graph, seeds, bounds, key)

    def _cache_rows(self, graph: GraphReader) -> None:
        free = memory.free_bytes(self._device)
        if free is not None and self._encoder.keep_on_device(graph, int(_ROWS_SHARE_OF_GPU * free)).holds_all:
            return
        hot_rows = _HOT_SHARE_OF_MEMORY * self._seat.memory / graph.manifest.feature_bytes
        graph.cache_remote_hubs(
            self._encoder.names, int(min(hot_rows, _HOT_SHARE_OF_NODES * graph.manifest.nodes))
        )

    @_stepping
    def train(self, steps: int, lr_share: float = 1.0) -> StepReport:
        rows_before = self._graph.rows_read.copy()
        threads = self._seat.threads
        with sharing_cores(threads - max(1, threads * 3 // 4), self._loader.is_idle):
            losses = self._trainer.steps(self._loader, steps, lr_share)
            is_finite = all(bool(part.isfinite().all()) for part in (losses, *self._network.parameters()))
        return StepReport(
            losses.tolist(), is_finite, self._trainer.data_wait, self._graph.rows_read - rows_before
        )

    @_inferring
    def evaluate(self, split: str, leave_out: Sequence[Location] = ()) -> Tally:
        """`leave_out` are files that `record_training_examples` wrote, for this graph or another."""
        seen = Seen(leave_out, self._graph.scratch)
        fresh = (lambda keys: ~seen.holds(keys)) if leave_out else None
        return reduce(operator.add, self._task.tallies(self._engine, split, fresh))

    @_inferring
    def fit_baseline(self, name: str, examples: int, metric: str, choices: dict[str, None]) -> bytes:
        self._training.close()  # the batches that were fetched ahead, and the cached rows, make room
        return self._baselines.fit(name, examples, metric, choices)

    def load_baseline(self, name: str, weights: bytes) -> None:
        self._baselines.load(name, weights)

    @_inferring
    def evaluate_baseline(self, name: str, split: str) -> Tally:
        return self._baselines.tally(name, split, self._task)

    @_inferring
    def try_blends(self, name: str, shares: Sequence[tuple[float, float]], examples: int) -> list[Tally]:
        return self._baselines.try_blends(name, shares, examples)

    def blend_with(self, name: str, network_share: float, linear_share: float) -> None:
        self._use_blend(self._baselines.blend(name, network_share, linear_share))

    @_inferring
    def diagnose(self, card: ModelCard, split: str) -> Diagnosis:
        return diagnose(self._task, self._engine, self._graph, card, split)

    def record_training_examples(self, folder: Location, earlier: Sequence[Location]) -> list[Location]:
        """Writes the keys of this worker's share of the training examples, less those in `earlier`."""
        name = self._task.examples
        places = chunks(self._inference.own_rows(name), _KEYS_AT_ONCE)
        keys = (self._task.keys(self._graph.read_array(name, some)) for some in places)
        return write_keys(keys, Seen(earlier, self._graph.scratch), folder, self._seat.rank)

    def count_pairs(self, pairs: Pairs) -> int:
        return sum(found.shape[1] for found in pairs.read(*self._inference.share, self._graph.find))

    @_inferring
    def predict(self, folder: PredictionFolder, request: Request) -> int:
        return folder.write_parts(self._seat.rank, self._task.predictions(self._engine, request))
