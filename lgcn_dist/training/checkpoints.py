"""Checkpoints and saved models: safetensors and JSON, never a pickle."""

from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from lgcn_dist.sampling.schedule import Position
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.commits import Series, checksum
from lgcn_dist.tasks.scores import Scores
from lgcn_dist.training.model_card import ModelCard

CHECKPOINT_FORMAT = 1
MODEL_FORMAT = 1
_KEPT_CHECKPOINTS = 2  # the one before stands in for a damaged one


class TrainState(BaseModel):
    position: Position = Position()
    elapsed: float = 0.0
    best_step: int = 0
    best_val: Scores = {}
    stopped_early: bool = False


@dataclass
class Checkpoint:
    state: TrainState
    weights: bytes = b""
    optimizer: bytes = b""
    best_weights: bytes = b""

    @classmethod
    def latest(cls, folder: Location) -> Self | None:
        if (entry := Series(folder, CHECKPOINT_FORMAT).latest()) is None:
            return None
        files = entry.files
        return cls(
            TrainState.model_validate_json(files["state.json"]),
            files["model.safetensors"],
            files["optimizer.safetensors"],
            files.get("best.safetensors", b""),
        )

    def commit(self, folder: Location, claim: Claim) -> None:
        files = {
            "state.json": self.state.model_dump_json(indent=1).encode(),
            "model.safetensors": self.weights,
            "optimizer.safetensors": self.optimizer,
        }
        if self.best_weights:
            files["best.safetensors"] = self.best_weights
        Series(folder, CHECKPOINT_FORMAT).commit(files, claim, _KEPT_CHECKPOINTS)


@dataclass(frozen=True)
class SavedModel:
    card: ModelCard
    weights: bytes

    @property
    def version(self) -> str:
        return checksum(self.card.model_dump_json().encode() + self.weights)[:12]

    @classmethod
    def latest(cls, folder: Location) -> Self | None:
        if (entry := Series(folder, MODEL_FORMAT).latest()) is None:
            return None
        return cls(ModelCard.model_validate_json(entry.files["model.json"]), entry.files["model.safetensors"])

    def commit(self, folder: Location, claim: Claim) -> None:
        files = {"model.json": self.card.model_dump_json().encode(), "model.safetensors": self.weights}
        Series(folder, MODEL_FORMAT).commit(files, claim, keep=1)
