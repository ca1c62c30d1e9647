"""`tune`: searches settings on validation, and writes the best as a config for `train`."""

from collections import Counter
from contextlib import ExitStack
from typing import Any, TypedDict

from lgcn_dist.config import Config
from lgcn_dist.errors import Diverged, InputError
from lgcn_dist.jobs.prepare import store_url
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.jobs.tracking.relay import require_trackers
from lgcn_dist.jobs.tuning.folder import TuningFolder
from lgcn_dist.jobs.tuning.records import Study, Trial, binding_settings
from lgcn_dist.jobs.tuning.search import propose
from lgcn_dist.jobs.tuning.space import entries_of, parse_space
from lgcn_dist.jobs.tuning.trial import run_trial, with_settings
from lgcn_dist.progress import log
from lgcn_dist.runtime.placement import check_placement, open_cluster
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import Claim
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.tasks.scores import Scores


class TuneResult(TypedDict):
    config: str  # best.yaml
    run: str  # the winner's, with the first seed
    best_trial: int
    settings: dict[str, Any]  # the winner's values of those searched
    metric: str
    val: Scores
    first_val: Scores  # with the settings as they were given
    trials: dict[str, int]  # by outcome


def tune(config: Config) -> TuneResult:
    if config.output is None:
        raise InputError("output is not set. Name a folder for the search, such as output=runs/search.")
    folder, space = TuningFolder(config.output), entries_of(config)
    parse_space(space)
    folder.check_usable()
    require_trackers(config.track)
    check_placement(config.cluster)
    earlier = folder.study()
    inputs = Inputs(config, run=(config, earlier.fingerprint) if earlier and earlier.trials else None)
    if earlier and earlier.trials:
        config = with_settings(config, earlier.inherited_by(config))
    new = Study(fingerprint=inputs.fingerprint, settings=binding_settings(config), space=space)
    config = with_settings(config, {"data.store": store_url(config)})
    with Claim(folder.location) as claim:
        study = _resumed(folder, new)
        with RunFolder(folder.url).reporting_status(claim):
            _search(config, inputs, study, folder, claim)
            return _result(config, study, folder)


def _resumed(folder: TuningFolder, new: Study) -> Study:
    study = folder.study()
    if study is None or not study.trials:
        return new
    if differences := study.differences(new):
        raise InputError(
            f"{folder.location} holds another search: {'; '.join(differences)}. Choose a new output."
        )
    return study


def _has_budget(config: Config, study: Study) -> bool:
    minutes = sum(trial.seconds for trial in study.trials) / 60
    return len(study.trials) < config.tune.trials and minutes < (config.tune.minutes or float("inf"))


def _search(config: Config, inputs: Inputs, study: Study, folder: TuningFolder, claim: Claim) -> None:
    space, placed = parse_space(study.space), None
    log.info("Searching %s", ", ".join(study.space))
    with ExitStack() as cleanup:
        while True:
            _commit(config, study, folder, claim)
            if not _has_budget(config, study):
                return
            if (settings := propose(study, space, config.seed) if study.trials else {}) is None:
                log.info("Every point of the space has been tried")
                return
            if placed is None:
                # Each run finds this Ray session open, if it needs one, and leaves it so.
                _, cluster = cleanup.enter_context(open_cluster(config.cluster))
                placed = with_settings(config, {"cluster": cluster.model_dump()})
            trial = run_trial(placed, settings, study, space, folder)
            inputs.check_unchanged()  # or the trial would be blamed for it
            study.trials.append(trial)
            log.info(_describe(trial, study))


def _commit(config: Config, study: Study, folder: TuningFolder, claim: Claim) -> None:
    """The rest follows from the study, so doing it again makes up for a kill halfway."""
    folder.save(study, claim)
    if best := study.best:
        own = {"output": f"{folder.url}/best-{best.number}"}
        folder.write_best(with_settings(config, best.settings if best.number else {}, own), claim)
    folder.keep_only([len(study.trials), *([best.number] if best else [])], claim)


def _describe(trial: Trial, study: Study) -> str:
    metric = study.metric if study.metric in trial.val else "loss"
    facts = [f"Trial {trial.number} {trial.outcome}"]
    facts += [f"at step {trial.steps} with val {metric} {trial.val[metric]:.4f}"] if trial.val else []
    facts += ["(the best so far)"] * (trial is study.best)
    settings = " ".join(f"{key}={value}" for key, value in trial.settings.items())
    return f"{' '.join(facts)}: {settings}" + (f". {trial.reason}" if trial.reason else "")


def _result(config: Config, study: Study, folder: TuningFolder) -> TuneResult:
    if (best := study.best) is None:
        raise Diverged(f"All {len(study.trials)} trials failed. The first: {study.trials[0].reason}")
    return TuneResult(
        config=str(folder.best),
        run=str(Location.of(folder.run_url(best.number, config.seed))),
        best_trial=best.number,
        settings=best.settings,
        metric=study.metric,
        val=best.val,
        first_val=study.trials[0].val,
        trials=dict(Counter(trial.outcome for trial in study.trials)),
    )
