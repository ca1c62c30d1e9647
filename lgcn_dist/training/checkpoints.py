"""Checkpoints and saved models: safetensors and JSON, never a pickle."""

from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel

from lgcn_dist.sampling.schedule import Position
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.commits import Entry, Series, StoredFile, checksum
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


@dataclass(frozen=True)
class Weights:
    """The network's, and the files of the nodes' learned vectors, which workers read and write themselves."""

    network: bytes = b""
    vectors: tuple[StoredFile, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.network)

    @classmethod
    def of(cls, entry: Entry, name: str) -> Self:
        vectors = (file for own, file in sorted(entry.large.items()) if own.startswith(f"{name}."))
        return cls(entry.files.get(f"{name}.safetensors", b""), tuple(vectors))


def _commit(series: Series, files: dict[str, bytes], claim: Claim, keep: int, **weights: Weights) -> Entry:
    large = {
        f"{name}.vectors-{number:05d}.safetensors": file
        for name, its in weights.items()
        for number, file in enumerate(its.vectors)
    }
    networks = {f"{name}.safetensors": its.network for name, its in weights.items() if its}
    return series.commit(files | networks, claim, keep, large)


@dataclass
class Checkpoint:
    state: TrainState
    weights: Weights = field(default_factory=Weights)
    optimizer: bytes = b""
    best_weights: Weights = field(default_factory=Weights)

    @classmethod
    def latest(cls, folder: Location) -> Self | None:
        if (entry := Series(folder, CHECKPOINT_FORMAT).latest()) is None:
            return None
        state = TrainState.model_validate_json(entry.files["state.json"])
        optimizer = entry.files["optimizer.safetensors"]
        return cls(state, Weights.of(entry, "model"), optimizer, Weights.of(entry, "best"))

    @staticmethod
    def latest_step(folder: Location) -> int:
        """0 without a checkpoint. The weights, which may be large, are not read."""
        entry = Series(folder, CHECKPOINT_FORMAT).latest(only="state.json")
        return TrainState.model_validate_json(entry.files["state.json"]).position.step if entry else 0

    def commit(self, folder: Location, claim: Claim) -> None:
        """Afterwards the weights name the committed files."""
        files = {
            "state.json": self.state.model_dump_json(indent=1).encode(),
            "optimizer.safetensors": self.optimizer,
        }
        series = Series(folder, CHECKPOINT_FORMAT)
        entry = _commit(series, files, claim, _KEPT_CHECKPOINTS, model=self.weights, best=self.best_weights)
        self.weights, self.best_weights = Weights.of(entry, "model"), Weights.of(entry, "best")


@dataclass(frozen=True)
class SavedModel:
    card: ModelCard
    weights: Weights = field(default_factory=Weights)

    @property
    def version(self) -> str:
        of_vectors = "".join(file.checksum for file in self.weights.vectors)
        return checksum((self.card.model_dump_json() + of_vectors).encode() + self.weights.network)[:12]

    @classmethod
    def latest(cls, folder: Location) -> Self | None:
        if (entry := Series(folder, MODEL_FORMAT).latest()) is None:
            return None
        return cls(ModelCard.model_validate_json(entry.files["model.json"]), Weights.of(entry, "model"))

    def commit(self, folder: Location, claim: Claim) -> None:
        files = {"model.json": self.card.model_dump_json().encode()}
        _commit(Series(folder, MODEL_FORMAT), files, claim, keep=1, model=self.weights)
