"""Scores the baselines that stand beside every result, and picks the blend of the network with one."""

import itertools
from typing import NamedTuple

from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.runtime.team import Team
from lgcn_dist.tasks.scores import Scores, Tally, merit
from lgcn_dist.training.model_card import ModelCard

LINEAR = ("own_features", "neighbor_means")
FEWEST_TO_BLEND = 30  # validation examples
_MOST_OUTPUTS, _MOST_WEIGHTS = 512, 1 << 22  # past either, a linear model outgrows the network's memory
# A fit makes a few hundred cheap passes over its sample. As a share of the examples that the steps took,
# that stays a small part of a job. A linear model that is only there to compare with gets less.
_SHARE_FOR_A_BLEND, _SHARE_FOR_A_COMPARISON = 1 / 24, 1 / 128
_FEWEST, _FITTED_WHOLE, _MOST = 1 << 12, 1 << 15, 1 << 17  # examples
_OUTPUTS_OF_A_FIT, _OUTPUTS_OF_A_BLEND = 1 << 23, 1 << 20
_SHARES = (0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1, 1.25)

BaselineScores = dict[str, dict[str, Scores]]  # by name, then by split


class BlendChoice(NamedTuple):
    baseline: str
    network_share: float
    linear_share: float


def open_choices(manifest: Manifest) -> dict[str, None]:
    """Returns the options with which validation chooses what else a model needs beside its weights."""
    return {"threshold": None} if manifest.labels.kind == "multilabel" else {}


def choices_in(val: Scores) -> Scores:
    return {name: value for name, value in val.items() if name == "threshold"}


def _outputs(card: ModelCard) -> int:
    return len(card.classes) or 1


def _names(card: ModelCard) -> list[str]:
    if card.target is None:
        return ["popularity"]
    fits = _outputs(card) <= _MOST_OUTPUTS and _outputs(card) * card.in_channels <= _MOST_WEIGHTS
    return ["constant", *(LINEAR if fits else ())]


def _examples_to_fit(manifest: Manifest, card: ModelCard, trained_on: int) -> int:
    if (examples := manifest.split_size("train")) > _FITTED_WHOLE:
        share = _SHARE_FOR_A_BLEND if card.model.linear_path else _SHARE_FOR_A_COMPARISON
        examples = int(min(_MOST, max(_FEWEST, share * trained_on)))
    return min(examples, _OUTPUTS_OF_A_FIT // _outputs(card))


def _total(tallies: list[Tally]) -> Tally:
    return sum(tallies[1:], tallies[0])


def score_baselines(
    team: Team, manifest: Manifest, card: ModelCard, metric: str, trained_on: int, with_test: bool
) -> BaselineScores:
    """Fits each baseline and scores it. `trained_on` counts the examples of all the run's steps."""
    examples = _examples_to_fit(manifest, card, trained_on)

    def score(name: str, split: str, **options: float | None) -> Scores:
        if not manifest.split_size(split):
            return {}
        scores = _total(team.each("evaluate_baseline", name, split)).scores(**options)
        if name == "popularity":
            del scores["loss"]  # degrees rank the pairs, and are no odds
        return scores

    found: BaselineScores = {}
    for name in _names(card):
        if name in LINEAR:
            fitting = team.workers[0].submit("fit_baseline", name, examples, metric, open_choices(manifest))
            team.each("load_baseline", name, fitting.result())
        val = score(name, "val", **open_choices(manifest))
        found[name] = {"val": val, "test": score(name, "test", **choices_in(val)) if with_test else {}}
    return found


def choose_blend(
    team: Team, manifest: Manifest, card: ModelCard, metric: str, baselines: BaselineScores
) -> BlendChoice | None:
    """Returns the blend with the lowest validation loss, of those whose metric no single part beats.

    None means that the network does best alone.
    """
    if LINEAR[0] not in baselines or manifest.split_size("val") < FEWEST_TO_BLEND:
        return None
    name = max(LINEAR, key=lambda each: merit(baselines[each]["val"], metric))
    shares = list(itertools.product(_SHARES, repeat=2))
    examples = min(_FITTED_WHOLE, _OUTPUTS_OF_A_BLEND // _outputs(card))
    by_worker = team.each("try_blends", name, shares, examples)
    merits = {
        pair: merit(_total(tallies).scores(**open_choices(manifest)), metric)
        for pair, *tallies in zip(shares, *by_worker, strict=True)
    }
    bar = max(merits[alone][0] for alone in ((1, 0), (0, 1), (0, 0)))
    best = max((pair for pair in shares if merits[pair][0] >= bar), key=lambda pair: merits[pair][1])
    return None if best == (1, 0) else BlendChoice(name, *best)
