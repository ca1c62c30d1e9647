"""Whether a candidate replaces the current model."""

import math
from typing import NamedTuple

from lgcn_dist.jobs.retraining.model_folder import StoredVersion
from lgcn_dist.jobs.retraining.records import Comparison
from lgcn_dist.tasks.scores import LOWER_IS_BETTER, Scores, merit
from lgcn_dist.training.checkpoints import SavedModel

_COLLAPSE = 0.1  # a fall that ordinary drift does not bring from one round to the next
_SPREAD_OF_ERRORS = 3  # errors and losses vary more, as shares of themselves, than scores from 0 to 1 do
_ROUNDING = 1e-9


class Verdict(NamedTuple):
    promote: bool
    reason: str
    is_new_baseline: bool = False


class _Scale(NamedTuple):
    metric: str

    @property
    def has_units(self) -> bool:
        return self.metric in LOWER_IS_BETTER

    def shortfall(self, scores: Scores, standard: Scores) -> float:
        """How much worse `scores` are; with units, as a share of the standard."""
        own, other = merit(scores, self.metric)[0], merit(standard, self.metric)[0]
        gap = (other - own) / (max(abs(other), _ROUNDING) if self.has_units else 1)
        return math.inf if math.isnan(own) else gap - _ROUNDING

    def widened(self, margin: float) -> float:
        return margin * (_SPREAD_OF_ERRORS if self.has_units else 1)

    def noise(self, examples: int) -> float:
        """About two standard errors of a score."""
        return self.widened(1 / math.sqrt(max(1, examples)))


def judge(found: Comparison, candidate: SavedModel, current: StoredVersion | None) -> Verdict:
    if current is None:
        return Verdict(True, "There was no version to compare with.", is_new_baseline=True)
    info, tolerance = current.info, found.tolerance
    has_new_classes = candidate.card.classes != current.model.card.classes
    # A loss leaves out the classes that a model does not know, which would favour the older one.
    by_accuracy = found.metric == "loss" and has_new_classes and "accuracy" in found.candidate
    scale = _Scale("accuracy" if by_accuracy else found.metric)

    def against(scores: Scores, whose: str) -> str:
        own, other = found.candidate[scale.metric], scores[scale.metric]
        return f"The candidate's {scale.metric} is {own:.4f}, against {other:.4f} {whose}."

    of_current = f"for version {info.number}"
    for scores, whose in (
        (found.current, of_current),
        (found.baseline, f"for version {info.baseline.version}, which the tolerance is counted from"),
    ):
        if scale.metric in scores and scale.shortfall(found.candidate, scores) > tolerance:
            return Verdict(False, against(scores, whose))

    # Ruined input drags both models down, and the candidate may well be the less bad.
    then, reason = info.round.comparison, "No score of the current version compares with the candidate's."
    if scale.metric in then.candidate:
        reason = against(then.candidate, f"{of_current} on its own input")
        noise = scale.noise(min(found.examples, then.examples))
        collapse = max(noise, scale.widened(_COLLAPSE))
        # Where the current model is no yardstick, the candidate has to win back all that was lost.
        is_yardstick = scale.metric in found.current and (
            has_new_classes or scale.shortfall(found.current, then.candidate) <= collapse
        )
        allowed = tolerance + (collapse if is_yardstick else noise)
        if scale.shortfall(found.candidate, then.candidate) > allowed:
            advice = "Check the input. If the fall is real, run once with a larger retrain.tolerance."
            return Verdict(False, f"{reason} {advice}")

    # Early stopping chose the candidate on these very examples, so a small lead may be luck. If that moved
    # the baseline, the bar could sink a little every night.
    is_new_baseline = (
        has_new_classes
        or scale.metric not in found.baseline
        or scale.shortfall(found.candidate, found.baseline) < -max(tolerance, scale.noise(found.examples))
    )
    if scale.metric in found.current:
        reason = against(found.current, of_current)
    return Verdict(True, reason, is_new_baseline)
