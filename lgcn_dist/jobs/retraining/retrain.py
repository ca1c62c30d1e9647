"""`retrain`: one round, from today's tables to a promoted or rejected candidate."""

import json
from datetime import timedelta
from functools import cached_property
from typing import Literal, TypedDict

from lgcn_dist.config import Config
from lgcn_dist.config.loading import PLACES, flatten
from lgcn_dist.errors import InputError
from lgcn_dist.graph.statistics.drift import Change
from lgcn_dist.jobs.graph_uses import GraphUses
from lgcn_dist.jobs.id_hash import hashing_ids_like
from lgcn_dist.jobs.inspection.problems import Problem
from lgcn_dist.jobs.prepare import ensure_graph, find_graph, store_of, store_url
from lgcn_dist.jobs.retraining.exports import check_complete, check_stood_still, describe_input
from lgcn_dist.jobs.retraining.gate import judge
from lgcn_dist.jobs.retraining.input_checks import InputChecks
from lgcn_dist.jobs.retraining.model_folder import ModelFolder, StoredVersion
from lgcn_dist.jobs.retraining.records import Record, Round, Version
from lgcn_dist.jobs.retraining.trial import Scored, Trial
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.jobs.shift import log_changes
from lgcn_dist.jobs.tracking.relay import require_trackers
from lgcn_dist.jobs.train import train
from lgcn_dist.progress import log
from lgcn_dist.runtime.placement import open_cluster
from lgcn_dist.runtime.supervisor import Supervisor
from lgcn_dist.runtime.team import Seating
from lgcn_dist.storage import redact
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.storage.claims import Claim
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.tasks.scores import Scores, Tally
from lgcn_dist.training.checkpoints import SavedModel
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.warm_start import warm_start, with_earlier_classes

_NOT_IN_KEY = (*PLACES, "tune.", "retrain.tolerance", "retrain.min_validation", "retrain.keep")


class RetrainResult(TypedDict, total=False):
    status: Literal["promoted", "rejected", "unchanged"]
    version: int
    reason: str
    input_fingerprint: str
    input_age: float | None
    # From here on, only where a candidate was trained.
    start: Literal["warm", "cold"]
    steps: int
    examples: int
    candidate: Scores
    current: Scores
    constant: Scores
    baselines: dict[str, dict[str, Scores]]
    drift: list[Change]
    problems: list[Problem]


def _key(config: Config, fingerprint: str) -> str:
    """Defaults are left out, so that a release with more settings gives the same key."""
    defaults, settings = (flatten(each.model_dump(mode="json")) for each in (Config(), config))
    chosen = {k: v for k, v in settings.items() if v != defaults.get(k) and not k.startswith(_NOT_IN_KEY)}
    return checksum(json.dumps([fingerprint, chosen], sort_keys=True))[:16]


def retrain(config: Config) -> RetrainResult:
    if config.output is None:
        raise InputError("output is not set. Name the model folder, such as output=models/churn.")
    require_trackers(config.track)
    folder = ModelFolder(config.output)
    folder.create()
    with Claim(folder.location) as claim, RunFolder(config.output).reporting_status(claim):
        return _Round(config, folder, claim).play()


