"""What to try next, and when to give up.

Optuna's study is rebuilt from our records for each trial, and its sampler is seeded by the trial's number.
So a search that was killed goes on as an unbroken one would, and nothing of Optuna's has to be stored.
"""

import statistics
from typing import Any

import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, create_trial

from lgcn_dist.jobs.tuning.records import Study, Trial
from lgcn_dist.jobs.tuning.space import Space
from lgcn_dist.ops.random import derive_key
from lgcn_dist.tasks.scores import Scores

_RANDOM_TRIALS = 8  # before the sampler trusts its model
_UNPRUNED_TRIALS = 4
_DRAWS_FOR_A_NEW_POINT = 1000


class Pruned(Exception):
    def __init__(self, step: int, val: Scores) -> None:
        super().__init__(f"Pruned at step {step}")
        self.step, self.val = step, val


def _optuna_study(trials: list[FrozenTrial], sampler: BaseSampler) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce each study
    try:
        study = optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
    study.add_trials(trials)
    return study


def _as_evidence(trial: Trial, study: Study, space: Space) -> FrozenTrial | None:
    """None for a first trial that lies outside the space."""
    points = {key: dimension.point_of(trial.settings[key]) for key, dimension in space.items()}
    if None in points.values():
        return None
    return create_trial(
        params=points,
        distributions={key: dimension.distribution for key, dimension in space.items()},
        # The sampler would pass over a failed trial, and so come back to its settings.
        value=study.merit_of(trial.val) if trial.val else -float("inf"),
    )


def propose(study: Study, space: Space, seed: int) -> dict[str, Any] | None:
    """Settings that no trial has had. None once the space is used up."""
    own_seed = derive_key(seed, "tune", len(study.trials)) % 2**32
    evidence = [known for trial in study.trials if (known := _as_evidence(trial, study, space))]
    guided = _optuna_study(evidence, TPESampler(seed=own_seed, n_startup_trials=_RANDOM_TRIALS))
    blind = _optuna_study([], RandomSampler(own_seed))
    distributions = {key: dimension.distribution for key, dimension in space.items()}
    for source in (guided, *[blind] * _DRAWS_FOR_A_NEW_POINT):
        points = source.ask(distributions).params
        settings = {key: dimension.value_at(points[key]) for key, dimension in space.items()}
        if all(settings != trial.settings for trial in study.trials):
            return settings
    return None


def prune_if_poor(study: Study, step: int, best_val: Scores) -> None:
    """Raises Pruned if most finished trials had done better by this step."""
    finished = [trial for trial in study.finished if min(trial.gains, default=step + 1) <= step]
    if len(finished) < _UNPRUNED_TRIALS:
        return
    # A slow learner gets half the steps that a typical trial took to reach its best.
    warm_up = int(statistics.median(max(trial.gains) for trial in finished)) // 2
    by_now = (max(merit for at, merit in trial.gains.items() if at <= step) for trial in finished)
    if step >= warm_up and study.merit_of(best_val) < statistics.median(by_now):
        raise Pruned(step, best_val)
