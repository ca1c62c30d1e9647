"""A moving average of a network's weights, which is what gets scored and saved."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class WeightAverage:
    """The network holds the average, except while it trains. `others` are whichever it does not hold."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self._decay, self._held = decay, dict(network.named_parameters()) if decay else {}
        self.others = {name: parameter.detach().clone() for name, parameter in self._held.items()}

    @torch.no_grad()
    def _swap(self) -> None:
        for name, parameter in self._held.items():
            held = parameter.clone()
            parameter.copy_(self.others[name])
            self.others[name] = held

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        self._swap()
        yield
        self._swap()

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self._decay:  # early on it follows more closely, so that it forgets the random start
            share = max(1 - self._decay, 9 / (10 + step))
            torch._foreach_lerp_(list(self.others.values()), list(self._held.values()), share)
