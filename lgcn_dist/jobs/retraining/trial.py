"""Scores the candidate and the current version on validation examples that neither has trained on."""

from contextlib import suppress
from typing import NamedTuple

from lgcn_dist.config import Config
from lgcn_dist.errors import Diverged, InputError
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.jobs.constant_answer import constant_scores, lead_in_standard_errors
from lgcn_dist.jobs.evaluate import tally
from lgcn_dist.jobs.retraining.model_folder import StoredVersion
from lgcn_dist.jobs.retraining.records import Comparison
from lgcn_dist.progress import log
from lgcn_dist.runtime.team import Seating, assemble_team
from lgcn_dist.storage import Location
from lgcn_dist.tasks.scores import Scores, Tally
from lgcn_dist.training.checkpoints import SavedModel
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.seen import merge_small

_FEW_TO_TELL = 10  # examples outside the commonest class


class Scored(NamedTuple):
    comparison: Comparison
    current: Tally | None  # None if there is no current version that can read the graph
    seen: list[str]  # the files of what the candidate and its ancestors trained on


def _fair_metric(wanted: str, scores: Scores, candidate: ModelCard, current: ModelCard | None) -> str:
    """Returns `wanted`, unless the examples cannot give it or it would favour one of the models."""
    metric = wanted if wanted in scores else "loss"
    if not (current and current.target and candidate.target):
        return metric
    if metric in ("roc_auc", "average_precision") and current.target.positive != candidate.target.positive:
        return "micro_f1" if current.target.positive is None else "roc_auc"
    if metric != "loss":
        return metric
    if candidate.kind == "regression":  # its loss is in units that each model chose for itself
        units = {"transform", "shift", "scale", "origin", "knee"}
        is_same = candidate.target.model_dump(include=units) == current.target.model_dump(include=units)
        return metric if is_same else "mae"
    # A loss leaves out the classes that a model does not know.
    return metric if candidate.classes == current.classes else "micro_f1"


class Trial:
    def __init__(self, seating: Seating, graph: PreparedGraph, seen: Location) -> None:
        self._seating, self._graph, self._seen = seating, graph, seen

    def _can_read(self, model: SavedModel) -> bool:
        manifest, target = self._graph.manifest, model.card.target
        if target and target.kind != manifest.labels.kind:
            return False
        with suppress(InputError):
            model.card.check_fits(
                manifest.features.columns, manifest.edge_features.columns, self._graph.location
            )
            return True
        return False

    def _tally(self, model: SavedModel, leave_out: list[Location]) -> Tally | None:
        with suppress(Diverged), assemble_team(self._seating, self._graph, model.card) as team:
            team.each("load_weights", model.weights)
            return tally(team, "val", leave_out)
        return None

    def run(
        self, config: Config, candidate: SavedModel, current: StoredVersion | None, is_warm: bool, name: str
    ) -> Scored:
        """Also writes the keys of the candidate's new training examples, into the folder `name`."""
        rival = current.model if current and self._can_read(current.model) else None
        of_current = [self._seen / file for file in current.info.seen] if current else []
        inherited, leave_out = of_current if is_warm else [], of_current if rival or is_warm else []

        with assemble_team(self._seating, self._graph, candidate.card) as team:
            team.each("load_weights", candidate.weights)
            own = tally(team, "val", leave_out)
            can_decide = _check_enough(own.examples, config.retrain.min_validation, current is not None)
            written = team.each("record_training_examples", self._seen / name, inherited)
        files = merge_small(inherited + [file for each in written for file in each], self._seen / name)
        other = self._tally(rival, leave_out) if rival else None

        from lgcn_dist.tasks.link import CANDIDATES  # it loads torch, which an unchanged round does not

        kind, candidates = candidate.card.kind, min(CANDIDATES, self._graph.manifest.nodes)
        scores, constant = own.scores(), constant_scores(own, kind, candidates) if can_decide else {}
        if (
            not current
            and "accuracy" in constant
            and own.examples * (1 - constant["accuracy"]) < _FEW_TO_TELL
        ):
            log.warning("The validation split has too few examples of the rarer classes to judge the model")
            constant = {}
        comparison = Comparison(
            metric=_fair_metric(config.train.metric, scores, candidate.card, rival.card if rival else None),
            tolerance=config.retrain.tolerance,
            examples=own.examples,
            candidate=scores,
            current=other.scores() if other else {},
            constant=constant,
            lead=lead_in_standard_errors(own, constant, kind) if constant else 0.0,
        )
        return Scored(comparison, other, [file.path.removeprefix(f"{self._seen.path}/") for file in files])


def _check_enough(examples: int, least: int, must_decide: bool) -> bool:
    """Returns whether there are enough examples for the gate. Only the first round may go on without."""
    if examples >= least:
        return True
    if must_decide:
        raise InputError(
            f"The validation split has {examples:,} examples that no compared model has trained on, and "
            f"retrain.min_validation is {least:,}. The current version stays. Add validation data, keep "
            "examples on their side of the split, or lower that setting."
        )
    log.warning("Later rounds need %d validation examples to decide, and there are %d", least, examples)
    return False
