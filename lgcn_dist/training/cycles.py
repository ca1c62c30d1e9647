"""The weekday, month and hour of a date as flags. They tell as much of a later date as of an earlier one."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lgcn_dist.training.curves import NO_FLAG

Part = Literal["weekday", "month", "hour"]

_FLAGS: dict[Part, int] = {"weekday": 7, "month": 12, "hour": 24}
_DAYS: dict[Part, int] = {"weekday": 7, "month": 365, "hour": 1}
_ROUNDING = 2**-10  # of a day in float32, which may put a full hour just before itself
_FARTHEST_DAY = 1e7
_ROWS_OF_A_FLAG = 10


class Cycle(NamedTuple):
    column: int  # of the matrix of numbers
    part: Part

    @property
    def flags(self) -> int:
        return _FLAGS[self.part]


def _places(days: np.ndarray, part: Part) -> np.ndarray:
    """Takes days since 1970, in UTC, of which none is missing."""
    moments = days.astype(np.float64).clip(-_FARTHEST_DAY, _FARTHEST_DAY) + _ROUNDING
    counts = np.floor(24 * moments if part == "hour" else moments).astype(np.int64)
    if part == "month":
        counts = counts.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return counts % _FLAGS[part]


def fit_cycles(column: int, days: np.ndarray, labels: int) -> Iterator[Cycle]:
    """Yields the cycles that the dates go through about twice. Another would stand in for the trend."""
    days = days[~np.isnan(days)]
    for part, length in _DAYS.items() if len(days) else ():
        first, last = np.quantile(np.unique(days), [0.05, 0.95], method="nearest")
        if (
            last - first >= 1.5 * length
            and np.ptp(_places(days, part))
            and labels >= _ROWS_OF_A_FLAG * _FLAGS[part]
        ):
            yield Cycle(column, part)


def cycle_flags(cycles: Sequence[Cycle], days: np.ndarray, first_flag: int) -> np.ndarray:
    """Returns the flag that each row sets in each cycle. `days` has a column for each."""
    flags = np.empty(days.shape, np.int32)
    for place, cycle in enumerate(cycles):
        own = days[:, place]
        flags[:, place] = np.where(
            np.isnan(own), NO_FLAG, first_flag + _places(np.nan_to_num(own), cycle.part)
        )
        first_flag += cycle.flags
    return flags
