"""Cards on what a model gets right and wrong in one split."""

from collections.abc import Iterator, Sequence

import numpy as np

from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.jobs.constant_answer import constant_scores
from lgcn_dist.jobs.page.charts import BLUE, COLOURS, GREY, chart_of, new_axes
from lgcn_dist.jobs.page.layout import Bars, Card, Matrix, Table
from lgcn_dist.tasks.scores import HITS_AT, Scores
from lgcn_dist.training.diagnosis import Diagnosis, Sample
from lgcn_dist.training.model_card import ModelCard

_NARROW_MATRIX, _LARGEST_MATRIX = 7, 20
_MOST_ROWS = 1000
_THRESHOLDS = 200
BASELINES = {
    "classes": "always predicts the commonest class of the training split.",
    "multilabel": "always predicts the labels whose share of the training split is over the threshold.",
    "regression": "always predicts the mean training label, after any transform.",
    "link": "scores pairs at random, and its figures are expected values.",
}


def _ranked(found: Diagnosis) -> tuple[np.ndarray, np.ndarray]:
    lists = found.model.lists
    return np.sort(np.concatenate(lists["positives"])), np.sort(np.concatenate(lists["negatives"]))


def baseline_scores(found: Diagnosis) -> Scores:
    return (
        found.baseline.scores() if found.baseline else constant_scores(found.model, "link", found.candidates)
    )


def _commonest(found: Diagnosis) -> list[int]:
    actual, predicted, _ = found.model.sums["counts"]
    order = np.argsort(-actual, kind="stable")
    return order[(actual + predicted)[order] > 0].tolist()


def _by_class(found: Diagnosis, names: Sequence[str], noun: str) -> Card:
    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    numbers, counts, rows = _commonest(found), found.model.sums["counts"].T.tolist(), []
    for number in numbers[:_MOST_ROWS]:
        actual, predicted, both = counts[number]
        scores = share(both, predicted), share(both, actual), share(2 * both, actual + predicted)
        rows.append((names[number], actual, *scores))
    note = f"The {_MOST_ROWS:,} commonest of {len(numbers):,}." if len(numbers) > _MOST_ROWS else ""
    return Card(f"Scores by {noun}", Table((noun.title(), "Count", "Precision", "Recall", "F1"), rows), note)


def _confusions(found: Diagnosis, names: Sequence[str]) -> Iterator[Card]:
    numbers, note = _commonest(found), "Rows are the actual classes, and columns the predicted ones."
    places = {number: place for place, number in enumerate(sorted(numbers[:_LARGEST_MATRIX]))}
    shown = [names[number] for number in places]
    if others := len(numbers) - len(places):
        shown.append(f"{others:,} others")
        note += " The last of each adds up the rarer classes, whether predicted rightly or not."
        errors = sorted((-count, a, b) for (a, b), count in found.confusion.items() if a != b)
        rows = [(names[a], names[b], -count) for count, a, b in errors[:_LARGEST_MATRIX]]
        yield Card("Commonest errors", Table(("Actual", "Predicted", "Count"), rows, (0, 1)))
    counts = np.zeros((len(shown), len(shown)), int)
    for (actual, predicted), count in found.confusion.items():
        counts[places.get(actual, -1), places.get(predicted, -1)] += count
    yield Card("Confusion matrix", Matrix(shown, counts.tolist()), note, wide=len(shown) > _NARROW_MATRIX)


def _ranking_curves(found: Diagnosis, note: str) -> Iterator[Card]:
    positives, negatives = _ranked(found)
    if not (len(positives) and len(negatives)):
        return
    levels = np.linspace(0, 1, _THRESHOLDS)
    picked = [np.quantile(scores, levels, method="lower") for scores in (positives, negatives)]
    thresholds = np.unique(np.concatenate(picked))[::-1]
    true, false = (len(scores) - np.searchsorted(scores, thresholds) for scores in (positives, negatives))
    recall, prevalence = np.append(0, true / len(positives)), true[-1] / (true[-1] + false[-1])
    precision = true / (true + false)

    roc, pr = new_axes("false positive rate", "true positive rate"), new_axes("recall", "precision")
    roc.plot(np.append(0, false / len(negatives)), recall, color=BLUE, linewidth=1.8)
    pr.step(recall, np.append(precision[0], precision), color=BLUE, linewidth=1.8)
    for title, axes, chance in (("ROC curve", roc, [0, 1]), ("Precision and recall", pr, [prevalence] * 2)):
        axes.plot([0, 1], chance, color=GREY, linestyle="--", linewidth=1)
        axes.set_ylim(-0.03, 1.03)
        yield Card(title, chart_of(axes, [("model", BLUE), ("chance", GREY)]), note)


