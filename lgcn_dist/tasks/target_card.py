"""What a model knows of its target beside the classes, and the metrics that each target has."""

from typing import Self

from pydantic import BaseModel

from lgcn_dist.config.values import TargetKind
from lgcn_dist.graph.labels import Label, LabelInfo
from lgcn_dist.tasks.heavy_tails import fit_heavy_tails
from lgcn_dist.tasks.scores import HITS_AT

_RARE = 0.05  # as a share of the training split
_CLASS_METRICS = ["accuracy", "macro_f1", "micro_f1"]


class TargetCard(BaseModel):
    kind: TargetKind
    label_type: str
    # With two classes:
    positive: Label | None = None
    rare: Label | None = None
    rare_weight: float = 1.0  # in the loss. Probabilities are corrected for it
    threshold: float = 0.5  # with several labels, the chance above which one is predicted
    has_one_each: bool = False  # with several labels, only the likeliest is predicted
    # The model's output is (transform(label) - shift) / scale.
    transform: str = "plain"
    shift: float = 0.0
    scale: float = 1.0
    least: float = 0.0  # a label below this is outside the transform's reach
    most: float | None = None  # with "asinh" the greatest prediction, and with "plain" where labels are cut
    # "asinh" is asinh((label - origin) / knee): linear near the origin, and a logarithm far from it.
    origin: float = 0.0
    knee: float = 1.0

    @classmethod
    def fit(cls, labels: LabelInfo, transform: str | None) -> Self:
        card, counts = cls(kind=labels.kind, label_type=str(labels.type)), labels.present("train")
        card.has_one_each = labels.has_one_each
        if labels.kind == "regression":
            card.transform = "plain" if transform != "log" else "log" if "log" in labels.spreads else "log1p"
            spread = labels.spreads[card.transform]
            card.shift, card.scale, card.least = spread.mean, spread.deviation or 1.0, labels.least or 0.0
            if transform is None:
                card = card.model_copy(update=fit_heavy_tails(labels.histogram))
        elif labels.kind == "classes" and len(counts) == 2:
            commoner, rarer = sorted(counts, key=lambda label: -counts[label])
            card.positive = max(counts) if max(counts) == 1 else rarer  # 1 and true are, by convention
            if counts[rarer] < _RARE * sum(counts.values()):
                card.rare, card.rare_weight = rarer, counts[commoner] / counts[rarer]
        return card


def metrics_of(target: TargetCard | None) -> list[str]:
    """The first is the default for choosing a model."""
    if target is None:
        return ["roc_auc", "average_precision", "mrr", *(f"hits@{k}" for k in HITS_AT), "loss"]
    if target.kind == "regression":
        if target.transform in ("log", "log1p"):
            return ["loss", "rmse", "mae", "r2"]
        # A few huge labels would decide the squared errors.
        return ["mae", "rmse", "r2", "loss"] if target.transform == "asinh" else ["rmse", "mae", "r2", "loss"]
    if target.kind == "multilabel":
        return ["micro_f1", "macro_f1", "loss"]
    ranking = ["roc_auc", "average_precision"] if target.positive is not None else []
    return [*(ranking[::-1] if target.rare == target.positive else ranking), *_CLASS_METRICS, "loss"]
