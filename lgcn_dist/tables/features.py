"""Feature columns. Numbers, booleans and vectors make one matrix; categories are kept beside it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import Columns
from lgcn_dist.errors import InputError
from lgcn_dist.tables.problems import refuse_rows
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import common_kind, names_or_numbers

MAX_WIDTH = 100_000
MAX_CATEGORIES = 100_000
_TYPE_FIX = "A feature is a number, a boolean, a string or a list of numbers. Convert the column."


class FeatureColumn(NamedTuple):
    name: str
    kind: Literal["number", "vector", "category"]
    width: int  # in the matrix of numbers


def _vector_width(table: Table, name: str) -> int:
    """The commonest length in the first rows. Every row is checked against it later."""
    lengths = pc.list_value_length(
        table.head([name], 64).columns[name].cast(pa.large_list(pa.float64()), False)
    )
    width = pc.mode(lengths.filter(pc.greater(lengths, 0)))
    if not len(width):
        raise InputError(f"{table.files[0].location}: column '{name}' begins with null or empty vectors.")
    return width[0]["mode"].as_py()


def describe_features(table: Table, columns: Columns) -> list[FeatureColumn]:
    layout = []
    for name in columns.features:
        found = table.types(name, "features")
        kind = common_kind(found, name, {"number", "boolean", "text", "list"}, _TYPE_FIX)
        if kind == "list":
            elements = {vector.value_type: file for vector, file in found.items()}
            for element, file in elements.items():
                common_kind({element: file}, f"{name}[]", {"number", "boolean"}, _TYPE_FIX)
            layout.append(FeatureColumn(name, "vector", _vector_width(table, name)))
        elif kind == "text" or name in columns.categorical:
            layout.append(FeatureColumn(name, "category", 0))
        else:
            layout.append(FeatureColumn(name, "number", 1))
    if (width := sum(column.width for column in layout)) > MAX_WIDTH:
        raise InputError(f"{table.setting}: the features are {width:,} wide, and the limit is {MAX_WIDTH:,}.")
    return layout


def _floats(values: pa.Array) -> np.ndarray:
    """Null becomes NaN. Through float64, so that a number has one value whatever type it came in."""
    if values.type != pa.float32():
        values = values.cast(pa.float64(), safe=False).cast(pa.float32(), safe=False)
    return values.to_numpy(zero_copy_only=False)


def _read_vectors(values: pa.Array, column: FeatureColumn) -> np.ndarray:
    name, width = column.name, column.width
    refuse_rows(name, "null vectors", "Give every node a vector, of zeros if need be.", values.is_null())
    lengths = pc.list_value_length(values).to_numpy()
    what = f"ragged vectors, of another length than {width},"
    refuse_rows(name, what, "Make all vectors the same length.", lengths != width)
    matrix = _floats(values.flatten()).reshape(len(values), width)
    if not np.isfinite(matrix).all():
        bad = ~np.isfinite(matrix).all(axis=1)
        refuse_rows(name, "NaN, null or infinite values", "Replace them with numbers.", bad)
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
            part = _floats(values)[:, None]
            refuse_rows(column.name, "infinite values", "Replace them with null.", np.isinf(part[:, 0]))
        if largest < np.inf:
            too_large = (np.abs(part) > largest).any(axis=1)
            refuse_rows(column.name, "values too large for fp16", "Set data.precision=fp32.", too_large)
        parts.append(part)
    rows = len(columns[layout[0].name])
    return parts[0] if len(parts) == 1 else np.hstack([np.empty((rows, 0), np.float32), *parts])


def read_categories(values: pa.Array, column: str) -> pa.Array:
    fix = "Categories are strings, booleans or whole numbers. Take it out of data.columns.categorical."
    return names_or_numbers(values, column, fix).cast(pa.large_string())
