"""The training loop: steps, validation, early stopping and checkpoints."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lgcn_dist.config import TrainConfig
from lgcn_dist.errors import Diverged, Interrupted
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.jobs.baselines import choices_in, choose_blend, open_choices, score_baselines
from lgcn_dist.jobs.evaluate import score
from lgcn_dist.jobs.inspection.problems import Problem
from lgcn_dist.jobs.outcome import log_outcome
from lgcn_dist.jobs.pacing import is_improving, note_validation
from lgcn_dist.jobs.run_folder import MetricsLog, RunFolder, TrainResult
from lgcn_dist.jobs.signals import stop_requests
from lgcn_dist.jobs.tracking.relay import tracking
from lgcn_dist.progress import log, progress
from lgcn_dist.runtime.team import Team
from lgcn_dist.sampling.schedule import Schedule
from lgcn_dist.storage.claims import Claim
from lgcn_dist.tasks.scores import Scores, merit
from lgcn_dist.training.checkpoints import Checkpoint, SavedModel, Weights
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.reports import StepReport

_LOG_EVERY = 10
_TIMES = ("data_wait", "step_time", "val_time", "checkpoint_time")  # seconds since the line before
_SECONDS_BETWEEN_CALLS = 1.0  # how long a request to stop may wait

Watch = Callable[[int, Scores], None]
"""Is told the step and the best scores after each validation, and may raise to end the run.

