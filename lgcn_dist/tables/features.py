"""Feature columns. Numbers, booleans and vectors make one matrix; categories are kept beside it."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.errors import InputError
from lgcn_dist.tables.problems import BadRows, listing, refuse_rows
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import common_kind, doubles, is_moment, names_or_numbers, seconds_of

MAX_WIDTH = 100_000
MAX_CATEGORIES = 100_000
_FAR, _SPREADS_AWAY = 1000, 16  # from zero, for a column to get an origin
_FIRST_ROWS, _SAMPLE_ROWS = 64, 256
_SECONDS_OF_A_DAY = 86_400
_TYPE_FIX = "A feature is a number, a boolean, a date, a string or a list of numbers. Convert the column."
_CATEGORY_FIX = "Categories are strings, booleans or whole numbers. Take it out of data.columns.categorical."
_NULL_VECTOR_FIX = "Give every row a vector, of zeros if need be."


class FeatureColumn(NamedTuple):
    name: str
    kind: Literal["number", "vector", "category"]
    width: int  # in the matrix of numbers
    origin: float = 0.0  # a number is stored as its distance from this


def _vector_width(table: Table, name: str) -> int:
    """The commonest length in the first rows. Every row is checked against it later."""
    first = table.head([name], _FIRST_ROWS).columns[name]
    lengths = pc.list_value_length(first.cast(pa.large_list(pa.float64()), safe=False))
    width = pc.mode(lengths.filter(pc.greater(lengths, 0)))
    if not len(width):
        raise InputError(
            f"{table.files[0].location}: column '{name}' has null or empty vectors in its first "
            f"{len(lengths)} rows. {_NULL_VECTOR_FIX}"
        )
    return width[0]["mode"].as_py()


def _origin(least: float, greatest: float) -> float:
    nearest = min(least, greatest, key=abs)
    return nearest if max(_FAR, _SPREADS_AWAY * (greatest - least)) < abs(nearest) < math.inf else 0.0


def _find_origins(table: Table, names: Sequence[str]) -> dict[str, float]:
    """For columns far from zero with a small spread: float32 holds a Unix time only to two minutes."""
    candidates = []
    # The first rows rule out most columns, which saves reading every footer again.
    for name, values in table.head(names, _FIRST_ROWS).columns.items() if names else ():
        first = doubles(values).to_numpy(zero_copy_only=False)
        first = first[np.isfinite(first)]
        if not len(first) or _origin(float(first.min()), float(first.max())):
            candidates.append(name)
    return {name: _origin(*ends) for name, ends in table.ranges(candidates).items()}


def describe_features(
    table: Table, names: Sequence[str], categorical: Sequence[str] = (), role: str = "features"
) -> list[FeatureColumn]:
    layout, moments = [], set()
    for name in names:
        found = table.types(name, role)
        if found and all(map(is_moment, found)) and name not in categorical:
            layout.append(FeatureColumn(name, "number", 1))
            moments.add(name)
            continue
        kind = common_kind(found, name, {"number", "boolean", "text", "list"}, _TYPE_FIX)
        if name in categorical:
            common_kind(found, name, {"number", "boolean", "text"}, _CATEGORY_FIX)
        if kind == "list":
            elements = {vector.value_type: file for vector, file in found.items()}
            for element, file in elements.items():
                common_kind({element: file}, f"{name}[]", {"number", "boolean"}, _TYPE_FIX)
            layout.append(FeatureColumn(name, "vector", _vector_width(table, name)))
        elif kind == "text" or name in categorical:
            layout.append(FeatureColumn(name, "category", 0))
        else:
            layout.append(FeatureColumn(name, "number", 1))
    if (width := sum(column.width for column in layout)) > MAX_WIDTH:
        raise InputError(
            f"{table.files[0].location}: the features are {width:,} wide, and the limit is "
            f"{MAX_WIDTH:,}. Hash or project {listing(names, 5)} to fewer numbers."
        )
    numbers = [column.name for column in layout if column.kind == "number" and column.name not in moments]
    origins = _find_origins(table, numbers)
    return [column._replace(origin=origins.get(column.name, 0.0)) for column in layout]


def origins_of(layout: Sequence[FeatureColumn]) -> np.ndarray:
    """For each column of the matrix."""
    return np.repeat([column.origin for column in layout], [column.width for column in layout])


def _floats(values: pa.Array, origin: float = 0.0) -> np.ndarray:
    """Null becomes NaN. Through float64, so that a number has one value whatever type it came in."""
    if is_moment(values.type):
        values = pc.divide(seconds_of(values), _SECONDS_OF_A_DAY)
    if origin:
        values = pc.subtract(doubles(values), origin)
    if values.type != pa.float32():
        values = doubles(values).cast(pa.float32(), safe=False)
    return values.to_numpy(zero_copy_only=False)


def _read_vectors(values: pa.Array, column: FeatureColumn) -> np.ndarray:
    name, width = column.name, column.width
    refuse_rows(name, "null vectors", _NULL_VECTOR_FIX, values.is_null())
    lengths = pc.list_value_length(values).to_numpy()
    what = f"ragged vectors, whose length is not {width},"
    refuse_rows(name, what, "Make all vectors the same length.", lengths != width)
    matrix = _floats(values.flatten()).reshape(len(values), width)
    if not np.isfinite(matrix).all():
        bad = ~np.isfinite(matrix).all(axis=1)
        refuse_rows(name, "NaN, null or infinite values", "Replace them with numbers within ±3e38.", bad)
    return matrix


def read_numbers(
    columns: Mapping[str, pa.Array], layout: Sequence[FeatureColumn], largest: float
) -> np.ndarray:
    """float32 of shape (rows, width), with NaN for a missing scalar."""
    parts = []
    for column in layout:
        values = columns[column.name]
        if column.kind == "category":
            continue
        if column.kind == "vector":
            part = _read_vectors(values, column)
        else:
            part = _floats(values, column.origin)[:, None]
            what = "infinite values, or numbers beyond ±3e38,"
            refuse_rows(column.name, what, "Replace them with null.", np.isinf(part[:, 0]))
        if largest < np.inf:
            too_large = (np.abs(part) > largest).any(axis=1)
            refuse_rows(column.name, "values too large for fp16", "Set data.precision=fp32.", too_large)
        parts.append(part)
    rows = len(next(iter(columns.values())))
    return parts[0] if len(parts) == 1 else np.hstack([np.empty((rows, 0), np.float32), *parts])


def sample_density(table: Table, layout: Sequence[FeatureColumn]) -> float:
    """The share of the numbers in the first rows that are not zero."""
    head = table.head([column.name for column in layout], _SAMPLE_ROWS)
    try:
        numbers = read_numbers(head.columns, layout, math.inf)
    except BadRows:
        return 1.0  # the first pass reports them, with a count
    return int(np.count_nonzero(numbers)) / max(1, numbers.size)


def read_categories(values: pa.Array, column: str) -> pa.Array:
    return names_or_numbers(values, column, _CATEGORY_FIX).cast(pa.large_string())
