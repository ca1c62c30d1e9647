"""Classification scores from counts, which add up exactly over chunks and workers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

Scores = dict[str, float]


@dataclass(frozen=True)
class ClassCounts:
    counts: np.ndarray  # (3, classes): actual, predicted, correct
    loss_sum: float
    loss_rows: int  # a class that the model does not know has no loss

    @classmethod
    def of(cls, actual: np.ndarray, predicted: np.ndarray, losses: np.ndarray, classes: int) -> Self:
        groups = (actual, predicted, actual[actual == predicted])
        counts = np.stack([np.bincount(group, minlength=classes) for group in groups])
        return cls(counts, float(losses.sum(dtype=np.float64)), len(losses))

    def __add__(self, other: Self) -> "ClassCounts":
        return ClassCounts(
            self.counts + other.counts, self.loss_sum + other.loss_sum, self.loss_rows + other.loss_rows
        )

    @property
    def examples(self) -> int:
        return int(self.counts[0].sum())

    def scores(self) -> Scores:
        actual, predicted, correct = self.counts
        seen = actual + predicted > 0
        accuracy = float(correct.sum() / actual.sum())
        return {
            "accuracy": accuracy,
            "macro_f1": float(np.mean(2 * correct[seen] / (actual + predicted)[seen])),
            "micro_f1": accuracy,  # the same when each node has one label
            "loss": self.loss_sum / max(1, self.loss_rows),
        }


def merit(scores: Scores, metric: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties."""
    return -scores["loss"] if metric == "loss" else scores[metric], -scores["loss"]
