"""All that a search knows, in one JSON file. The next trial follows from it alone."""

from typing import Any, Literal

from pydantic import BaseModel

from lgcn_dist.config import Config
from lgcn_dist.config.loading import PLACES, flatten
from lgcn_dist.tasks.scores import Scores, merit

_FREE = (*PLACES, "retrain.", "tune.trials", "tune.minutes")


def binding_settings(config: Config) -> dict[str, Any]:
    """Those that must stay the same for trials to be compared."""
    settings = flatten(config.model_dump(mode="json"))
    return {key: value for key, value in settings.items() if not key.startswith(_FREE)}


class Trial(BaseModel):
    number: int
    settings: dict[str, Any]  # the searched ones
    outcome: Literal["finished", "pruned", "failed"]
    reason: str | None = None  # why it failed
    val: Scores = {}  # the mean over its seeds or, if it was pruned, the best so far
    steps: int = 0  # of its first seed
    seconds: float = 0.0
    gains: dict[int, float] = {}  # the first seed's merit at each step that raised it


class Study(BaseModel):
    fingerprint: str
    settings: dict[str, Any]
    space: list[str]
    metric: str = "auto"  # settled by the first trial
    trials: list[Trial] = []

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome == "finished"]

    @property
    def best(self) -> Trial | None:
        """The earliest of equals."""
        return max(self.finished, key=lambda trial: merit(trial.val, self.metric), default=None)

    def merit_of(self, val: Scores) -> float:
        """Higher is better."""
        return merit(val, self.metric)[0]

    def inherited_by(self, config: Config) -> dict[str, Any]:
        """What `config` leaves at `auto` and this search began with, perhaps as an earlier default."""
        left_open = {key for key, value in binding_settings(config).items() if value == "auto"}
        return {key: value for key, value in self.settings.items() if key in left_open and value != "auto"}

    def differences(self, other: "Study") -> list[str]:
        changed = [
            f"{key} was {value} and is now {other.settings[key]}"
            for key, value in self.settings.items()
            if other.settings.get(key, value) != value
        ]
        return changed or ["the input has changed"] * (self.fingerprint != other.fingerprint)
