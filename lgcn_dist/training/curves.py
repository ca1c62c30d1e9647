"""A piecewise-linear curve from one column's numbers to a bounded value and a few interpolation flags.

A number sets the two flags between whose quantiles it lies. That is a sparse form of the encoding in
Gorishniy et al., "On Embeddings for Numerical Features in Tabular Deep Learning" (2022).
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from lgcn_dist.ops.jit import Doubles, FloatRows, Int32Rows, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.rows import offsets_of

LIMIT = 8.0  # no input is larger
NO_FLAG = -1
FEW_ROWS = 0.005  # a share so small that clipping it loses nothing

_NORMAL = NormalDist()
_SHARES_BELOW_KNOTS = np.array([_NORMAL.cdf(score) for score in np.arange(-3.5, 3.6, 0.25)])
_LONGEST_GAP = 2.5  # times what normal numbers would have. Uniform ones come to 2.
_FAR = 6  # times the span of the closest half of the values: nine deviations of normal numbers
_COMMON_SHARE = 1 / 64
_MANY_VALUES = 16


class Distinct(NamedTuple):
    """A column's distinct numbers in ascending order, and how often each occurs."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray) -> Self:
        values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        return cls(values.astype(np.float64), counts)

    def where(self, mask: np.ndarray) -> "Distinct":
        return Distinct(self.values[mask], self.counts[mask])

    def mean_and_spread(self) -> tuple[float, float]:
        """The spread is the standard deviation, or more if that would leave a value beyond the limit."""
        mean = np.average(self.values, weights=self.counts)
        deviation = np.sqrt(np.average((self.values - mean) ** 2, weights=self.counts))
        return float(mean), float(max(deviation, np.abs(self.values - mean).max() / (LIMIT - 0.5)))

    def is_far(self) -> np.ndarray:
        """Marks the outliers. Each value counts once, so that a common one is found as well as a rare one."""
        values, half = self.values, len(self.values) // 2
        if not half:
            return np.zeros(len(values), bool)
        first = np.argmin(values[half:] - values[:-half])
        low, high = values[first], values[first + half]
        return (values < low - _FAR * (high - low)) | (values > high + _FAR * (high - low))

    def is_common(self) -> np.ndarray:
        return self.counts >= max(4, _COMMON_SHARE * self.counts.sum())

    def stands_out(self) -> np.ndarray:
        """Marks values that are much commoner than the rest, as 0 is among amounts."""
        return self.is_common() & (self.counts >= 4 * np.median(self.counts))

    def is_sentinel(self) -> np.ndarray:
        """Marks common values that lie apart from the rest, and so likely stand for "unknown"."""
        is_far, is_common = self.is_far(), self.is_common()
        rest = self.where(~(is_far & is_common))
        # A round amount within a heavy tail is far and common too, but other numbers come near it.
        low, high = rest.values[_places_of_shares(rest.counts, np.array([FEW_ROWS, 1 - FEW_ROWS]))]
        is_apart = is_far & (np.abs(self.values - (low + high) / 2) > high - low)
        if len(near := np.flatnonzero(~is_far)) >= _MANY_VALUES:
            values, stands_out = self.values[near], self.stands_out()[near]
            gap = (values[-2] - values[1]) / 4
            is_below = values[1] - values[0] > gap or values[0] < 0 <= values[1]
            is_apart[near[0]] = stands_out[0] and is_below and values[0] <= low
            is_apart[near[-1]] = stands_out[-1] and values[-1] - values[-2] > gap and values[-1] >= high
        return is_apart & is_common


class Curve(BaseModel):
    """Between its knots it is linear, and beyond them it is flat."""

    column: int  # of the matrix of numbers
    knots: list[float]  # in the user's units
    levels: list[float]  # the value at each knot
    positions: list[float]  # at 2.25, flag 2 is 0.75 and flag 3 is 0.25. Empty without flags.

    @property
    def flags(self) -> int:
        return round(self.positions[-1]) + 1 if self.positions else 0

    @classmethod
    def fit(cls, column: int, found: Distinct, origin: float, pieces: int) -> Self:
        """The flags cut the numbers into about `pieces` equal shares. A sentinel has a flag of its own."""
        is_sentinel = found.is_sentinel()
        middle = found.values[~is_sentinel & ~found.is_far()][0]
        sentinels = found.values[is_sentinel]
        below, above = sentinels[sentinels < middle], sentinels[sentinels > middle]
        found = found.where(
            (found.values > below.max(initial=-np.inf)) & (found.values < above.min(initial=np.inf))
        )
        cuts = _cuts(found, pieces)
        places, levels = _levels(found, cuts)
        positions = np.interp(levels, levels[np.searchsorted(places, cuts)], np.arange(len(cuts)))
        if len(cuts) < 3:  # two flags would only repeat the value
            positions[:] = 0
        positions = np.r_[np.arange(len(below)), len(below) + positions]
        positions = np.r_[positions, positions[-1] + 1 + np.arange(len(above))]
        return cls(
            column=column,
            knots=(np.r_[below, found.values[places], above] + origin).tolist(),
            levels=np.pad(levels, (len(below), len(above))).round(6).tolist(),
            positions=positions.round(6).tolist() if positions[-1] else [],
        )


