"""What a run folder, or a model folder's current version, says of itself without its graph."""

from dataclasses import dataclass, field
from typing import Any

from lgcn_dist.config import Config
from lgcn_dist.errors import InputError
from lgcn_dist.graph.statistics.drift import Change
from lgcn_dist.jobs.inspection.problems import Problem
from lgcn_dist.jobs.retraining.model_folder import ModelFolder
from lgcn_dist.jobs.retraining.records import Record
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.tasks.scores import Scores, merit


@dataclass(frozen=True)
class Facts:
    config: Config
    fingerprint: str
    entries: list[dict[str, Any]]  # of metrics.jsonl
    steps: int
    best_step: int
    val: Scores
    test: Scores
    unfinished: str | None = None  # why
    history: list[Record] = field(default_factory=list)
    baselines: dict[str, dict[str, Scores]] = field(default_factory=dict)  # by name, then by split
    problems: list[Problem] = field(default_factory=list)
    drift: list[Change] = field(default_factory=list)  # of a version's input, since the version before


def _of_models(models: ModelFolder) -> Facts:
    history = models.history()
    kept = history[-1].state.kept if history else {}
    if not kept or not (info := models.info(name := kept[max(kept)])):
        raise InputError(f"{models.location} has no version yet. Let a round of `retrain` finish first.")
    played, entries = info.round, RunFolder(models.version_url(name)).logged()
    outcome = played.steps, played.best_step, played.comparison.candidate, played.test
    return Facts(
        info.config,
        played.input.fingerprint,
        entries,
        *outcome,
        None,
        history,
        played.baselines,
        played.problems,
        played.drift,
    )


def _why_unfinished(run: RunFolder) -> str:
    status = run.status() or {}
    if status.get("outcome") in ("failed", "interrupted"):
        return f"It {'failed' if status['outcome'] == 'failed' else 'was interrupted'}: {status['reason']}"
    return "It is still training, or was killed."


def read_facts(url: str) -> Facts:
    models, run = ModelFolder(url), RunFolder(url)
    if models.exists():
        return _of_models(models)
    if (record := run.record()) is None:
        raise InputError(
            f"{run.location} holds no run that has begun. Give the output of `train` or `retrain`."
        )
    entries = run.logged()
    if result := run.read_result():
        outcome = result["steps"], result["best_step"], result["val"], result["test"]
        baselines, problems = result.get("baselines", {}), result.get("problems", [])
        return Facts(
            record.config, record.fingerprint, entries, *outcome, baselines=baselines, problems=problems
        )
    validated = [entry for entry in entries if "val" in entry]
    best = max(validated, key=lambda entry: merit(entry["val"], record.config.train.metric), default={})
    steps = entries[-1]["step"] if entries else 0
    return Facts(*record, entries, steps, best.get("step", 0), best.get("val", {}), {}, _why_unfinished(run))
