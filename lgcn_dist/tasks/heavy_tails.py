"""How a quantity is scaled where a few of its labels would decide the squared error."""

from typing import Any

import numpy as np

from lgcn_dist.graph.labels import Histogram

_FEWEST_TO_JUDGE = 50
# The share of the variance that the farthest hundredth of the labels holds is 0.08 in a normal
# distribution, 0.22 in an exponential one, and 0.55 in a log-normal one whose logarithm has deviation 1.
_FARTHEST, _HEAVY = 0.01, 1 / 3
_MANY_ZEROS = 0.25
_NORMAL_DECILES = 2.563  # the distance from the first decile to the ninth, in deviations


def _deciles(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Returns the first decile, the median and the ninth decile."""
    return np.quantile(values, [0.1, 0.5, 0.9], weights=counts, method="inverted_cdf").tolist()


def _moments(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    mean = np.average(values, weights=counts)
    return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=counts)))


def _is_heavy(values: np.ndarray, counts: np.ndarray) -> bool:
    squares = (values - np.average(values, weights=counts)) ** 2
    order = np.argsort(-squares)
    farthest = np.diff(np.minimum(counts[order].cumsum(), max(1, _FARTHEST * counts.sum())), prepend=0)
    if squares[order] @ farthest > _HEAVY * (squares @ counts):
        return True
    # Wild labels of one size may be more than a hundredth.
    low, _, high = _deciles(values, counts)
    return 0 < high - low < _moments(values, counts)[1]


def _for_mostly_zeros(values: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    """A typical label would be 0 here, so the model must estimate the mean. Only wild labels are cut."""
    low, _, high = _deciles(values[values > 0], counts[values > 0])
    most = high * max(high / low, 10)
    if values[-1] <= most:
        return {}
    shift, scale = _moments(np.minimum(values, most), counts)
    return {"shift": shift, "scale": scale, "most": most}


def fit_heavy_tails(histogram: Histogram) -> dict[str, Any]:
    """Returns the fields of a `TargetCard` that change, which are none for well-behaved labels."""
    values, counts = np.array(histogram.values), np.array(histogram.counts)
    if counts.sum() < _FEWEST_TO_JUDGE or not _is_heavy(values, counts):
        return {}
    low, middle, high = _deciles(values, counts)
    if low == 0 < values[-1] and counts[values == 0].sum() >= _MANY_ZEROS * counts.sum():
        return _for_mostly_zeros(values, counts)
    if low == high:
        return {}
    origin, knee = middle, high - low
    if low >= 0 and high - middle > 2.5 * (middle - low):  # skewed throughout, as amounts and counts are
        origin, knee = low - (middle - low) / 2, (middle - low) / 2
        origin = max(origin, 0.0)
    first, shift, last = np.arcsinh((np.array([low, middle, high]) - origin) / knee).tolist()
    scale, most = (last - first) / _NORMAL_DECILES, float(values[-1])
    return {
        "transform": "asinh",
        "origin": origin,
        "knee": knee,
        "shift": shift,
        "scale": scale,
        "most": most,
    }
