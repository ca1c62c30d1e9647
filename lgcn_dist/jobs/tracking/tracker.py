"""What a tracker is told of a run."""

from typing import Any, Literal, NamedTuple, Protocol

from lgcn_dist.storage import Location

Outcome = Literal["done", "interrupted", "failed"]


class Point(NamedTuple):
    step: int
    time: float  # seconds since 1970
    values: dict[str, float]  # under names such as train/loss


class TrackedRun(NamedTuple):
    name: str
    folder: Location  # for the trackers' own files
    settings: dict[str, Any]  # by dotted key, without secrets
    history: list[Point]  # up to the step that training goes on from


class Tracker(Protocol):
    def __init__(self, run: TrackedRun) -> None:
        """Brings the tracked run up to the end of the history, which an earlier attempt may have passed."""

    def add(self, point: Point) -> None: ...

    def close(self, outcome: Outcome) -> None: ...
