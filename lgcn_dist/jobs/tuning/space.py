"""The entries of `tune.space`, such as `train.lr=0.001..0.1` and `model.k=4|8|16`, in Optuna's terms."""

from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import TypeAdapter, ValidationError

from lgcn_dist.config import Config, overrides_of
from lgcn_dist.config.loading import reason_of
from lgcn_dist.errors import InputError
from lgcn_dist.jobs.tuning.default_space import default_space

_SECTIONS = ("model.", "sampler.", "train.")
_NEVER_SEARCHED = ("train.metric", "train.checkpoint_every")
_LOG_SCALE_FROM = 10  # high ÷ low
_FORMS = "Write key=low..high or key=a|b|c."


@dataclass(frozen=True)
class Choices:
    """Optuna gets their numbers, since a value may be a list."""

    values: list[Any]

    @property
    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(range(len(self.values)))

    def value_at(self, point: int) -> Any:
        return self.values[point]

    def point_of(self, value: Any) -> int | None:
        return self.values.index(value) if value in self.values else None


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def distribution(self) -> BaseDistribution:
        log = 0 < _LOG_SCALE_FROM * self.low <= self.high
        if isinstance(self.low, int):
            return IntDistribution(self.low, int(self.high), log=log)
        return FloatDistribution(self.low, self.high, log=log)

    def value_at(self, point: float) -> float:
        """To three digits, which people can read and copy."""
        return point if isinstance(point, int) else min(max(float(f"{point:.3g}"), self.low), self.high)

    def point_of(self, value: Any) -> float | None:
        return value if isinstance(value, int | float) and self.low <= value <= self.high else None


Space = dict[str, Choices | Range]


def _typed(key: str, text: str) -> Any:
    """By the setting's own rules. Whether it suits the other settings shows in a trial."""
    (value,) = overrides_of([f"{key}={text.strip()}"]).values()
    if not key.startswith(_SECTIONS) or key in _NEVER_SEARCHED:
        raise InputError(
            f"{key} cannot be searched. Trials share their data and their metric, and differ in model.*, "
            "sampler.* and train.*."
        )
    section, name = key.split(".")
    field = type(getattr(Config(), section)).model_fields[name]
    kind: Any = field.rebuild_annotation()
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise InputError(f"'{text}' {reason_of(error.errors()[0])}.") from None


def _dimension(key: str, text: str) -> Choices | Range:
    if ".." not in text:
        return Choices([_typed(key, choice) for choice in text.split("|")])
    low, high = (_typed(key, end) for end in text.split("..", 1))
    if not ({type(low), type(high)} <= {int, float} and low < high < float("inf")):
        raise InputError(f"A range runs from a number to a larger one. {_FORMS}")
    return Range(low, high)


def entries_of(config: Config) -> list[str]:
    """One for each key, with the default space in place of `auto`."""
    given = config.tune.space or ["auto"]
    entries = default_space(config) * ("auto" in given) + [entry for entry in given if entry != "auto"]
    return list({entry.partition("=")[0].strip(): entry for entry in entries}.values())


def parse_space(entries: list[str]) -> Space:
    space: Space = {}
    for entry in entries:
        key, _, text = (part.strip() for part in entry.partition("="))
        try:
            if not text or "/" in key:
                raise InputError(_FORMS)
            space[key] = _dimension(key, text)
        except InputError as error:
            raise InputError(f"tune.space: {entry}: {error}") from None
    return space
