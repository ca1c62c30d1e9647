"""Fits `model.scaling=robust` to a sample of a graph's numbers. docs/features.md gives the rules."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from lgcn_dist.graph.manifest import FeatureInfo
from lgcn_dist.graph.sparse import take_columns, unpack
from lgcn_dist.ops.rows import Column, Ragged, offsets_of
from lgcn_dist.tables.features import origins_of
from lgcn_dist.training.curves import FEW_ROWS, Curve, Distinct
from lgcn_dist.training.cycles import Cycle, fit_cycles

MOST_DAMPED = 5.0  # what 31 times a sparse column's usual number comes to

_NARROW = 32  # a wider vector is never taken for a row of a table
_NARROWEST_EMBEDDING = 5
_MOST_BENT_COLUMNS = 256  # the flags of more would cost a step several times its time
_MOST_PIECES = 32
_FEWEST_DATES = 16
_OTHER_UNITS = 16  # times larger or smaller
_SMALLEST_SPREAD = 1e-30


class RobustScaling(NamedTuple):
    shift: np.ndarray
    scale: np.ndarray  # 0 for a column that follows a curve
    curves: list[Curve]
    cycles: list[Cycle]


def _inverse(spread: np.ndarray) -> np.ndarray:
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > _SMALLEST_SPREAD)


def _distinct(numbers: np.ndarray, features: FeatureInfo, column: int) -> Distinct:
    """A column that varies in only a few rows may be constant in the sample. The manifest then stands in."""
    found = Distinct.of(numbers)
    if len(found.values) > 1:
        return found
    mean, deviation = features.mean[column], features.deviation[column]
    usual = found.values[0] if len(found.values) else mean
    if not deviation:
        return Distinct(np.array([usual]), np.ones(1))
    # Where a rare value would have to lie, beside the usual one, to give this mean and deviation.
    distance = mean - usual + deviation**2 / (mean - usual) if mean != usual else deviation
    return Distinct.of(np.append(np.full(max(1, len(numbers)), usual), usual + distance))


def _usual_magnitudes(numbers: Ragged, features: FeatureInfo) -> np.ndarray:
    """Each column's median non-zero, or the median of the distinct ones where a sentinel is commonest."""
    columns, values = unpack(numbers.values)
    magnitudes = np.abs(values).view(np.uint32)  # which sort as the floats do
    entries = np.sort((columns.astype(np.int64) << 32 | magnitudes)[~np.isnan(values)])
    usual = np.array(features.largest)
    for listed in (entries, entries[np.diff(entries, prepend=-1) != 0]):
        bounds = np.searchsorted(listed >> 32, np.arange(features.width + 1))
        found = np.flatnonzero(np.diff(bounds))
        medians = listed[(bounds[found] + bounds[found + 1] - 1) // 2].astype(np.uint32).view(np.float32)
        usual[found] = np.minimum(usual[found], medians)
    return usual


def _sparse_units(numbers: Ragged, features: FeatureInfo, nonzeros: np.ndarray) -> np.ndarray:
    """The entries of a vector share one unit unless they differ widely, which keeps weights like tf-idf."""
    units = _usual_magnitudes(numbers, features)
    bounds = np.cumsum([column.width for column in features.columns])[:-1]
    for own, counts in zip(np.split(units, bounds), np.split(nonzeros, bounds), strict=True):
        if counts.any():
            shared = np.quantile(own, 0.5, weights=counts, method="inverted_cdf")
            own[(shared < _OTHER_UNITS * own) & (own < _OTHER_UNITS * shared)] = shared
    return units


def _is_tabular(numbers: Column, features: FeatureInfo) -> np.ndarray:
    """Marks the scalars, and the entries of those narrow vectors that are no embeddings."""
    widths = [column.width for column in features.columns]
    is_tabular = np.repeat(np.array(widths) <= _NARROW, widths)
    for start, stop in itertools.pairwise(offsets_of(widths)) if isinstance(numbers, np.ndarray) else ():
        if _NARROWEST_EMBEDDING <= stop - start <= _NARROW:
            is_tabular[start:stop] = not _looks_like_an_embedding(np.asarray(numbers)[:, start:stop])
    return is_tabular


def _looks_like_an_embedding(vectors: np.ndarray) -> bool:
    """Whether all entries are continuous and about equally spread. Those gain little from flags."""
    if len(vectors) < 2:
        return False
    low, lower_middle, upper_middle, high = np.quantile(
        vectors, [0.1, 0.45, 0.55, 0.9], axis=0, method="nearest"
    )
    spreads = high.astype(np.float64) - low
    are_whole = (vectors == np.floor(vectors)).mean(axis=0) > 0.2
    return bool(
        (lower_middle < upper_middle).all() and not are_whole.any() and spreads.max() < 4 * spreads.min()
    )


def _pieces(labels: int, columns: int) -> int:
    """As with a histogram's bins, the best number grows as the root of the examples that there are."""
    if columns > _MOST_BENT_COLUMNS:
        return 0
    return min(_MOST_PIECES, int(0.4 * math.sqrt(labels / max(1, columns))))


def fit_robust(
    features: FeatureInfo, numbers: Column, is_training: np.ndarray, labels: int, bends: bool
) -> RobustScaling:
    """`numbers` are the sample's stored rows. With `bends`, more `labels` give a column more flags."""
    origins, widths = origins_of(features.columns), [column.width for column in features.columns]
    is_tabular = _is_tabular(numbers, features)
    is_date = np.repeat([column.kind == "date" for column in features.columns], widths)
    shift, spread = np.zeros(features.width), np.zeros(features.width)
    if isinstance(numbers, Ragged):
        # Zeros must stay zeros, but for the columns that are dense in themselves.
        nonzeros = np.bincount(unpack(numbers.values)[0], minlength=features.width)
        is_tabular &= (2 * nonzeros >= len(numbers.offsets)) | (origins != 0) | is_date
        spread = np.where(is_tabular, 0, _sparse_units(numbers, features, nonzeros))
        columns = np.flatnonzero(is_tabular)
        matrix = take_columns(numbers, columns, features.width)
    else:
        columns, matrix = np.arange(features.width), numbers.astype(np.float32, copy=False)

    curves, cycles, pieces = [], list[Cycle](), _pieces(labels, int(is_tabular.sum())) if bends else 0
    for column, sample in zip(columns.tolist(), matrix.T, strict=True):
        if is_date[column]:
            # No label teaches what later dates mean, so the curve ends with the dates of the training rows.
            trained = sample[is_training & ~np.isnan(sample)]
            sample = trained if len(trained) >= _FEWEST_DATES else sample
            cycles += fit_cycles(column, sample, labels)
        found = _distinct(sample, features, column)
        is_far = found.is_far()
        is_wild = found.counts[is_far].sum() > FEW_ROWS * found.counts.sum() or found.is_sentinel().any()
        if len(found.values) > 2 and (is_tabular[column] or is_wild):
            curves.append(Curve.fit(column, found, origins[column], pieces if is_tabular[column] else 0))
        elif len(found.values) == 2 and features.sparse:
            curves.append(Curve.fit(column, found, origins[column], 0))
        elif len(found.values) > 1:
            shift[column], spread[column] = found.where(~is_far).mean_and_spread()
    return RobustScaling(shift + origins * (spread > 0), _inverse(spread), curves, cycles)
