"""What a pass learns about labels that are quantities. None of it depends on the order of the rows."""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lgcn_dist.graph.labels import Histogram, Marker, Spread
from lgcn_dist.tables.label_values import MARKERS

_Sums = Sequence[float]  # a count, a mean, and the sum of squared distances from it
_MOST_BINS = 2048
_LARGEST = sys.float_info.max  # JSON has no infinity


def _sums_of(values: np.ndarray) -> _Sums:
    return [len(values), values.mean(), values.var() * len(values)]


def _merged(first: _Sums, second: _Sums) -> _Sums:
    count, gap = first[0] + second[0], second[1] - first[1]
    return [
        count,
        first[1] + gap * second[0] / count,
        first[2] + second[2] + gap**2 * first[0] * second[0] / count,
    ]


def _spread(sums: _Sums) -> Spread:
    """Rounded, because the last digits depend on the order of the rows."""
    count, mean, squares = sums
    deviation = float(f"{math.sqrt(squares / count):.4g}")
    if deviation <= 1e-12 * abs(mean):
        return Spread(mean=float(f"{mean:.10g}"), deviation=0)
    return Spread(mean=round(mean, 4 - math.floor(math.log10(deviation))), deviation=deviation)


class _Bins:
    """Counts numbers with as few of their last bits dropped as leaves at most `_MOST_BINS` distinct ones."""

    def __init__(self) -> None:
        self.values, self.counts, self.dropped = np.empty(0), np.empty(0, np.int64), 0

    def add(self, values: np.ndarray, counts: np.ndarray, dropped: int = 0) -> None:
        values, counts = np.concatenate([self.values, values]), np.concatenate([self.counts, counts])
        order = np.argsort(values)
        values, self.dropped = values[order], max(self.dropped, dropped)
        while True:
            cut = (values.view(np.uint64) >> self.dropped << self.dropped).view(np.float64)
            starts = np.flatnonzero(np.diff(cut, prepend=-np.inf))
            if len(starts) <= _MOST_BINS:
                break
            self.dropped += 1
        self.values, self.counts = cut[starts] + 0.0, np.add.reduceat(counts[order], starts)  # no -0.0


class QuantityTally:
    def __init__(self) -> None:
        self._sums: dict[str, _Sums] = {}
        self._bins = _Bins()
        self._least = _LARGEST
        self._markers = {"train": Counter[float](), "held_out": Counter[float]()}
        self._others = _LARGEST, -_LARGEST  # the range of the labels that are no markers

    def add_rows(self, train: np.ndarray, held_out: np.ndarray) -> None:
        for name, labels in (("train", train), ("held_out", held_out)):
            is_marker = np.isin(labels, MARKERS)
            self._markers[name].update(dict(np.transpose(np.unique_counts(labels[is_marker])).tolist()))
            self._widen(labels[~is_marker].min(initial=_LARGEST), labels[~is_marker].max(initial=-_LARGEST))
        if not len(train):
            return
        least, forms = float(train.min()), {"plain": train}
        if least >= 0:
            forms |= {"log1p": np.log1p(train)} | ({"log": np.log(train)} if least else {})
        self._add_sums(least, {name: _sums_of(form) for name, form in forms.items()})
        self._bins.add(train, np.ones(len(train), np.int64))

    def _widen(self, least: float, most: float) -> None:
        self._others = float(min(self._others[0], least)), float(max(self._others[1], most))

    def _add_sums(self, least: float, by_form: Mapping[str, _Sums]) -> None:
        self._least = min(self._least, least)
        for name, sums in by_form.items():
            self._sums[name] = _merged(self._sums[name], sums) if name in self._sums else sums

    def add(self, found: Mapping[str, Any]) -> None:
        """Adds what `as_json` gave in another task."""
        self._add_sums(found["least"], found["sums"])
        self._bins.add(np.array(found["values"]), np.array(found["counts"], np.int64), found["dropped"])
        self._widen(*found["others"])
        for name, counts in self._markers.items():
            counts.update(dict(found["markers"][name]))

    def as_json(self) -> dict[str, Any]:
        return {
            "least": self._least,
            "sums": self._sums,
            "values": self._bins.values.tolist(),
            "counts": self._bins.counts.tolist(),
            "dropped": self._bins.dropped,
            "others": self._others,
            "markers": {name: list(counts.items()) for name, counts in self._markers.items()},
        }

    def summary(self) -> dict[str, Any]:
        """Returns the fields of `LabelInfo` that describe a quantity."""
        if not (examples := self._bins.counts.sum()):
            return {}
        train, held_out = self._markers.values()
        return {
            "least": self._least,
            "spreads": {name: _spread(sums) for name, sums in self._sums.items() if sums[0] == examples},
            "histogram": Histogram(values=self._bins.values.tolist(), counts=self._bins.counts.tolist()),
            "markers": [
                Marker(value=value, train=train[value], held_out=held_out[value])
                for value in sorted(train | held_out)
            ],
            "unmarked": self._others if self._others[0] <= self._others[1] else None,
        }
