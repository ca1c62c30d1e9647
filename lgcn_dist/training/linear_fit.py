"""Fits a linear model to a sample of training examples, with the penalty that validation picks."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from lgcn_dist.nn.linear_models import LinearModel
from lgcn_dist.tasks.scores import Scores, merit
from lgcn_dist.tasks.task import LabelledTask
from lgcn_dist.training.lbfgs import minimise
from lgcn_dist.training.linear_sample import LinearSample

_ITERATIONS = 30  # for each penalty, from the weights of the one before
# As multiples of an input's squared length, which makes them independent of the features' scale and number.
_PENALTIES = 25 * 0.2 ** np.arange(9)
_UNVALIDATED_PENALTIES = 4
_MOST_DOUBLINGS = 10


class LinearFit:
    """Changes the weights of `model` in place. They must begin as those of the constant answer."""

    def __init__(
        self, task: LabelledTask, model: LinearModel, train: LinearSample, val: LinearSample
    ) -> None:
        self._task, self._train, self._val = task, train, val
        self._parameters = list(model.parameters())
        flags = (torch.full_like(parameter, parameter.dim() > 1) for parameter in self._parameters)
        self._is_penalised = parameters_to_vector(flags)  # all but the bias

    @torch.no_grad()
    def _set(self, point: Tensor) -> None:
        parts = point.split([parameter.numel() for parameter in self._parameters])
        for parameter, part in zip(self._parameters, parts, strict=True):
            parameter.copy_(part.view(parameter.shape))

    def _objective(self, penalty: float, point: Tensor) -> tuple[float, Tensor]:
        self._set(point)
        weights = point * self._is_penalised
        value, gradient = penalty / 2 * float(weights @ weights), penalty * weights
        for batch, _ in self._train.pieces:
            loss = self._task.loss_sum(self._train.output(batch), batch.targets)
            gradient += torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, self._parameters)])
            value += float(loss.detach())
        return value, gradient

    def _sharpened(self, constant: Tensor, point: Tensor, choices: dict[str, None]) -> tuple[Tensor, Scores]:
        """Returns the weights, doubled for as long as that lowers the validation loss, and their scores.

        A strong penalty often finds the best direction, but leaves the model far too unsure of it.
        """
        found: list[tuple[Tensor, Scores]] = []
        for doublings in range(_MOST_DOUBLINGS + 1):
            self._set(weights := constant + 2**doublings * (point - constant))
            scores = self._val.tally().scores(**choices)
            if found and scores["loss"] >= found[-1][1]["loss"]:
                break
            found.append((weights, scores))
        return found[-1]

    def run(self, metric: str, choices: dict[str, None]) -> None:
        """Lowers the penalty for as long as validation's metric or loss gains, and keeps the best weights."""
        constant = best = point = parameters_to_vector(self._parameters).detach()
        scale, merits = self._train.mean_square, list[tuple[float, float]]()
        for penalty in _PENALTIES if self._val.pieces else _PENALTIES[:_UNVALIDATED_PENALTIES]:
            point = minimise(partial(self._objective, scale * float(penalty)), point, _ITERATIONS)
            if not self._val.pieces:
                best = point
                continue
            weights, scores = self._sharpened(constant, point, choices)
            merits.append(merit(scores, metric))
            if merits[-1] == max(merits):
                best = weights
            # Strong penalties give much the same direction, so one step without a gain proves nothing.
            if len(merits) > 2 and np.all(np.max(merits[-2:], axis=0) <= np.max(merits[:-2], axis=0)):
                break
        self._set(best)
