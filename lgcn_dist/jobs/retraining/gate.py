"""Whether a candidate replaces the current model. Only scores on today's examples are compared."""

from typing import NamedTuple

from lgcn_dist.jobs.retraining.records import Comparison, Version
from lgcn_dist.tasks.scores import LOWER_IS_BETTER, Scores, merit

_LUCK = 2  # standard errors
_ROUNDING = 1e-9


class Verdict(NamedTuple):
    promote: bool
    reason: str
    shortfall: float = 0.0  # how much of the tolerance is used up once the candidate is promoted


def _shortfall(scores: Scores, standard: Scores, metric: str) -> float:
    """Returns how much worse `scores` are. For a loss or an error, that is a share of the standard."""
    own, other = merit(scores, metric)[0], merit(standard, metric)[0]
    return (other - own) / (max(abs(other), _ROUNDING) if metric in LOWER_IS_BETTER else 1)


def judge(found: Comparison, current: Version | None) -> Verdict:
    metric, tolerance = found.metric, found.tolerance

    def against(scores: Scores, whose: str) -> str:
        own, other = found.candidate[metric], scores[metric]
        return f"The candidate's {metric} is {own:.4f}, against {other:.4f} for {whose}."

    # A tolerance of 1 accepts any score. Without a constant's scores there were too few examples to tell.
    if found.constant and tolerance < 1:
        if not _shortfall(found.candidate, found.constant, metric) < -_ROUNDING:
            return Verdict(False, against(found.constant, "a constant answer"))
        if not found.lead > _LUCK:
            luck = f"On {found.examples:,} examples, that may be luck."
            return Verdict(False, f"{against(found.constant, 'a constant answer')} {luck}")
    if current is None:
        return Verdict(True, "There was no version to compare with.")
    if metric not in found.current:
        return Verdict(True, f"Version {current.number} cannot be scored on this input.")

    reason = against(found.current, f"version {current.number}")
    shortfall, used = _shortfall(found.candidate, found.current, metric), min(current.shortfall, tolerance)
    if not shortfall + used <= tolerance + _ROUNDING:
        is_within = shortfall <= tolerance
        return Verdict(
            False, reason + f" Earlier versions have used {used:.4f} of the tolerance." * is_within
        )
    return Verdict(True, reason, max(0.0, shortfall + used))
