"""Checkpoints and saved models: safetensors and JSON, never a pickle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from lgcn_dist.errors import Diverged
from lgcn_dist.sampling.schedule import Position
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.commits import Entry, Series, StoredFile
from lgcn_dist.tasks.scores import Scores
from lgcn_dist.training.model_card import ModelCard

CHECKPOINT_FORMAT = 2
MODEL_FORMAT = 2
_KEPT_CHECKPOINTS = 2  # the one before stands in for a damaged one
_RESTORE_MODEL = "Run the same `train` command again, which restores the model from the checkpoints."


class TrainState(BaseModel):
    position: Position = Position()
    elapsed: float = 0.0
    best_step: int = 0
    best_val: Scores = {}
    stopped_early: bool = False
    # The learning rate falls when validation stalls:
    lr_share: float = 1.0  # of train.lr
    gain_step: int = 0  # of the last clear gain, or of the last fall
    gain_error: float | None = None  # the validation error then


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


def require_finite(tensors: Mapping[str, np.ndarray]) -> None:
    """Raises Diverged if a tensor that is about to be saved holds NaN or an infinity."""
    if broken := sorted(name for name, values in tensors.items() if not np.isfinite(values).all()):
        raise Diverged(
            f"The model is not saved, as {', '.join(broken[:3])} turned NaN or infinite. Earlier checkpoints "
            "are kept. Try a lower train.lr, and look for huge values among the features."
        )


def _checkpoints(folder: Location) -> Series:
    return Series(folder, CHECKPOINT_FORMAT, "That checkpoint is passed over.")


def _commit(series: Series, files: dict[str, bytes], claim: Claim, keep: int, **weights: Weights) -> Entry:
    for its in filter(None, weights.values()):
        require_finite(safetensors.numpy.load(its.network))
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
        if (entry := _checkpoints(folder).latest()) is None:
            return None
        state = TrainState.model_validate_json(entry.files["state.json"])
        optimizer = entry.files["optimizer.safetensors"]
        return cls(state, Weights.of(entry, "model"), optimizer, Weights.of(entry, "best"))

    @staticmethod
    def latest_step(folder: Location) -> int:
        """0 without a checkpoint. The weights, which may be large, are not read."""
        entry = _checkpoints(folder).latest(only="state.json")
        return TrainState.model_validate_json(entry.files["state.json"]).position.step if entry else 0

    def commit(self, folder: Location, claim: Claim) -> None:
        """Afterwards the weights name the committed files."""
        files = {
            "state.json": self.state.model_dump_json(indent=1).encode(),
            "optimizer.safetensors": self.optimizer,
        }
        series = _checkpoints(folder)
        entry = _commit(series, files, claim, _KEPT_CHECKPOINTS, model=self.weights, best=self.best_weights)
        self.weights, self.best_weights = Weights.of(entry, "model"), Weights.of(entry, "best")


@dataclass(frozen=True)
class SavedModel:
    card: ModelCard
    weights: Weights = field(default_factory=Weights)
    # As it was read. A later release would write the same card with more fields, and so change the version.
    stored_card: bytes = field(default=b"", compare=False, repr=False)

    @property
    def _card_json(self) -> bytes:
        return self.stored_card or self.card.model_dump_json().encode()

    @property
    def version(self) -> str:
        of_vectors = "".join(file.checksum for file in self.weights.vectors)
        return checksum(self._card_json + of_vectors.encode() + self.weights.network)[:12]

    @classmethod
    def latest(cls, folder: Location, way_on: str = _RESTORE_MODEL) -> Self | None:
        """Returns None if no model was committed. Raises Damaged, with the advice `way_on`."""
        if (entry := Series(folder, MODEL_FORMAT, way_on).latest(skip_damaged=False)) is None:
            return None
        card = entry.files["model.json"]
        return cls(ModelCard.model_validate_json(card), Weights.of(entry, "model"), card)

    def commit(self, folder: Location, claim: Claim) -> None:
        card = self._card_json
        try:
            ModelCard.model_validate_json(card)  # NaN and infinity are written as null, which would not load
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise Diverged(
                f"The model is not saved, as its {where} is NaN or infinite. Look for huge values among the "
                "features and labels."
            ) from None
        _commit(Series(folder, MODEL_FORMAT), {"model.json": card}, claim, keep=1, model=self.weights)
