"""What a node or a graph is labelled with: one class, several, or a quantity."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from lgcn_dist.graph.labels import Label
from lgcn_dist.ops.rows import Column, Ragged, offsets_of
from lgcn_dist.tables.predictions import vectors
from lgcn_dist.tables.values import given_back
from lgcn_dist.tasks.scores import THRESHOLDS, Tally, class_scores, error_scores, label_scores, require_finite
from lgcn_dist.tasks.target_card import TargetCard

_LOGARITHMS = {"log": (np.log, torch.exp), "log1p": (np.log1p, torch.expm1)}  # each with its inverse
_LARGEST_EXPONENT = 300.0


class Target(ABC):
    """`stored` are labels as a graph holds them, and `output` is the model's, on the CPU in float32."""

    def __init__(self, card: TargetCard, classes: Sequence[Label], graph_classes: Sequence[Label]) -> None:
        self._card, self.classes, self._known = card, classes, len(classes)
        self._names = given_back(pa.array(classes), card.label_type)
        # The graph's other classes are numbered after the model's, so they are never predicted.
        self._number_of = numbers = {label: number for number, label in enumerate(classes)}
        self._numbers = np.array(
            [numbers.setdefault(label, len(numbers)) for label in graph_classes], np.int64
        )

    def no_output(self) -> Tensor:
        return torch.empty(0, max(1, self._known))

    def corrected(self, output: Tensor) -> Tensor:
        """Without the weighting or scaling that training used. It works on any device, and has a gradient."""
        return output

    def confusion(self, stored: Column, output: Tensor) -> Counter[tuple[int, int]]:
        """By the numbers of the actual class and the predicted one, where each example has one of each."""
        return Counter()

    def tally(self, stored: Column, output: Tensor) -> Tally:
        """Returns the counts from which scores are made. Raises `Diverged` if an output is not finite."""
        require_finite(output.detach())
        return self._tally(stored, output)

    @abstractmethod
    def constant_output(self, counts: Tensor, examples: int) -> Tensor:
        """The best output for a model that knows only how often each class occurs among so many examples."""

    @abstractmethod
    def plotted(self, stored: Column, output: Tensor) -> dict[str, np.ndarray]:
        """One number for each example, as `actual`, and for a quantity `predicted`."""

    @abstractmethod
    def encode(self, stored: Column) -> Tensor: ...

    @abstractmethod
    def loss_sum(self, output: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def _tally(self, stored: Column, output: Tensor) -> Tally: ...

    @abstractmethod
    def columns(self, output: Tensor) -> dict[str, pa.Array]: ...


def _total(losses: Tensor) -> float:
    return float(losses.sum(dtype=torch.float64))


class Classes(Target):
    def encode(self, stored: Column) -> Tensor:
        return torch.from_numpy(self._numbers[stored])

    def loss_sum(self, output: Tensor, targets: Tensor) -> Tensor:
        losses = cross_entropy(output, targets, reduction="none")
        if (rare := self._card.rare) is None:
            return losses.sum()
        # Both classes then weigh the same in all, and an example weighs one on average.
        weight = self._card.rare_weight
        return losses @ torch.where(targets == self._number_of[rare], weight, 1.0) * (1 + 1 / weight) / 2

    def corrected(self, output: Tensor) -> Tensor:
        if self._card.rare is not None:
            output = output.clone()
            output[:, self._number_of[self._card.rare]] -= math.log(self._card.rare_weight)
        return output

    def constant_output(self, counts: Tensor, examples: int) -> Tensor:
        correction = self.corrected(torch.zeros(1, self._known))
        return counts.log() - correction

    def confusion(self, stored: Column, output: Tensor) -> Counter[tuple[int, int]]:
        actual, predicted = self.encode(stored), self.corrected(output).argmax(1)
        return Counter(zip(actual.tolist(), predicted.tolist(), strict=True))

    def plotted(self, stored: Column, output: Tensor) -> dict[str, np.ndarray]:
        return {"actual": self._numbers[stored]}

    def _tally(self, stored: Column, output: Tensor) -> Tally:
        targets, logits = self.encode(stored), self.corrected(output)
        known, actual, predicted = targets < self._known, targets.numpy(), logits.argmax(1).numpy()
        groups = (actual, predicted, actual[actual == predicted])
        sums = {
            "counts": np.stack([np.bincount(group, minlength=len(self._number_of)) for group in groups]),
            "loss": _total(cross_entropy(logits[known], targets[known], reduction="none")),
            "known": int(known.sum()),
        }
        if self._card.positive is None:
            return Tally(class_scores, len(actual), sums)
        positive = self._number_of[self._card.positive]
        chance, is_positive = logits.softmax(1)[:, positive].numpy(), actual == positive
        ranked = {"positives": (chance[is_positive],), "negatives": (chance[~is_positive],)}
        return Tally(class_scores, len(actual), sums, ranked)

    def columns(self, output: Tensor) -> dict[str, pa.Array]:
        logits = self.corrected(output)
        return {
            "prediction": self._names.take(logits.argmax(1).numpy()),
            "probabilities": vectors(logits.softmax(1).numpy()),
        }


def flags_of(stored: Ragged, numbers: np.ndarray, width: int) -> np.ndarray:
    """Returns a row of 0, 1 and NaN for unknown for each list. `numbers` gives each stored label's column."""
    flags, is_gap = np.zeros((len(stored.offsets) - 1, width), np.float32), stored.values < 0
    places = np.where(is_gap, ~stored.values, stored.values)
    flags[stored.row_of_values(), numbers[places]] = np.where(is_gap, np.nan, 1)
    return flags


class MultiLabel(Target):
    """A flag that is unknown is NaN among the targets, and counts in no loss and no score."""

    def _flags(self, stored: Column) -> np.ndarray:
        assert isinstance(stored, Ragged)
        return flags_of(stored, self._numbers, len(self._number_of))

    def encode(self, stored: Column) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(self._flags(stored)[:, : self._known]))

    def _losses(self, output: Tensor, targets: Tensor) -> Tensor:
        is_known = ~targets.isnan()
        return binary_cross_entropy_with_logits(output, targets.nan_to_num(), reduction="none") * is_known

    def loss_sum(self, output: Tensor, targets: Tensor) -> Tensor:
        return self._losses(output, targets).sum()

    def _votes(self, output: Tensor) -> np.ndarray:
        """Returns what meets the threshold: the chances, or 1 for the likeliest label and 0 for the rest."""
        votes = (
            one_hot(output.argmax(1), self._known).float() if self._card.has_one_each else output.sigmoid()
        )
        return votes.numpy()

    def constant_output(self, counts: Tensor, examples: int) -> Tensor:
        return (counts / max(1, examples)).logit(1e-6)

    def plotted(self, stored: Column, output: Tensor) -> dict[str, np.ndarray]:
        return {"actual": np.count_nonzero(self._flags(stored) == 1, axis=1)}

    def _tally(self, stored: Column, output: Tensor) -> Tally:
        actual = self._flags(stored)
        chances = np.pad(self._votes(output), ((0, 0), (0, actual.shape[1] - self._known)))
        chances[np.isnan(actual)] = 0
        (rows, labels), width = (actual == 1).nonzero(), actual.shape[1]
        of_actual = chances[rows, labels]
        by_threshold = np.array(
            [
                [
                    np.bincount(labels, minlength=width),
                    np.count_nonzero(chances > threshold, axis=0),
                    np.bincount(labels[of_actual > threshold], minlength=width),
                ]
                for threshold in THRESHOLDS
            ]
        )
        own = self._card.threshold
        sums = {
            "counts": by_threshold[THRESHOLDS.index(own)],
            "by_threshold": by_threshold,
            "loss": _total(self._losses(output, torch.from_numpy(actual[:, : self._known]))),
        }
        return Tally(partial(label_scores, threshold=own), len(actual), sums)

    def columns(self, output: Tensor) -> dict[str, pa.Array]:
        chances = output.sigmoid().numpy()
        applies = self._votes(output) > self._card.threshold
        offsets = offsets_of(applies.sum(axis=1)).astype(np.int32)
        labels = self._names.take(applies.nonzero()[1])
        return {"prediction": pa.ListArray.from_arrays(offsets, labels), "probabilities": vectors(chances)}


