"""`evaluate`: exact scores of a run's best model."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import TypedDict

from lgcn_dist.config import Source
from lgcn_dist.errors import InputError
from lgcn_dist.graph.labels import Label
from lgcn_dist.graph.manifest import Manifest, PreparedGraph
from lgcn_dist.graph.statistics.drift import Change
from lgcn_dist.jobs.label_checks import EXAMPLES
from lgcn_dist.jobs.page.facts import read_facts
from lgcn_dist.jobs.saved_run import SavedRun, on_the_newest_model
from lgcn_dist.jobs.shift import find_fall, refuse_breaks
from lgcn_dist.runtime.team import Team
from lgcn_dist.storage import Location
from lgcn_dist.tasks.scores import Scores, Tally


class EvaluateResult(TypedDict):
    model_version: int | str
    classes: list[Label]
    val: Scores
    test: Scores
    drift: list[Change]


def tally(team: Team, split: str, leave_out: Sequence[Location] = ()) -> Tally:
    """The task's counts, summed over the workers."""
    first, *others = team.each("evaluate", split, leave_out)
    return sum(others, first)


def score(team: Team, manifest: Manifest, split: str, **options: float | None) -> Scores:
    """None for a split without examples."""
    return tally(team, split).scores(**options) if manifest.split_size(split) else {}


@on_the_newest_model
def evaluate(url: str, sources: Sequence[Source]) -> EvaluateResult:
    run = SavedRun(url, sources, for_prediction=False)
    classes, (table, noun) = run.model.card.classes, EXAMPLES[run.model.card.task]

    def score_splits(team: Team, graph: PreparedGraph) -> dict[str, Tally]:
        manifest = graph.manifest
        if not manifest.split_size("val") + manifest.split_size("test"):
            raise InputError(f"{table} has no {noun} in the val or test split, so nothing can be scored.")
        if classes and set(classes).isdisjoint(manifest.labels.classes):
            raise InputError(
                f"{table} has labels such as {manifest.labels.classes[:5]}, and none is among the model's "
                f"classes, such as {classes[:5]}."
            )
        return {split: tally(team, split) for split in ("val", "test") if manifest.split_size(split)}

    tallies, drift = run.perform(score_splits), run.drift
    if run.profile:
        fall = find_fall(
            run.model.card, run.profile, read_facts(url).val, reduce(operator.add, tallies.values())
        )
        drift = refuse_breaks([*drift, *fall], run.config)
    val, test = (tallies[split].scores() if split in tallies else {} for split in ("val", "test"))
    return EvaluateResult(model_version=run.version, classes=classes, val=val, test=test, drift=drift)
