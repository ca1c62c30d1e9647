"""Scores from tallies, which add up over chunks and workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lgcn_dist.errors import Diverged

Scores = dict[str, float]
HITS_AT = (1, 10, 20, 50, 100)
THRESHOLDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5)  # for a label to be predicted
_CLEAR_GAIN = 0.01
LOWER_IS_BETTER = ("loss", "rmse", "mae")


@dataclass(frozen=True)
class Tally:
    """`sums` are added, `lists` are joined, and `formula` takes them all by name."""

    formula: Callable[..., Scores]
    examples: int
    sums: Mapping[str, Any]
    lists: Mapping[str, tuple[np.ndarray, ...]] = field(default_factory=dict)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.formula,
            self.examples + other.examples,
            {name: own + other.sums[name] for name, own in self.sums.items()},
            {name: own + other.lists[name] for name, own in self.lists.items()},
        )

    def scores(self, **options: Any) -> Scores:
        lists = {name: np.concatenate(parts) for name, parts in self.lists.items()}
        scores = self.formula(self.examples, **self.sums, **lists, **options) if self.examples else {}
        return {name: float(value) for name, value in scores.items()}


def require_finite(outputs: ArrayLike) -> None:
    """Raises for NaN or infinite outputs, whose largest or whose ranks would still give a plausible score."""
    if not np.isfinite(np.asarray(outputs)).all():
        raise Diverged(
            "The model's outputs are NaN or infinite, so they cannot be scored or used. Look for features or "
            "edge weights of an extreme size. In training, also try a lower train.lr."
        )


def ranking_scores(positives: np.ndarray, negatives: np.ndarray) -> Scores:
    """From the scores that each kind of example got. Neither metric exists where one kind is absent."""
    if not (len(positives) and len(negatives)):
        return {}
    negatives = np.sort(negatives)
    levels, counts = np.unique(positives, return_counts=True)
    below, up_to = (np.searchsorted(negatives, levels, side) for side in ("left", "right"))
    found = counts[::-1].cumsum()[::-1]  # positives at each level or above
    return {
        "roc_auc": float(counts @ ((below + up_to) / 2)) / len(negatives) / len(positives),
        "average_precision": float(counts @ (found / (found + len(negatives) - below))) / len(positives),
    }


def f1_scores(counts: np.ndarray) -> Scores:
    """`counts` has, for each class, how often it was the label, the prediction, and both."""
    actual, predicted, correct = counts
    named = actual + predicted
    return {
        "macro_f1": np.mean(2 * correct[named > 0] / named[named > 0]) if named.any() else 0,
        "micro_f1": 2 * correct.sum() / max(1, named.sum()),
    }


def class_scores(examples: int, counts: np.ndarray, loss: float, known: int, **ranked: np.ndarray) -> Scores:
    """A class that the model does not know has no loss."""
    ranking = ranking_scores(**ranked) if ranked else {}
    return {
        "accuracy": counts[2].sum() / examples,
        **f1_scores(counts),
        **ranking,
        "loss": loss / max(1, known),
    }


def label_scores(
    examples: int, counts: np.ndarray, by_threshold: np.ndarray, loss: float, threshold: float | None
) -> Scores:
    """With no `threshold`, it is one half unless another gives a clearly better micro-F1."""
    found = dict(zip(THRESHOLDS, map(f1_scores, by_threshold), strict=True))
    if threshold is None:
        threshold = max(found, key=lambda each: found[each]["micro_f1"] + _CLEAR_GAIN * (each == 0.5))
    return {**found[threshold], "threshold": threshold, "loss": loss / examples}


def error_scores(
    examples: int, squared: float, absolute: float, moments: np.ndarray, loss: float, **_: Any
) -> Scores:
    """`moments` are the sums of the labels and of their squares, less any one offset."""
    variation = moments[1] - moments[0] ** 2 / examples
    is_constant = variation <= 1e-12 * moments[1]
    return {
        "rmse": np.sqrt(squared / examples),
        "mae": absolute / examples,
        "r2": float(squared == 0) if is_constant else 1 - squared / variation,
        "loss": loss / examples,
    }


def link_scores(examples: int, reciprocal: float, hits: np.ndarray, **ranked: np.ndarray) -> Scores:
    losses = (np.logaddexp(0, logits.astype(float)) for logits in (-ranked["positives"], ranked["negatives"]))
    return {
        **ranking_scores(**ranked),
        "mrr": reciprocal / examples,
        **{f"hits@{k}": count / examples for k, count in zip(HITS_AT, hits, strict=True)},
        "loss": sum(part.mean() for part in losses if len(part)),
    }


def merit(scores: Scores, metric: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties, and stands in for a metric that the split cannot give."""
    metric = metric if metric in scores else "loss"
    return -scores[metric] if metric in LOWER_IS_BETTER else scores[metric], -scores["loss"]
