"""What a constant answer would score on the examples of a tally, and whether the model does better."""

import math

import numpy as np

from lgcn_dist.tasks.scores import HITS_AT, Scores, Tally, f1_scores


def count_ranked(tally: Tally) -> tuple[int, int]:
    """Returns the numbers of positive and of negative examples, where the tally ranks any."""
    positives, negatives = (sum(map(len, tally.lists.get(name, ()))) for name in ("positives", "negatives"))
    return positives, negatives


def _surprise(counts: np.ndarray, total: int) -> float:
    """Returns the sum of -p log p over the shares of the counts."""
    shares = counts[counts > 0] / total
    return float(-shares @ np.log(shares))


def _of_classes(actual: np.ndarray, examples: int) -> Scores:
    is_answer = np.arange(len(actual)) == actual.argmax()
    f1 = f1_scores(np.stack([actual, examples * is_answer, actual * is_answer]))
    return {"accuracy": actual.max() / examples, **f1, "loss": _surprise(actual, examples)}


def _of_labels(actual: np.ndarray, examples: int) -> Scores:
    """The best set of labels to give every example is some number of the commonest."""
    found = np.sort(actual)[::-1].cumsum()
    return {
        "micro_f1": np.max(2 * found / (actual.sum() + examples * np.arange(1, len(actual) + 1))),
        "macro_f1": np.mean(2 * actual / (actual + examples)),
        "loss": _surprise(actual, examples) + _surprise(examples - actual, examples),
    }


def _of_quantities(tally: Tally) -> Scores:
    (total, squares), (absolute, loss) = (
        tally.sums[name] / tally.examples for name in ("moments", "constant")
    )
    return {"rmse": math.sqrt(max(0, squares - total**2)), "mae": absolute, "r2": 0, "loss": loss}


def _of_links(candidates: int) -> Scores:
    ranks = np.arange(candidates + 1) + 1
    hits = {f"hits@{k}": float(np.mean(ranks <= k)) for k in HITS_AT}
    return {"mrr": float(np.mean(1 / ranks)), **hits, "loss": 2 * math.log(2)}


def constant_scores(tally: Tally, kind: str, candidates: int = 0) -> Scores:
    """Returns the scores of the best constant answer, with ties broken at random.

    `kind` is that of the target, or "link", where each pair is ranked among so many `candidates`.
    """
    if not tally.examples:
        return {}
    if kind == "link":
        scores = _of_links(candidates)
    elif kind == "regression":
        scores = _of_quantities(tally)
    else:
        scores = (_of_classes if kind == "classes" else _of_labels)(tally.sums["counts"][0], tally.examples)
    positives, negatives = count_ranked(tally)
    if positives and negatives:
        scores = {"roc_auc": 0.5, "average_precision": positives / (positives + negatives), **scores}
    return {name: float(value) for name, value in scores.items()}


def lead_in_standard_errors(tally: Tally, constant: Scores, kind: str) -> float:
    """Returns the model's clearest lead over a constant answer, in standard errors of a guessing model."""
    scores, examples = tally.scores(), tally.examples
    squares = [0.0]
    if "roc_auc" in scores:
        positives, negatives = count_ranked(tally)
        variance = (positives + negatives + 1) / (12 * positives * negatives)
        squares.append(max(0, scores["roc_auc"] - 0.5) ** 2 / variance)
    if kind == "regression" and constant["rmse"] and constant["loss"]:
        squares += [examples * scores["r2"], examples * (1 - scores["loss"] / constant["loss"])]
    if kind in ("classes", "multilabel") and 0 < (share := constant["micro_f1"]) < 1:
        squares.append(examples * max(0, scores["micro_f1"] - share) ** 2 / (share * (1 - share)))
        squares.append(2 * examples * (constant["loss"] - scores["loss"]))  # a likelihood-ratio test
    return math.sqrt(max(squares))
