"""Scores the candidate and the models before it on validation examples that none of them trained on."""

from contextlib import suppress

from lgcn_dist.config import Config
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.jobs.evaluate import tally
from lgcn_dist.jobs.retraining.model_folder import StoredVersion
from lgcn_dist.jobs.retraining.records import Comparison
from lgcn_dist.progress import log
from lgcn_dist.runtime.team import Seating, assemble_team
from lgcn_dist.storage import Location
from lgcn_dist.tasks.scores import Scores
from lgcn_dist.training.checkpoints import SavedModel
from lgcn_dist.training.seen import merge_small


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

    def _score(self, model: SavedModel, leave_out: list[Location]) -> Scores:
        with assemble_team(self._seating, self._graph, model.card) as team:
            team.each("load_weights", model.weights)
            return tally(team, "val", leave_out).scores()

    def run(
        self, config: Config, candidate: SavedModel, current: StoredVersion | None, is_warm: bool, name: str
    ) -> tuple[Comparison, list[str]]:
        """Also gives the files of what the candidate and its ancestors trained on. New ones go in `name`."""
        rivals: dict[int, tuple[SavedModel, list[str]]] = {}
        if current:
            rivals[current.info.baseline.version] = current.baseline, current.info.baseline.seen
            rivals[current.info.number] = current.model, current.info.seen
        rivals = {number: rival for number, rival in rivals.items() if self._can_read(rival[0])}
        inherited = [self._seen / file for file in current.info.seen] if current and is_warm else []
        leave_out = [self._seen / file for file in sorted({f for _, files in rivals.values() for f in files})]

        with assemble_team(self._seating, self._graph, candidate.card) as team:
            team.each("load_weights", candidate.weights)
            counts = tally(team, "val", leave_out)
            _check_enough(counts.examples, config.retrain.min_validation, current is not None)
            written = team.each("record_training_examples", self._seen / name, inherited)
        files = merge_small(inherited + [file for own in written for file in own], self._seen / name)
        scores = {number: self._score(model, leave_out) for number, (model, _) in rivals.items()}
        comparison = Comparison(
            metric=config.train.metric,
            tolerance=config.retrain.tolerance,
            examples=counts.examples,
            candidate=counts.scores() if counts.examples else {},
            current=scores.get(current.info.number, {}) if current else {},
            baseline=scores.get(current.info.baseline.version, {}) if current else {},
        )
        return comparison, [file.path.removeprefix(f"{self._seen.path}/") for file in files]


def _check_enough(examples: int, least: int, must_decide: bool) -> None:
    if examples >= least:
        return
    if must_decide:
        raise InputError(
            f"The validation split has {examples:,} examples that no compared model has trained on, and "
            f"retrain.min_validation is {least:,}. The current version stays. Add validation data, keep "
            "examples on their side of the split, or lower that setting."
        )
    log.warning("Later rounds need %d validation examples to decide, and there are %d", least, examples)
