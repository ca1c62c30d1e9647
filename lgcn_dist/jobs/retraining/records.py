"""What a model folder stores about its rounds and versions."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from lgcn_dist.config import Config
from lgcn_dist.graph.labels import Label
from lgcn_dist.graph.statistics.drift import Change
from lgcn_dist.jobs.inspection.problems import Problem
from lgcn_dist.tasks.scores import Scores


def now() -> datetime:
    return datetime.now(UTC)


class TableState(BaseModel):
    rows: int
    has_success: bool
    distinct: int | None = None  # of the edges, once they are prepared


class InputState(BaseModel):
    fingerprint: str
    age: float | None  # seconds since the newest file was written, where the store tells
    tables: dict[str, TableState]  # by setting


class Comparison(BaseModel):
    """Scores on the same validation examples. A model that is absent or cannot read the graph has none."""

    metric: str
    tolerance: float
    examples: int
    candidate: Scores
    current: Scores = {}
    constant: Scores = {}  # empty where a first round has too few examples to tell
    lead: float = 0.0  # the candidate's over the constant, in standard errors


class Round(BaseModel):
    key: str  # stands for the input and the settings that shape a model
    input: InputState
    start: Literal["warm", "cold"]
    lineage: list[int]  # the versions whose weights the candidate descends from, oldest first
    steps: int
    best_step: int
    test: Scores
    comparison: Comparison
    drift: list[Change] = []  # since the input of the version that was current
    problems: list[Problem] = []
    baselines: dict[str, dict[str, Scores]] = {}  # by name, then by split


class Version(BaseModel):
    number: int
    time: datetime = Field(default_factory=now)
    round: Round
    config: Config
    seen: list[str]  # files under seen/, of the examples that it and its ancestors trained on
    shortfall: float = (
        0.0  # what promotions have lost against the version before, less what later ones gained
    )


class State(BaseModel):
    kept: dict[int, str] = {}  # folders by version. The highest is current
    last_version: int = 0
    classes: list[Label] = []  # of all versions so far, withdrawn ones included
    withdrawn: list[str] = []  # the keys of the rounds that were rolled back
    last_round: Round | None = None

    @property
    def newest_first(self) -> list[int]:
        return sorted(self.kept, reverse=True)


class Record(BaseModel):
    """One event, and the folder's state after it."""

    time: datetime = Field(default_factory=now)
    status: Literal["promoted", "rejected", "rolled_back"]
    reason: str
    state: State