def _ranks(found: Diagnosis) -> Card:
    scores = found.model.scores()
    rows = [(f"Among the first {k}", scores[f"hits@{k}"], f"{scores[f'hits@{k}']:.1%}") for k in HITS_AT]
    note = f"Each edge is ranked among up to {found.candidates:,} other destinations for its source."
    return Card("Ranks of the true edges", Bars(rows), note)


def _errors(sample: Sample, is_log: bool) -> Iterator[Card]:
    actual, predicted = sample["actual"], sample["predicted"]
    note = f"A uniform sample of {len(actual):,}."
    axes = new_axes("actual", "predicted")
    if is_log and min(actual.min(), predicted.min()) > 0:
        axes.loglog()
    axes.scatter(actual, predicted, s=9, color=BLUE, alpha=0.5, linewidths=0, rasterized=True)
    axes.plot(*[[actual.min(), actual.max()]] * 2, color=GREY, linestyle="--", linewidth=1)
    yield Card("Predicted against actual", chart_of(axes), note)
    axes = new_axes("predicted less actual", "examples")
    axes.hist(predicted - actual, bins=30, color=BLUE, rwidth=0.9)
    yield Card("Errors", chart_of(axes), note)


def _embedding(found: Diagnosis, names: Sequence[str], kind: str) -> Card:
    vectors, actual = found.sample["embedding"].astype(float), found.sample["actual"]
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    x, y = np.pad(left * sizes, ((0, 0), (0, 1))).T[:2]
    axes, legend = new_axes("", ""), list[tuple[object, str]]()
    axes.set(xticks=[], yticks=[])
    if kind == "classes":
        colours = dict(zip(_commonest(found), COLOURS, strict=False))
        legend += [(names[number], colour) for number, colour in colours.items() if number in actual]
        legend += [("others", GREY)] * (not colours.keys() >= set(actual))
        # Rarer classes are drawn last, where they can be seen, and the uncoloured ones first.
        order = np.argsort([list(colours).index(n) if n in colours else -1 for n in actual], kind="stable")
        shades = [colours.get(number, GREY) for number in actual[order]]
        axes.scatter(x[order], y[order], s=10, c=shades, alpha=0.75, linewidths=0, rasterized=True)
    else:
        least, most = np.quantile(actual, [0.02, 0.98])
        points = axes.scatter(x, y, s=10, c=actual, vmin=least, vmax=most, linewidths=0, rasterized=True)
        scale = axes.figure.colorbar(points, aspect=30)
        scale.set_label({"regression": "label", "multilabel": "labels", "link": "degree"}[kind], size=9)
        scale.ax.tick_params(labelsize=8, length=0)
    note = f"The first two principal components of a uniform sample of {len(x):,}."
    return Card("Embeddings", chart_of(axes, legend), note)


def quality_cards(found: Diagnosis, card: ModelCard, manifest: Manifest) -> list[Card]:
    kind = card.kind
    # As a target numbers them: the model's classes, then the graph's others.
    names = list(map(str, dict.fromkeys([*card.classes, *manifest.labels.classes])))
    cards = [_embedding(found, names, kind)]
    if card.target is None:
        cards += [_ranks(found), *_ranking_curves(found, "Each edge is set against one random non-edge.")]
    elif kind == "regression":
        cards += _errors(found.sample, card.target.transform != "plain")
    elif kind == "multilabel":
        cards.append(_by_class(found, names, "label"))
    else:
        cards += [*_confusions(found, names), _by_class(found, names, "class")]
        if card.target.positive is not None:
            cards += _ranking_curves(found, f"The positive class is {card.target.positive}.")
    return sorted(cards, key=lambda each: each.wide)
