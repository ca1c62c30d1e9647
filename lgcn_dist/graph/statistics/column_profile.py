"""A summary of one column's values that is small enough to be stored with a model."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from lgcn_dist.ops.rows import Ragged

LEVELS = (0.01, 0.05, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.95, 0.999)  # of the quantiles
_KEPT_CATEGORIES = 32
_MOST_POOLED = 1 << 17  # numbers of a vector column


class Numbers(BaseModel):
    """The known values of a numeric column. Of a vector column, all its numbers that are not zero."""

    quantiles: list[float]
    sizes: list[float]  # the quantiles of the absolute values that are not zero. Empty without any
    nonzero: float  # the share of the known values
    is_whole: bool
    distinct: int

    def quantile(self, level: float) -> float:
        return float(np.interp(level, LEVELS, self.quantiles))

    def size(self, level: float) -> float:
        return float(np.interp(level, LEVELS, self.sizes))


class ColumnProfile(BaseModel):
    name: str
    kind: Literal["number", "date", "vector", "element", "category", "tokens"]
    width: int = 1  # of a vector
    rows: int  # that were looked at
    known: float  # the share of them that are not null
    varied: float  # the share of the known ones that differ from the commonest value
    commonest: dict[str, float] = {}  # categories or tokens, with their shares
    numbers: Numbers | None = None

    @property
    def known_rows(self) -> float:
        return self.rows * self.known


def _quantiles(values: np.ndarray, counts: np.ndarray) -> list[float]:
    if not len(values):
        return []
    return np.quantile(values, LEVELS, weights=counts, method="inverted_cdf").tolist()


def _numbers(values: np.ndarray, counts: np.ndarray) -> Numbers | None:
    if not len(values):
        return None
    nonzero = values != 0
    return Numbers(
        quantiles=_quantiles(values, counts),
        sizes=_quantiles(np.abs(values[nonzero]), counts[nonzero]),
        nonzero=counts[nonzero].sum() / counts.sum(),
        is_whole=bool(np.all(values == np.round(values))),
        distinct=len(values),
    )


def _counted(name: str, kind: str, counts: np.ndarray, rows: int, **more: object) -> ColumnProfile:
    """Returns the profile of `rows` rows, in which each distinct known value occurs `counts` times."""
    known = int(counts.sum())
    shares = {"known": known / max(1, rows), "varied": 1 - counts.max() / known if known else 0}
    return ColumnProfile.model_validate({"name": name, "kind": kind, "rows": rows, **shares, **more})


def of_histogram(name: str, kind: str, values: np.ndarray, counts: np.ndarray, rows: int) -> ColumnProfile:
    return _counted(name, kind, counts, rows, numbers=_numbers(values, counts))


def of_numbers(name: str, kind: str, values: np.ndarray) -> ColumnProfile:
    """Returns the profile of a column of numbers, in which NaN is null."""
    return of_histogram(name, kind, *np.unique(values[values == values], return_counts=True), len(values))


def of_vectors(name: str, matrix: np.ndarray) -> ColumnProfile:
    rows, width = matrix.shape
    # Equal rows have equal sums of their weighted numbers, and others practically never do.
    signatures = np.einsum("ij,j->i", matrix, np.random.default_rng(0).random(width), dtype=np.float64)
    pooled = np.unique(matrix[matrix != 0][:_MOST_POOLED].astype(np.float64), return_counts=True)
    counts = np.unique(signatures, return_counts=True)[1]
    return _counted(name, "vector", counts, rows, width=width, numbers=_numbers(*pooled))


def commonest_of(names: Sequence[object] | np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """Returns the commonest names, in descending order, with their shares of all counts."""
    order = np.argsort(-counts, kind="stable")[:_KEPT_CATEGORIES]
    return {str(names[place]): float(counts[place] / counts.sum()) for place in order if counts[place]}


def of_tokens(name: str, tokens: Ragged) -> ColumnProfile:
    """Returns the profile of words, tags or hashed categories. A row without any counts as null."""
    lengths = np.diff(tokens.offsets)
    signatures = np.bincount(tokens.row_of_values(), np.sqrt(tokens.values + 1.0), len(lengths))[lengths > 0]
    hashes, counts = np.unique_counts(tokens.values)
    rows_of_each = np.unique_counts(signatures).counts
    return _counted(name, "tokens", rows_of_each, len(lengths), commonest=commonest_of(hashes, counts))


def of_categories(name: str, categories: Sequence[object], counts: np.ndarray, rows: int) -> ColumnProfile:
    return _counted(name, "category", counts, rows, commonest=commonest_of(categories, counts))
