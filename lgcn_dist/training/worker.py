"""One rank of a job. It trains, scores and predicts when the driver says so."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch

from lgcn_dist.config import TrainConfig
from lgcn_dist.errors import InputError
from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.handles import Handle
from lgcn_dist.nn.models import build_model
from lgcn_dist.ops.memory import reusing_freed_memory
from lgcn_dist.ops.random import derive_key
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.sampling.schedule import Position, Schedule
from lgcn_dist.storage import Location
from lgcn_dist.tables.predictions import PredictionFolder, vectors
from lgcn_dist.tasks.node import NodeClassification
from lgcn_dist.tasks.scores import ClassCounts
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.group import process_group
from lgcn_dist.training.inference import Inference
from lgcn_dist.training.loader import Loader, make_batch
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.reports import Seat, StepReport
from lgcn_dist.training.seen import Seen, write_keys
from lgcn_dist.training.trainer import Trainer, seed_torch

_NO_NODES = np.empty(0, np.int32)
_HOT_SHARE_OF_MEMORY = 0.1
_HOT_SHARE_OF_NODES = 0.05


class Worker:
    def __init__(self, seat: Seat, access: GraphAccess, card: ModelCard, seed: int) -> None:
        if seat.device == "cuda" and not torch.cuda.is_available():
            raise InputError(
                "A worker's torch cannot use its GPU. Install a CUDA build, or set cluster.device=cpu."
            )
        self._seat, device = seat, torch.device(seat.device)
        with ExitStack() as cleanup:
            # In the caller's own process, all of this is put back afterwards.
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(seat.threads)
            cleanup.enter_context(torch.random.fork_rng([device] if seat.device == "cuda" else []))
            cleanup.enter_context(torch.enable_grad())
            cleanup.enter_context(reusing_freed_memory())
            self._graph = graph = cleanup.enter_context(closing(GraphReader(access)))
            cleanup.enter_context(process_group(seat, graph.scratch.path))

            seed_torch(derive_key(seed, "weights"), seat.device)
            self._network = build_model(card.model, card.preprocessing.width, len(card.classes)).to(device)
            self._encoder = Encoder(graph, card.preprocessing, device)
            self._task = NodeClassification(graph, card.classes, card.label_type)
            grid_rows = card.model.k + 1 if card.model.name == "lgcn" else 1
            self._inference = Inference(graph, self._network, self._encoder, seat, grid_rows)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def weights(self) -> bytes:
        return safetensors.torch.save(
            {name: value.cpu() for name, value in self._network.state_dict().items()}
        )

    def load_weights(self, content: bytes) -> None:
        self._network.load_state_dict(safetensors.torch.load(content))

    def optimizer_state(self) -> bytes:
        return self._trainer.optimizer_state()

    def start_training(
        self,
        config: TrainConfig,
        schedule: Schedule,
        position: Position,
        optimizer_state: bytes | None,
        samplers_by_rank: Sequence[Sequence[Handle]],
    ) -> None:
        seat, graph = self._seat, self._graph
        hot_rows = _HOT_SHARE_OF_MEMORY * seat.memory / graph.manifest.feature_bytes
        graph.cache_remote_hubs(
            self._encoder.names, int(min(hot_rows, _HOT_SHARE_OF_NODES * graph.manifest.nodes))
        )
        loader = Loader(samplers_by_rank[seat.rank], schedule, position, seat.rank, self._encoder, self._task)
        self._loader = self._cleanup.enter_context(closing(loader))
        empty = make_batch(
            bfs(graph, _NO_NODES, Bounds([None] * self._network.depth)), self._encoder, self._task
        )
        self._trainer = Trainer(self._network, self._task, config, seat, schedule, position, empty)
        if optimizer_state:
            self._trainer.load_optimizer_state(optimizer_state)

    def train(self, steps: int) -> StepReport:
        self._network.train()
        self._trainer.data_wait = 0.0
        rows_before = self._graph.rows_read.copy()
        # Sampling and fetching need cores too, and a step stalls whenever one of its threads loses its own.
        threads = self._seat.threads
        torch.set_num_threads(max(1, threads * 3 // 4))
        losses = torch.stack([self._trainer.step(self._loader) for _ in range(steps)])
        torch.set_num_threads(threads)
        is_finite = all(bool(values.isfinite().all()) for values in (losses, *self._network.parameters()))
        return StepReport(
            losses.tolist(), is_finite, self._trainer.data_wait, self._graph.rows_read - rows_before
        )

    def evaluate(self, split: str, leave_out: Sequence[Location] = ()) -> ClassCounts:
        """`leave_out` are files that `record_training_examples` wrote, for this graph or another."""
        total = self._task.count(_NO_NODES, torch.empty(0, 1))
        seen = Seen(leave_out, self._graph.scratch)
        for nodes, output, _ in self._inference.run(split):
            fresh = ~seen.holds(self._task.keys(nodes)) if leave_out else np.ones(len(nodes), bool)
            total += self._task.count(nodes[fresh], output[fresh])
        return total

    def record_training_examples(self, folder: Location, earlier: Sequence[Location]) -> list[Location]:
        """Writes the keys of this worker's share of the training examples, less those in `earlier`."""
        seat = self._seat
        keys = self._task.training_keys(seat.rank, seat.workers)
        return write_keys(keys, Seen(earlier, self._graph.scratch), folder, seat.rank)

    def predict(self, folder: PredictionFolder, embeddings: bool) -> int:
        return folder.write_parts(self._seat.rank, self._predictions(embeddings))

    def _predictions(self, embeddings: bool) -> Iterator[pa.RecordBatch]:
        for nodes, output, embedding in self._inference.run(embeddings=embeddings):
            columns = {"id": self._graph.ids(nodes), **self._task.prediction_columns(output)}
            yield pa.record_batch(
                columns if embedding is None else columns | {"embedding": vectors(embedding)}
            )
