"""Whole numbers, such as degrees, counted by value. There are far fewer values than nodes."""

from collections import Counter
from typing import TypedDict

import numpy as np


class Bin(TypedDict):
    least: int
    most: int
    count: int


class Distribution(TypedDict):
    count: int
    mean: float
    least: int
    median: int
    p99: int
    most: int
    bins: list[Bin]  # 0, 1, 2 to 3, 4 to 7 and so on


class Histogram:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def add(self, values: np.ndarray) -> None:
        distinct, counts = np.unique(values, return_counts=True)
        self._counts.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))

    def summary(self) -> Distribution:
        values, counts = np.array(sorted(self._counts.items())).T
        total = int(counts.sum())
        median, p99 = values[np.searchsorted(counts.cumsum(), [0.5 * total, 0.99 * total])].tolist()
        bits = np.frexp(values)[1]
        return Distribution(
            count=total,
            mean=int(values @ counts) / total,
            least=int(values[0]),
            median=median,
            p99=p99,
            most=int(values[-1]),
            bins=[
                Bin(least=2**length // 2, most=2**length - 1, count=int(counts[bits == length].sum()))
                for length in range(bits[0], bits[-1] + 1)
            ],
        )
