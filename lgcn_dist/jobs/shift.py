"""Refuses input that differs grossly from what a model was trained on. docs/retraining.md has the rules."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lgcn_dist.config import Config
from lgcn_dist.errors import InputError
from lgcn_dist.graph.statistics.drift import Change, is_a_part
from lgcn_dist.graph.statistics.profile import Profile
from lgcn_dist.jobs.constant_answer import constant_scores, count_ranked
from lgcn_dist.progress import log
from lgcn_dist.tasks.scores import Scores, Tally, f1_scores
from lgcn_dist.training.model_card import ModelCard

_MOST_NAMED, _MOST_KEPT = 5, 50
_STANDARD_ERRORS = 3
_MUCH_GROWTH = 1.5


def _figure(value: float, measure: str) -> str:
    if "share" in measure:
        return f"{value:.1%}"
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 1000 else f"{value:.4g}"


def figures(change: Change) -> tuple[str, str]:
    """Returns the figure before and the figure now, for a reader."""
    return _figure(change["before"], change["measure"]), _figure(change["now"], change["measure"])


def describe_change(change: Change) -> str:
    subject = "The graph" if change["column"] is None else f"Column '{change['column']}'"
    before, now = figures(change)
    verb = change["fault"] or "has changed"
    return f"{subject} {verb}: the {change['measure']} was {before}, and is now {now}."


def refuse_breaks(changes: Sequence[Change], config: Config) -> list[Change]:
    """Returns the changes to show. Raises InputError for a gross break, unless `data.allow_shift` is set."""
    breaks = [change for change in changes if change["fault"]]
    if breaks and not config.data.allow_shift:
        found = [*map(describe_change, breaks[:_MOST_NAMED])]
        found += [f"There are {len(breaks) - _MOST_NAMED:,} more such breaks."] * (len(breaks) > _MOST_NAMED)
        tables = ", ".join([*config.data.nodes[:1], *config.data.edges[:1], *config.data.graphs[:1]])
        raise InputError(
            f"The input ({tables}) differs grossly from what the model was trained on. {' '.join(found)} "
            "Repair the export. If the change is real, run once with data.allow_shift=true."
        )
    return [*breaks, *(change for change in changes if not change["fault"])][:_MOST_KEPT]


class _Standing(NamedTuple):
    """A model's score on its own input and on today's, beside a constant answer's."""

    metric: str
    before: float
    now: float
    constant: float
    noise: float  # the standard error of the difference between the first two
    ratio: float = 2  # a fallen model has lost over so many times the lead that it has left


def _noise_of_shares(before: float, now: float, examples: float, growth: float) -> float:
    """`growth` is how many times as many examples there are today."""
    return math.sqrt((growth * before * (1 - before) + now * (1 - now) + 1 / examples) / examples)


def _standings(
    card: ModelCard, then: Profile, now: Profile, before: Scores, today: Tally, growth: float
) -> Iterator[_Standing]:
    """Yields nothing for a model that never did better than a constant."""
    scores, kind = today.scores(), card.kind
    constant = constant_scores(today, kind)
    if "roc_auc" in before and "roc_auc" in scores:
        positives, negatives = count_ranked(today)
        examples = 3 * positives * negatives / (positives + negatives)  # for a share of the same variance
        noise = _noise_of_shares(before["roc_auc"], scores["roc_auc"], examples, growth)
        if before["roc_auc"] - 0.5 > noise:
            yield _Standing("roc_auc", before["roc_auc"], scores["roc_auc"], 0.5, noise)
            # A model may rank a rare class fairly and yet find none of it. Its precision also falls when the
            # class merely grows rarer, so nearly all of that lead must be gone.
            precisions = [each["average_precision"] for each in (before, scores, constant)]
            noise = _noise_of_shares(precisions[0], precisions[1], positives, growth)
            yield _Standing("average_precision", precisions[0], precisions[1], precisions[2], noise, ratio=10)
    elif kind == "regression":
        # Unlike the squared error, the absolute one is not decided by a few wild labels.
        then_variance, variance = (max(0, each["rmse"] ** 2 - each["mae"] ** 2) for each in (before, scores))
        noise = math.sqrt((growth * then_variance + variance) / today.examples)
        if before["r2"] > 0 or (card.target and card.target.transform != "plain" and before["loss"] < 1):
            yield _Standing("mae", before["mae"], scores["mae"], constant["mae"], noise)
    elif kind == "classes" and then.labels:
        # A new class is growth, so only the examples of the model's own classes count.
        actual, _, correct = today.sums["counts"][:, : len(card.classes)]
        usual = 1 - then.labels.varied
        if examples := int(actual.sum()):
            accuracy = float(correct.sum() / examples)
            noise = _noise_of_shares(before["accuracy"], accuracy, examples, growth)
            # A part of the graph may hold one class alone, so the easier of the two standards is taken.
            if before["accuracy"] - usual > noise:
                yield _Standing(
                    "accuracy", before["accuracy"], accuracy, min(usual, actual.max() / examples), noise
                )
    elif kind == "multilabel" and not is_a_part(then, now):
        f1 = float(f1_scores(today.sums["counts"][:, : len(card.classes)])["micro_f1"])
        noise = _noise_of_shares(before["micro_f1"], f1, today.examples, growth)
        if before["micro_f1"] - constant["micro_f1"] > noise:
            yield _Standing("micro_f1", before["micro_f1"], f1, constant["micro_f1"], noise)


def find_fall(
    card: ModelCard, now: Profile, before: Scores, today: Tally, examples_before: int | None = None
) -> Iterator[Change]:
    """Yields a break if the model has lost two thirds of its lead over a constant answer, beyond luck.

    `before` are its validation scores on its own input, and `today` is its tally on the input of `now`.
    """
    then = card.profile
    if not (then and before and today.examples):
        return
    if card.model.node_embedding and now.nodes > _MUCH_GROWTH * then.nodes:
        return  # it has no learned vectors for the new nodes, and that is no fault of the input
    growth = today.examples / examples_before if examples_before else max(1.0, now.nodes / then.nodes)
    for found in _standings(card, then, now, before, today, growth):
        sign = -1 if found.metric == "mae" else 1
        lost, left = sign * (found.before - found.now), sign * (found.now - found.constant)
        if lost > _STANDARD_ERRORS * found.noise and lost > found.ratio * left:
            constant = _figure(constant_scores(today, card.kind)[found.metric], "")
            what = "no longer follows from the features and edges" if then.labels else "has lost its pattern"
            yield Change(
                column=then.labels.name if then.labels else None,
                measure=f"model's {found.metric}",
                before=found.before,
                now=found.now,
                fault=f"{what} (a constant answer scores {constant})",
            )
            return


def log_changes(changes: Sequence[Change]) -> None:
    for change in changes[:_MOST_NAMED]:
        log.info("%s", describe_change(change))
