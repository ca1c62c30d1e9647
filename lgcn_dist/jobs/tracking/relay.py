"""Hands a run's metrics to its trackers. Each has a thread, so that none can stall or end the run."""

import importlib.util
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from lgcn_dist.config.loading import flatten
from lgcn_dist.errors import InputError
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.jobs.tracking.tracker import Outcome, Point, TrackedRun, Tracker
from lgcn_dist.progress import log
from lgcn_dist.storage import redact

SECONDS_TO_FINISH = 60.0
_TRACKERS = {"tensorboard": "TensorBoard", "mlflow": "MLflow"}  # each is also a package and an extra


def require_trackers(names: Sequence[str]) -> None:
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"track needs {' and '.join(missing)}, which this Python lacks. In a clone of lgcn_dist, run "
            f"""pip install ".[{",".join(missing)}]", or leave track out."""
        )


def _point(entry: Mapping[str, Any], seconds_ago: float = 0.0) -> Point:
    """A number goes under train/, and a group of scores under its own name."""
    values = {
        key.replace(".", "/") if "." in key else f"train/{key}": float(value)
        for key, value in flatten(entry).items()
        if key != "step"
    }
    return Point(entry["step"], time.time() - seconds_ago, values)


def _tracked(run: RunFolder, settings: dict[str, Any]) -> TrackedRun:
    entries, folder = run.logged(), run.location
    history = [_point(entry, entries[-1]["elapsed"] - entry["elapsed"]) for entry in entries]
    # A model folder removes a candidate's run when its round ends.
    owner = folder.parent.parent
    if folder.path == (owner / "candidates" / folder.name).path:
        return TrackedRun(f"{owner.name}/{folder.name}", owner / "tracking" / folder.name, settings, history)
    return TrackedRun(folder.name, folder, settings, history)


@contextmanager
def _forgiving(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("Tracking in %s has stopped, and the run goes on: %s", name, redact(str(error)))


class _Feeder(threading.Thread):
    def __init__(self, name: str, run: TrackedRun) -> None:
        super().__init__(name=name, daemon=True)
        # Imported here, because two threads that import at once can be handed half-made modules.
        self._kind: type[Tracker] = pkgutil.resolve_name(f"{__package__}.{name}:{_TRACKERS[name]}")
        self._run, self.queue = run, SimpleQueue[Point | Outcome]()
        self.start()

    def run(self) -> None:
        with _forgiving(self.name):
            tracker = self._kind(self._run)
            while isinstance(item := self.queue.get(), Point):
                tracker.add(item)
            tracker.close(item)


@contextmanager
def tracking(run: RunFolder) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that takes an entry like those of metrics.jsonl. The run must have begun."""
    record = run.record()  # the settings as stored, which is without secrets
    assert record is not None
    feeders = []
    for name in dict.fromkeys(record.config.track):
        with _forgiving(name):
            feeders.append(_Feeder(name, _tracked(run, flatten(record.config.model_dump(mode="json")))))

    def send(item: Point | Outcome) -> None:
        for feeder in feeders:
            feeder.queue.put(item)

    outcome: Outcome = "failed"
    try:
        yield lambda entry: send(_point(entry))
        outcome = "done"
    except KeyboardInterrupt:
        outcome = "interrupted"
        raise
    finally:
        send(outcome)
        for feeder in feeders:
            feeder.join(SECONDS_TO_FINISH)
            if feeder.is_alive():
                log.warning("%s is not answering, and may lack the last metrics", feeder.name)
