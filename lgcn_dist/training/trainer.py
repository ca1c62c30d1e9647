"""The training step of one worker."""

import time

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lgcn_dist.config import TrainConfig
from lgcn_dist.nn.features import append_columns
from lgcn_dist.nn.network import Network
from lgcn_dist.ops.random import derive_key
from lgcn_dist.sampling.schedule import Position, Schedule
from lgcn_dist.tasks.task import Task
from lgcn_dist.training.loader import Batch, Loader
from lgcn_dist.training.node_embedding import NodeEmbedding
from lgcn_dist.training.reports import Seat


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
        self._lr = config.lr
        self._schedule, self._position = schedule, position
        self._autocast = torch.autocast(seat.device, torch.bfloat16, enabled=config.precision == "bf16")
        self._optimizer = torch.optim.Adam(
            network.parameters(), config.lr, weight_decay=config.weight_decay, fused=True
        )
        self._model: nn.Module = network
        if seat.backend:
            self._model = DistributedDataParallel(network, gradient_as_bucket_view=True)
            # DDP reorders its buckets after the first backward pass, which changes how sums round.
            # With that behind it, the first step after a resume is like any other.
            self._backward(empty_batch, 1)
        self.data_wait = 0.0

    def _backward(self, batch: Batch, step_size: int) -> Tensor:
        self._optimizer.zero_grad()
        x = append_columns(batch.x, self._learned.fetch(batch.nodes)) if self._learned else batch.x
        with self._autocast:
            output = self._model(x, batch.blocks, *batch.head_inputs)
        share = self._task.loss_sum(output.float(), batch.targets) / step_size
        # DDP averages over ranks, whose numbers of seeds may differ or be zero.
        (share * self._seat.workers).backward()
        return share.detach()

    def step(self, loader: Loader) -> Tensor:
        began = time.perf_counter()
        batch = next(loader)
        self.data_wait += time.perf_counter() - began
        key = derive_key(self._schedule.seed, "dropout", self._position.step, self._seat.rank)
        seed_torch(key, self._seat.device)
        loss = self._backward(batch, self._schedule.step_size(self._position))
        self._optimizer.step()
        if self._learned:
            self._learned.step(self._lr)
        self._position = self._schedule.after(self._position)
        return loss

    def optimizer_state(self) -> bytes:
        return safetensors.torch.save(
            {
                f"{name}/{slot}": value.cpu()
                for name, parameter in self._network.named_parameters()
                for slot, value in self._optimizer.state[parameter].items()
            }
        )

    def load_optimizer_state(self, content: bytes) -> None:
        places = {name: place for place, (name, _) in enumerate(self._network.named_parameters())}
        state = self._optimizer.state_dict()
        for key, value in safetensors.torch.load(content).items():
            name, slot = key.split("/")
            state["state"].setdefault(places[name], {})[slot] = value.clone()
        self._optimizer.load_state_dict(state)