def _places_of_shares(weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.searchsorted(weights.cumsum(), shares * weights.sum()).clip(max=len(weights) - 1)


def _with_neighbors(mask: np.ndarray) -> np.ndarray:
    return (np.flatnonzero(mask)[:, None] + [-1, 0, 1]).ravel().clip(0, len(mask) - 1)


def _cuts(found: Distinct, pieces: int) -> np.ndarray:
    """The places of the values that get a flag."""
    if pieces < 2:
        return np.unique([0, len(found.values) - 1])
    quantiles = _places_of_shares(found.counts, np.linspace(0, 1, pieces + 1))
    return np.union1d(quantiles, _with_neighbors(found.stands_out()))


def _levels(found: Distinct, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the knots, and their standardised levels: linear, but with long gaps shortened."""
    if len(found.values) == 1:
        return cuts, np.zeros(1)
    # One very common value must not push all the others into a tail.
    weights = np.minimum(found.counts, max(1, (found.counts.sum() - found.counts.max()) / 8))
    places = np.unique(
        np.r_[cuts, _places_of_shares(weights, _SHARES_BELOW_KNOTS), _with_neighbors(found.stands_out())]
    )
    shares = (weights.cumsum() - weights / 2)[places] / weights.sum()
    gaps, normal_gaps = np.diff(found.values[places]), np.diff(list(map(_NORMAL.inv_cdf, shares)))
    deviation = np.quantile(gaps / normal_gaps, 0.25, weights=np.diff(shares), method="inverted_cdf")
    levels = np.r_[0, np.minimum(gaps / deviation, _LONGEST_GAP * normal_gaps).cumsum()]
    at_values = np.interp(found.values, found.values[places], levels)
    mean, spread = Distinct(at_values, found.counts).mean_and_spread()
    return places, (levels - mean) / spread


@kernel
def _follow(
    numbers: Out[FloatRows],
    starts: Int64s,
    knots: Doubles,
    levels: Doubles,
    positions: Doubles,
    first_flags: Int32s,
    flags: Out[Int32Rows],
    weights: Out[FloatRows],
) -> None:
    for row in range(len(numbers)):
        slot = 0
        for curve in range(numbers.shape[1]):
            number, low, count = numbers[row, curve], starts[curve], starts[curve + 1] - starts[curve] - 1
            while count > 1:  # a binary search with no branch to mispredict
                half = count // 2
                low += half * (knots[low + half] <= number)
                count -= half
            high, is_known = low + count, number == number
            span = knots[high] - knots[low]
            share = min(max((number - knots[low]) / span, 0.0), 1.0) if is_known and span else 0.0
            numbers[row, curve] = (levels[low] + share * (levels[high] - levels[low])) * is_known
            if first_flags[curve] != NO_FLAG:
                position = positions[low] + share * (positions[high] - positions[low])
                flag, rest = first_flags[curve] + int(position), position - int(position)
                flags[row, slot], weights[row, slot] = flag if is_known else NO_FLAG, 1 - rest
                flags[row, slot + 1], weights[row, slot + 1] = (
                    flag + 1 if rest and is_known else NO_FLAG,
                    rest,
                )
                slot += 2


class Curves:
    """A model's curves, laid out for the numbers that one graph stores."""

    def __init__(self, curves: Sequence[Curve], origins: np.ndarray, first_flag: int) -> None:
        self.columns = np.array([curve.column for curve in curves], np.int64)
        counts = np.array([curve.flags for curve in curves], np.int64)
        self.flags_of_a_row = 2 * int(np.count_nonzero(counts))
        self._tables = (
            offsets_of([len(curve.knots) for curve in curves]),
            np.array([knot - origins[curve.column] for curve in curves for knot in curve.knots], np.float64),
            np.array([level for curve in curves for level in curve.levels], np.float64),
            np.array(
                [at for curve in curves for at in curve.positions or [0] * len(curve.knots)], np.float64
            ),
            np.where(counts, first_flag + offsets_of(counts)[:-1], NO_FLAG).astype(np.int32),
        )

    def follow(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turns the numbers of `columns` into their values in place. Returns each row's flags and weights."""
        flags = np.empty((len(numbers), self.flags_of_a_row), np.int32)
        weights = np.empty(flags.shape, np.float32)
        _follow(numbers, *self._tables, flags, weights)
        return flags, weights
