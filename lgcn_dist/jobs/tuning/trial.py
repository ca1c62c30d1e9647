"""One trial: an ordinary run for each seed, which never scores the test split."""

import math
import re
import statistics
import time
from functools import partial
from typing import Any

from lgcn_dist.config import Config, load_config
from lgcn_dist.config.loading import flatten
from lgcn_dist.errors import Diverged, InputError
from lgcn_dist.jobs.run_folder import RunFolder, TrainResult
from lgcn_dist.jobs.train import train
from lgcn_dist.jobs.tuning.folder import TuningFolder
from lgcn_dist.jobs.tuning.records import Study, Trial
from lgcn_dist.jobs.tuning.search import Pruned, prune_if_poor
from lgcn_dist.jobs.tuning.space import Space
from lgcn_dist.storage.sealed import Damaged

_SHORT_OF_MEMORY = re.compile("out of memory|low on memory")  # in torch's words, and in Ray's
_ABOUT_CLUSTER_OR_TABLES = re.compile(r"\bcluster\.[a-z_]+=|^data\.\w+: ")  # which no trial chooses


def with_settings(config: Config, *changes: dict[str, Any]) -> Config:
    """Defaults that follow other settings, as `model.norm` follows `model.name`, are chosen anew."""
    return load_config(config.model_dump(exclude_unset=True), *changes)


def _is_own_fault(error: Exception, number: int) -> bool:
    """Whether other settings may do better. Any other error ends the search, which can then go on later.

    What refuses the first trial would refuse them all.
    """
    if isinstance(error, Diverged | MemoryError) or _SHORT_OF_MEMORY.search(str(error)):
        return True
    is_refusal = isinstance(error, InputError) and not isinstance(error, Damaged)
    return number > 0 and is_refusal and not _ABOUT_CLUSTER_OR_TABLES.search(str(error))


def _gains(run: RunFolder, study: Study) -> dict[int, float]:
    """From the log, which also holds the steps before an interruption."""
    gains, best = {}, -math.inf
    for entry in run.logged():
        if "val" in entry and (merit := study.merit_of(entry["val"])) > best:
            gains[entry["step"]] = best = merit
    return gains


def run_trial(
    config: Config, settings: dict[str, Any], study: Study, space: Space, folder: TuningFolder
) -> Trial:
    """The first trial has no `settings`. It learns them, and the study's metric, from its run."""
    began, number = time.monotonic(), len(study.trials)
    trial = Trial(number=number, settings=settings, outcome="finished")
    results: list[TrainResult] = []
    try:
        for seed in range(config.seed, config.seed + config.tune.seeds):
            own = with_settings(config, settings, {"seed": seed, "output": folder.run_url(number, seed)})
            # The steps of first seeds are what trials are compared by.
            results.append(train(own, watch=(lambda *_: None) if results else partial(prune_if_poor, study)))
            if not all(map(math.isfinite, results[-1]["val"].values())):
                raise Diverged("Its validation scores are NaN or infinite.")
    except Pruned as pruned:
        is_finite = all(map(math.isfinite, pruned.val.values()))
        trial.outcome, trial.steps, trial.val = "pruned", pruned.step, pruned.val if is_finite else {}
    except Exception as error:
        if not _is_own_fault(error, number):
            raise
        trial.outcome, trial.reason = "failed", str(error) or type(error).__name__

    first_run = RunFolder(folder.run_url(number, config.seed))
    record = first_run.record() if study.metric == "auto" else None
    if record:
        study.metric = record.config.train.metric
    if number == 0:
        resolved = flatten((record.config if record else config).model_dump(mode="json"))
        trial.settings = {key: resolved[key] for key in space}
    if trial.outcome == "finished":
        trial.val = {name: statistics.fmean(it["val"][name] for it in results) for name in results[0]["val"]}
        trial.steps, trial.gains = results[0]["steps"], _gains(first_run, study)
    trial.seconds = round(time.monotonic() - began, 3)
    return trial
