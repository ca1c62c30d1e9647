"""The training step of one worker."""

import time

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lgcn_dist.config import TrainConfig
from lgcn_dist.nn.features import Features, append_columns
from lgcn_dist.nn.network import Aggregated, Network
from lgcn_dist.ops.random import derive_key
from lgcn_dist.sampling.schedule import Position, Schedule
from lgcn_dist.tasks.task import Task
from lgcn_dist.training.loader import Batch, Loader
from lgcn_dist.training.node_embedding import NodeEmbedding
from lgcn_dist.training.optimizer import Adam
from lgcn_dist.training.reports import Seat
from lgcn_dist.training.weight_average import WeightAverage

_CONSISTENCY_RAMP = 100  # steps, since the first guesses are worthless


def seed_torch(key: int, device: str) -> None:
    torch.default_generator.manual_seed(key)
    if device == "cuda":
        torch.cuda.manual_seed(key)


class Trainer:
    def __init__(
        self,
        network: Network,
        task: Task,
        learned: NodeEmbedding | None,
        config: TrainConfig,
        seat: Seat,
        schedule: Schedule,
        position: Position,
        empty_batch: Batch,
    ) -> None:
        self._network, self._task, self._learned, self._seat = network, task, learned, seat
        self._config = config
        self._schedule, self._position = schedule, position
        self._autocast = torch.autocast(seat.device, torch.bfloat16, enabled=config.precision == "bf16")
        self._optimizer = Adam(network, float(config.lr), float(config.weight_decay))
        self._average = WeightAverage(network, float(config.averaging))
        self._model: nn.Module = network
        if seat.backend:
            self._model = DistributedDataParallel(network, gradient_as_bucket_view=True)
            # DDP reorders its buckets after the first backward pass, which changes how sums round.
            # With that behind it, the first step after a resume is like any other.
            self._backward(empty_batch, 1)
        self.data_wait = 0.0

    def _backward(self, batch: Batch, step_size: int) -> Tensor:
        self._optimizer.zero_grad()
        x = batch.x
        if self._learned:
            assert not isinstance(x, Aggregated)
            x = append_columns(x, self._learned.fetch(batch.nodes))
        weight = float(self._config.consistency) * min(1, (self._position.step + 1) / _CONSISTENCY_RAMP)
        with self._autocast:
            output = self._model(x, batch.blocks, *batch.head_inputs).float()
        examples = len(batch.targets)  # unlabelled seeds come after them
        loss = self._task.loss_sum(output[:examples], batch.targets)
        if weight:
            loss = loss + self._inconsistency(output, x, batch) * (weight * examples / max(1, len(output)))
        share = loss / step_size
        # DDP averages over ranks, whose numbers of seeds may differ or be zero.
        (share * self._seat.workers).backward()
        return share.detach()

    def _inconsistency(self, output: Tensor, x: Features | Aggregated | None, batch: Batch) -> Tensor:
        """The squared distance from a guess: the mean with a pass under other noise, made more confident."""
        predicted = output.softmax(1)
        with torch.no_grad():
            with self._autocast:
                other = self._network(x, batch.blocks)
            both = predicted + other.float().softmax(1)
            guess = (both.log() / self._config.temperature).softmax(1)
        return (predicted - guess).square().sum()

    def steps(self, loader: Loader, count: int, lr_share: float = 1.0) -> Tensor:
        """Takes `count` steps at that share of `train.lr`, and returns the loss of each."""
        self._optimizer.lr = lr_share * float(self._config.lr)
        self._network.train()
        self.data_wait = 0.0
        with self._average.set_aside():
            return torch.stack([self._step(loader) for _ in range(count)])

    def _step(self, loader: Loader) -> Tensor:
        began = time.perf_counter()
        batch = next(loader)
        self.data_wait += time.perf_counter() - began
        key = derive_key(self._schedule.seed, "dropout", self._position.step, self._seat.rank)
        seed_torch(key, self._seat.device)
        loss = self._backward(batch, self._schedule.step_size(self._position))
        self._optimizer.step()
        if self._learned:
            self._learned.step(self._optimizer.lr)
        self._average.update(self._position.step)
        self._position = self._schedule.after(self._position)
        return loss

    @property
    def _state(self) -> dict[str, Tensor]:
        unaveraged = {f"{name}/unaveraged": value for name, value in self._average.others.items()}
        return self._optimizer.state | unaveraged

    def optimizer_state(self) -> bytes:
        return safetensors.torch.save({key: value.cpu() for key, value in self._state.items()})

    def load_optimizer_state(self, content: bytes) -> None:
        state = self._state
        for key, value in safetensors.torch.load(content).items():
            state[key].copy_(value)