class _Round:
    def __init__(self, config: Config, folder: ModelFolder, claim: Claim) -> None:
        self._config, self._folder, self._claim = config, folder, claim
        self._head, self._current = folder.head(), folder.current()
        if self._current and (task := self._current.info.config.task) != config.task:
            raise InputError(f"{folder.location} holds models for task={task}. Choose a new output.")
        # The candidate's run shares the model folder's store.
        store = store_url(config)
        read_as = config.replace(data=config.data.replace(store=store))
        if self._current:
            info = self._current.info
            read_as = hashing_ids_like(read_as, info.config, info.round.input.fingerprint)
        self._inputs = Inputs(read_as)
        self._input = describe_input(self._inputs)
        self._key = _key(config, self._input.fingerprint)
        self._name = self._head.name_for(f"{claim.number:06d}")
        self._graphs = GraphUses(config)

    def play(self) -> RetrainResult:
        today = self._input
        if today.age is not None:
            log.info("The input's newest file is %s old", timedelta(seconds=round(today.age)))
        self._check_complete()

        if reason := self._why_unchanged():
            result = RetrainResult(status="unchanged", version=max(self._head.state.kept), reason=reason)
        else:
            self._prune(keep_candidate=True)
            with self._graphs.reading(today.fingerprint):
                record = self._try_candidate()
            self._folder.commit(record, self._head, self._claim)
            result = _result_of(record)
        log.info("Version %d is current. %s", result["version"], result["reason"])
        self._prune(keep_candidate=False)
        return result | RetrainResult(input_fingerprint=today.fingerprint, input_age=today.age)

    def _check_complete(self) -> None:
        last = self._head.state.last_round
        if self._current and last and not self._config.data.allow_incomplete:
            check_complete(self._input, last.input, self._current.info.round.input)

    def _check_prepared(self, card: ModelCard, current_today: Tally | None = None) -> list[Change]:
        """Makes the checks that need the prepared graph, which `card` was fitted to. Returns the drift."""
        if graph := find_graph(store_of(self._config), self._input.fingerprint, "auto"):
            self._input.tables["data.edges"].distinct = graph.manifest.edges
        self._check_complete()
        return self._checks.check(card, current_today) if self._checks else []

    @cached_property
    def _checks(self) -> InputChecks | None:
        return InputChecks(self._config, self._current) if self._current else None

    def _why_unchanged(self) -> str | None:
        state, last = self._head.state, self._head.state.last_round
        if self._current and self._current.info.round.key == self._key:
            return "It was trained on this input with these settings."
        if self._key in state.withdrawn:
            return "The version from this input and these settings was rolled back."
        if last and (last.key, last.comparison.tolerance) == (self._key, self._config.retrain.tolerance):
            return "The candidate from this input and these settings was rejected."
        return None

    def _prune(self, keep_candidate: bool) -> None:
        folder, head = self._folder, self._folder.head()
        folder.prune(head, self._claim, self._key if keep_candidate else None)
        # The current version and the one that a rollback would restore.
        versions = (folder.info(head.state.kept[number]) for number in head.state.newest_first[:2])
        wanted = {info.round.input.fingerprint for info in versions if info}
        wanted |= {self._input.fingerprint} if keep_candidate else set()
        self._graphs.prune(wanted, self._claim)

    def _first_model(self, fitted: ModelCard) -> SavedModel:
        if self._current is None:
            return SavedModel(fitted)
        card = with_earlier_classes(fitted, self._head.state.classes)
        warm = warm_start(self._current.model, card) if self._config.retrain.warm_start else None
        return warm or SavedModel(card)

    def _try_candidate(self) -> Record:
        config, current = self._config, self._current
        url = self._folder.candidate_url(self._head, self._key)

        def start(fitted: ModelCard) -> SavedModel:
            """Called once the graph is prepared. From then on the tables may change."""
            self._graphs.note_prepared()
            check_stood_still(self._inputs)
            first = self._first_model(fitted)
            self._check_prepared(fitted)
            return first

        earlier = current.info.config if current and config.retrain.warm_start else None
        trained = train(config.replace(output=url, data=self._inputs.data), start, None, earlier)
        run = RunFolder(url)
        began, candidate = run.record(), SavedModel.latest(run.model)
        assert began is not None and candidate is not None
        # `start` is not called for a candidate that an earlier attempt finished.
        is_warm = bool(self._first_model(candidate.card).weights)
        resolved = began.config.replace(
            output=None,
            data=began.config.data.replace(store=config.data.store and redact(config.data.store)),
            retrain=config.retrain,
        )

        log.info("Scoring the candidate, which started %s", "warm" if is_warm else "cold")

        def compare(seating: Seating) -> Scored:
            graph = ensure_graph(self._inputs, resolved.data.partitions, seating)
            trial = Trial(seating, graph, self._folder.seen)
            return trial.run(resolved, candidate, current, is_warm, self._name)

        with open_cluster(config.cluster) as (cluster, settings):
            scored = Supervisor(cluster, settings).run(compare)
        drift = self._check_prepared(candidate.card, scored.current)
        log_changes(drift)
        played = Round(
            key=self._key,
            input=self._input,
            start="warm" if is_warm else "cold",
            lineage=[*current.info.round.lineage, current.info.number] if current and is_warm else [],
            steps=trained["steps"],
            best_step=trained["best_step"],
            test=trained["test"],
            comparison=scored.comparison,
            drift=drift,
            problems=trained.get("problems", []),
            baselines=trained.get("baselines", {}),
        )
        return self._decide(played, candidate, resolved, scored.seen)

    def _decide(self, played: Round, candidate: SavedModel, resolved: Config, seen: list[str]) -> Record:
        """Writes the version, if there is to be one. It counts only once the record is committed."""
        current, state = self._current, self._head.state.model_copy(update={"last_round": played})
        verdict = judge(played.comparison, current.info if current else None)
        if not (verdict.promote or current):
            raise InputError(
                "The first model is no better than a constant answer, so it was not promoted. "
                f"{verdict.reason} Check the labels and the features with `inspect`, or choose another "
                "train.metric. To promote it all the same, run once with retrain.tolerance=1."
            )
        if not verdict.promote:
            return Record(status="rejected", reason=verdict.reason, state=state)

        number = state.last_version + 1
        info = Version(
            number=number,
            round=played,
            config=resolved,
            seen=seen,
            shortfall=verdict.shortfall,
        )
        curves = RunFolder(self._folder.candidate_url(self._head, self._key)).metrics
        RunFolder(self._folder.version_url(self._name)).metrics.copy_from(curves)  # for `report`
        self._folder.write_version(self._name, StoredVersion(info, candidate), self._claim)
        state.kept = dict([*sorted(state.kept.items()), (number, self._name)][-self._config.retrain.keep :])
        state.last_version, state.classes = number, candidate.card.classes
        return Record(status="promoted", reason=verdict.reason, state=state)


def _result_of(record: Record) -> RetrainResult:
    played = record.state.last_round
    assert played is not None and record.status != "rolled_back"
    return RetrainResult(
        status=record.status,
        version=max(record.state.kept),
        reason=record.reason,
        start=played.start,
        steps=played.steps,
        examples=played.comparison.examples,
        candidate=played.comparison.candidate,
        current=played.comparison.current,
        constant=played.comparison.constant,
        baselines=played.baselines,
        drift=played.drift,
        problems=played.problems,
    )
