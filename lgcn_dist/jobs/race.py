"""Trains each recipe for a few steps, and lets validation pick the one to train in full."""

import math
from collections.abc import Mapping

from lgcn_dist.config import Config
from lgcn_dist.errors import Diverged
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.jobs.baselines import open_choices
from lgcn_dist.jobs.defaults import bounds_of, schedule_of
from lgcn_dist.jobs.evaluate import score
from lgcn_dist.jobs.pacing import error_of
from lgcn_dist.progress import log, progress
from lgcn_dist.runtime.cluster import results
from lgcn_dist.runtime.team import Team
from lgcn_dist.sampling.schedule import Position
from lgcn_dist.tasks.scores import Scores, merit
from lgcn_dist.training.model_card import ModelCard

_STEPS = 50
_STEPS_OF_A_CALL = 10
_STANDARD_ERRORS = 2


def use_recipe(team: Team, config: Config, card: ModelCard) -> None:
    """Gives the workers a new model, and them and their samplers its bounds."""
    bounds, samplers = bounds_of(config), (each for own in team.samplers_by_rank for each in own)
    team.each("use_model", card, config.seed, bounds)
    results([sampler.submit("set_bounds", bounds) for sampler in samplers])


def _best_scores(team: Team, config: Config, card: ModelCard, manifest: Manifest) -> Scores:
    """Returns the best validation scores of a short run, or none if it diverged at once."""
    use_recipe(team, config, card)
    schedule = schedule_of(config, manifest, len(team.workers))
    team.each("start_training", config.train, schedule, Position(), None, team.samplers_by_rank)
    found = list[Scores]()
    for step in range(_STEPS_OF_A_CALL, _STEPS + 1, _STEPS_OF_A_CALL):
        if not all(report.is_finite for report in team.each("train", _STEPS_OF_A_CALL)):
            break
        if step == _STEPS or step % int(config.train.eval_every) == 0:
            try:
                found.append(score(team, manifest, "val", **open_choices(manifest)))
            except Diverged:
                break
    return max(found, key=lambda val: merit(val, config.train.metric), default={})


def race(team: Team, entrants: Mapping[str, tuple[Config, ModelCard]], manifest: Manifest) -> str:
    """Returns the name of the recipe with the lowest validation error.

    The first is the favourite. Another must beat it by more than the noise of a validation score.
    """
    scores: dict[str, Scores] = {}
    with progress("Trying recipes", len(entrants)) as report:
        for done, (name, (config, card)) in enumerate(entrants.items()):
            report(done, name)
            scores[name] = _best_scores(team, config, card, manifest)
    finished, metric = {name: val for name, val in scores.items() if val}, config.train.metric
    errors, favourite = {name: error_of(val, metric) for name, val in finished.items()}, next(iter(entrants))
    if favourite in errors:
        errors[favourite] *= max(0.0, 1 - _STANDARD_ERRORS / math.sqrt(manifest.split_size("val")))
    winner = min(errors, key=errors.__getitem__, default=favourite)
    shown = (f"{name} {val.get(metric, val['loss']):.4f}" for name, val in finished.items())
    log.info("Validation %s after %d steps: %s. Going on with %s", metric, _STEPS, ", ".join(shown), winner)
    return winner