class Regression(Target):
    def encode(self, stored: Column) -> Tensor:
        card, labels = self._card, np.asarray(stored)
        if card.most is not None and card.transform == "plain":
            labels = np.minimum(labels, card.most)
        if card.transform == "asinh":
            labels = np.arcsinh((labels - card.origin) / card.knee)
        elif card.transform in _LOGARITHMS:
            logarithm, _ = _LOGARITHMS[card.transform]
            labels = logarithm(np.where(labels > 0, labels, card.least))
        return torch.from_numpy(((labels - card.shift) / card.scale).astype(np.float32))

    def corrected(self, output: Tensor) -> Tensor:
        card = self._card
        values = output[:, 0].double() * card.scale + card.shift
        if card.transform == "asinh":
            # The inverse grows exponentially, so a small error far out would be a huge one.
            stretched = values.clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).sinh()
            return (stretched * card.knee + card.origin).clamp(card.least, card.most)
        if card.transform not in _LOGARITHMS:
            return values
        _, inverse = _LOGARITHMS[card.transform]
        return inverse(values.clamp(max=_LARGEST_EXPONENT))

    def _losses(self, output: Tensor, targets: Tensor) -> Tensor:
        squares = (output[:, 0] - targets).square()
        if self._card.transform != "asinh":
            return squares
        return 2 * squares / ((1 + squares).sqrt() + 1)  # pseudo-Huber: the square near 0, and linear far out

    def constant_output(self, counts: Tensor, examples: int) -> Tensor:
        return torch.zeros(1)

    def plotted(self, stored: Column, output: Tensor) -> dict[str, np.ndarray]:
        return {"actual": np.asarray(stored), "predicted": self.corrected(output).numpy()}

    def loss_sum(self, output: Tensor, targets: Tensor) -> Tensor:
        return self._losses(output, targets).sum()

    def _tally(self, stored: Column, output: Tensor) -> Tally:
        errors = self.corrected(output).numpy() - stored
        # Without a typical label taken off, the squares of large ones would drown their variation.
        centred = stored - self.corrected(torch.zeros(1, 1)).numpy()
        encoded = self.encode(stored)
        sums = {
            "squared": errors @ errors,
            "absolute": np.abs(errors).sum(),
            "moments": np.array([centred.sum(), centred @ centred]),
            # The absolute error and the loss of a constant answer on the same examples.
            "constant": np.array(
                [np.abs(centred).sum(), _total(self._losses(torch.zeros_like(output), encoded))]
            ),
            "loss": _total(self._losses(output, encoded)),
        }
        return Tally(error_scores, len(errors), sums)

    def columns(self, output: Tensor) -> dict[str, pa.Array]:
        return {"prediction": pa.array(self.corrected(output).numpy())}


TARGETS: dict[str, type[Target]] = {"classes": Classes, "multilabel": MultiLabel, "regression": Regression}