A run that is watched is one trial of a search, so it never scores the test split.
"""


class Driver:
    def __init__(
        self,
        team: Team,
        run: RunFolder,
        claim: Claim,
        config: TrainConfig,
        manifest: Manifest,
        card: ModelCard,
        schedule: Schedule,
        checkpoint: Checkpoint,
        watch: Watch | None = None,
    ) -> None:
        self._team, self._run, self._claim, self._config = team, run, claim, config
        self._manifest, self._card, self._schedule = manifest, card, schedule
        self._checkpoint, self._state, self._watch = checkpoint, checkpoint.state, watch
        self._metrics = MetricsLog(run.metrics, self._step, claim)
        self._published = Weights()
        self._since_log: Counter[str] = Counter()
        self._steps_per_call = 1

    @property
    def _step(self) -> int:
        return self._state.position.step

    @property
    def _is_over(self) -> bool:
        return self._state.stopped_early or self._step >= int(self._config.steps)

    def train(self, problems: list[Problem]) -> TrainResult:
        """`problems` are those found in the input, which go into the result."""
        self._problems = problems
        with tracking(self._run) as self._track:
            result = self._train()
            self._track({"step": self._step, "best_val": result["val"], "test": result["test"]})
        return result

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        seconds: dict[str, Any] = {name: time.monotonic() - began}
        self._since_log.update(seconds)

    def _train(self) -> TrainResult:
        config, state, checkpoint, team = self._config, self._state, self._checkpoint, self._team
        if checkpoint.weights:
            team.each("load_weights", checkpoint.weights, False)  # a warm start leaves the old blend behind
        team.each(
            "start_training",
            config,
            self._schedule,
            state.position,
            checkpoint.optimizer,
            team.samplers_by_rank,
        )
        self._began = time.monotonic() - state.elapsed

        with stop_requests() as stop, progress("Training", int(config.steps), self._step) as report:
            while not self._is_over:
                # Here, so that a run which resumes at a validation is judged as an unbroken one is.
                if self._watch and state.best_val and self._step % int(config.eval_every) == 0:
                    self._watch(self._step, state.best_val)
                with self._timed("step_time"):
                    self._take_steps()
                with self._timed("val_time"):
                    val = self._validate() if self._step % int(config.eval_every) == 0 else {}
                if val:
                    note_validation(state, config)
                if val or self._step % _LOG_EVERY == 0 or self._is_over:
                    report(self._step, self._log(val))
                stopping = stop.is_set()
                if stopping or self._step % config.checkpoint_every == 0 or self._is_over:
                    with self._timed("checkpoint_time"):
                        self._save()
                if stopping:
                    raise Interrupted(
                        f"Stopped at step {self._step}. Run the same command to go on from there."
                    )
        return self._finish()

    def _take_steps(self) -> None:
        config = self._config
        intervals = (_LOG_EVERY, int(config.eval_every), config.checkpoint_every, int(config.steps))
        steps = min(self._steps_per_call, *(interval - self._step % interval for interval in intervals))
        began = time.monotonic()
        reports: list[StepReport] = self._team.each("train", steps, self._state.lr_share)
        self._steps_per_call = max(1, int(steps * _SECONDS_BETWEEN_CALLS / (time.monotonic() - began)))
        if not all(report.is_finite for report in reports):
            self._metrics.flush()
            raise Diverged(
                f"The loss turned NaN or infinite by step {self._step + steps}. Earlier checkpoints "
                "are kept. Try a lower train.lr."
            )
        for _ in range(steps):
            self._state.position = self._schedule.after(self._state.position)
        self._since_log["steps"] += steps
        for report in reports:
            totals: dict[str, Any] = {
                "loss": sum(report.losses),
                "data_wait": report.data_wait / len(reports),
            }
            self._since_log.update(totals | report.rows_read)

    def _validate(self) -> Scores:
        state, metric = self._state, self._config.metric
        val = score(self._team, self._manifest, "val", **open_choices(self._manifest))
        if val and (not state.best_val or merit(val, metric) > merit(state.best_val, metric)):
            state.best_step, state.best_val = self._step, val
            self._checkpoint.best_weights = self._weights("best")
        return val

    def _log(self, val: Scores) -> str:
        totals, self._since_log = self._since_log, Counter()
        loss = totals["loss"] / totals["steps"]
        entry: dict[str, Any] = {
            "step": self._step,
            "epoch": self._state.position.epoch,
            "elapsed": round(time.monotonic() - self._began, 3),
            "loss": loss,
            **{name: round(totals[name], 4) for name in _TIMES},
            "remote_share": totals["remote"] / max(1, totals["all"]),
            **({"val": val} if val else {}),
        }
        self._metrics.add(entry)
        self._track(entry)
        best = self._state.best_val
        metric = self._config.metric if self._config.metric in best else "loss"
        return f"loss {loss:.4f}" + (f", best val {metric} {best[metric]:.4f}" if best else "")

    def _weights(self, name: str) -> Weights:
        """Their files stay where the workers wrote them until the next of that name replace them."""
        parts: list[Weights] = self._team.each("weights", self._run.staged / f"{self._claim.number}-{name}")
        return Weights(parts[0].network, tuple(file for part in parts for file in part.vectors))

    def _save(self) -> None:
        checkpoint = self._checkpoint
        self._state.elapsed = time.monotonic() - self._began
        checkpoint.weights, checkpoint.optimizer = self._weights("last"), self._team.first("optimizer_state")
        self._claim.verify()
        self._metrics.flush()
        checkpoint.commit(self._run.checkpoints, self._claim)
        if (
            self._state.best_val or not self._is_over
        ):  # or else they are about to be scored for the first time
            self._publish(self._best_weights, self._state.best_val)

    @property
    def _best_weights(self) -> Weights:
        """Where nothing has been validated, they are the latest."""
        return self._checkpoint.best_weights or self._checkpoint.weights

    def _publish(self, weights: Weights, val: Scores) -> None:
        """Saves the model, with what validation chose beside its weights."""
        if weights != self._published:
            target = self._card.target and self._card.target.model_copy(update=choices_in(val))
            model = SavedModel(self._card.model_copy(update={"target": target}), weights)
            model.commit(self._run.model, self._claim)
            self._published = weights

    def _finish(self) -> TrainResult:
        team, manifest, card, state = self._team, self._manifest, self._card, self._state
        metric, with_test = self._config.metric, not self._watch
        log.info("Scoring the model and the baselines after %d steps", self._step)
        # No checkpoint holds this last validation, so a run that is later continued ends as if unbroken.
        if self._step % int(self._config.eval_every):
            self._validate()
        weights, val = self._best_weights, state.best_val
        team.each("load_weights", weights)
        trained_on = state.position.epoch * self._schedule.examples + state.position.consumed
        baselines = score_baselines(team, manifest, card, metric, trained_on, with_test)
        blend = choose_blend(team, manifest, card, metric, baselines) if card.model.linear_path else None
        if blend:
            team.each("blend_with", *blend)
            weights, val = self._weights("blended"), score(team, manifest, "val", **open_choices(manifest))
        test = score(team, manifest, "test", **choices_in(val)) if with_test else {}
        if not (val or test):
            score(team, manifest, "train")  # which refuses a model whose outputs are not finite
        self._publish(weights, val)
        result = TrainResult(
            steps=self._step,
            best_step=state.best_step or self._step,
            stopped_early=state.stopped_early,
            still_improving=is_improving(state),
            classes=card.classes,
            problems=self._problems,
            baselines=baselines,
            blend={"network": blend.network_share, blend.baseline: blend.linear_share} if blend else {},
            val=val,  # the model's own scores come last, where a reader of the command's output looks
            test=test,
        )
        if not blend:
            del result["blend"]
        if with_test:
            log_outcome(result, metric)
        self._claim.verify()
        self._run.staged.remove()
        self._run.finish(result, self._claim)
        return result
