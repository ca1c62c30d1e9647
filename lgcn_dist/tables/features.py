"""Feature columns. Numbers, dates and vectors make one matrix. Categories and hashes are kept beside it."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import Columns
from lgcn_dist.errors import InputError
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.tables.problems import BadRows, listing, refuse_rows
from lgcn_dist.tables.spelled import holds_text, read_spelled
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.tokens import MOST_OF_A_NODE, from_slots, hash_names, hash_words, items_of, to_slots
from lgcn_dist.tables.values import common_kind, doubles, is_moment, names_or_numbers, seconds_of

MAX_WIDTH = 100_000
MAX_CATEGORIES = 100_000  # a column with more is hashed
_FAR, _SPREADS_AWAY = 1000, 16  # from zero, for a column to get an origin
_FIRST_ROWS, _SAMPLE_ROWS = 64, 256
_SECONDS_OF_A_DAY = 86_400
_TYPE_FIX = (
    "A feature is a number, a boolean, a date, a string or a list of numbers or strings. Convert the column."
)
_CATEGORY_FIX = "Categories are strings, booleans or whole numbers. Take it out of data.columns.categorical."
_TEXT_FIX = "Free text is a string, or a list of strings. Take it out of data.columns.text."
_RAGGED_FIX = (
    "Make all vectors the same length. If they list ids, name the column in data.columns.categorical."
)
_NULL_VECTOR_FIX = "Give every row a vector, of zeros if need be."


FeatureKind = Literal["number", "date", "vector", "category", "hashed", "tags", "words"]
"""`hashed` is a category that has no list of its values."""


class FeatureColumn(NamedTuple):
    name: str
    kind: FeatureKind
    width: int  # in the matrix of numbers
    origin: float = 0.0  # a number is stored as its distance from this

    @property
    def holds_categories(self) -> bool:
        return self.kind in ("category", "hashed")

    @property
    def is_hashed(self) -> bool:
        return self.kind in MOST_OF_A_NODE

    def hashed(self) -> "FeatureColumn":
        """Returns the column with its categories, if it has any, hashed."""
        return self._replace(kind="hashed") if self.holds_categories else self


def commonest_length(vectors: pa.Array) -> int:
    """Returns 0 if all are null or empty."""
    lengths = pc.list_value_length(vectors.cast(pa.large_list(pa.float64()), safe=False))
    mode = pc.mode(lengths.filter(pc.greater(lengths, 0)))
    return mode[0]["mode"].as_py() if len(mode) else 0


def _vector_width(table: Table, name: str) -> int:
    """The commonest length in the first rows. Every row is checked against it later."""
    first = table.head([name], _FIRST_ROWS).columns[name]
    if not (width := commonest_length(first)):
        raise InputError(
            f"{table.files[0].location}: column '{name}' has null or empty vectors in its first "
            f"{len(first)} rows. {_NULL_VECTOR_FIX}"
        )
    return width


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


def _among(name: str, names: Sequence[str]) -> bool:
    return name.casefold() in map(str.casefold, names)


def node_feature_names(names: Columns, nodes: Table) -> list[str]:
    """Returns those in `features`, and then the other columns that are named as categorical or as text."""
    listed = names.features if names.features != ["features"] or nodes.has("features") else []
    others = dict.fromkeys(name for name in (*names.categorical, *names.text) if not _among(name, listed))
    return [*listed, *(name for name in others if not _among(name, names.edge_features))]


def _describe(table: Table, name: str, role: str, is_categorical: bool, is_text: bool) -> FeatureColumn:
    found = table.types(name, "text" if is_text else "categorical" if is_categorical else role)
    if is_text:
        if not table.text_parts(name):
            common_kind(
                {kind: file for kind, file in found.items() if not holds_text(kind)}, name, set(), _TEXT_FIX
            )
        return FeatureColumn(name, "words", 0)
    if found and all(map(is_moment, found)) and not is_categorical:
        return FeatureColumn(name, "date", 1)
    kind = common_kind(found, name, {"number", "boolean", "text", "list"}, _TYPE_FIX)
    if kind != "list":
        is_category = kind == "text" or is_categorical
        return FeatureColumn(name, "category", 0) if is_category else FeatureColumn(name, "number", 1)
    # Parts whose lists are all empty have no type of element.
    lists = {own: file for own, file in found.items() if own.value_type != pa.null()}
    if all(holds_text(own) or (is_categorical and pa.types.is_integer(own.value_type)) for own in lists):
        return FeatureColumn(name, "tags", 0)
    if is_categorical:
        common_kind(found, name, set(), _CATEGORY_FIX)
    for own, file in lists.items():
        common_kind({own.value_type: file}, f"{name}[]", {"number", "boolean"}, _TYPE_FIX)
    return FeatureColumn(name, "vector", _vector_width(table, name))


def check_width(table: Table, layout: Sequence[FeatureColumn]) -> None:
    if (width := sum(column.width for column in layout)) > MAX_WIDTH:
        raise InputError(
            f"{table.files[0].location}: the features are {width:,} wide, and the limit is "
            f"{MAX_WIDTH:,}. Hash or project {listing([own.name for own in layout], 5)} to fewer numbers."
        )


def describe_features(
    table: Table,
    names: Sequence[str],
    categorical: Sequence[str] = (),
    text: Sequence[str] = (),
    role: str = "features",
) -> list[FeatureColumn]:
    """Returns the columns as their types and the settings say. `feature_kinds.py` then looks into strings."""
    table.accept_names(name for name in names if _among(name, [*categorical, *text]))
    layout = [_describe(table, name, role, _among(name, categorical), _among(name, text)) for name in names]
    check_width(table, layout)
    origins = _find_origins(table, [column.name for column in layout if column.kind == "number"])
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
    refuse_rows(name, what, _RAGGED_FIX, lengths != width)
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
        if not column.width:
            continue
        values = read_spelled(columns[column.name], column.name, column.kind)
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


def sample_text_bytes(table: Table | None, layout: Sequence[FeatureColumn]) -> int:
    """Returns about what a row's words and tags take while they are split and hashed."""
    if not (table and (names := [column.name for column in layout if column.kind in ("tags", "words")])):
        return 0
    columns = table.head(names, _SAMPLE_ROWS).columns.values()
    return sum(64 + 4 * values.nbytes // len(values) for values in columns)


def read_categories(values: pa.Array, column: str) -> pa.Array:
    return names_or_numbers(values, column, _CATEGORY_FIX).cast(pa.large_string())


def read_tokens(values: pa.Array, column: FeatureColumn, most: Mapping[str, int] = MOST_OF_A_NODE) -> Ragged:
    """Returns the distinct hashes of each row's words, tags or category."""
    if column.kind == "words":
        return hash_words(values, column.name, most["words"])
    rows, items = items_of(read_spelled(values, column.name, "tags") if column.kind == "tags" else values)
    return hash_names(rows, read_categories(items, column.name), len(values), most[column.kind])


def read_slots(
    columns: Mapping[str, pa.Array], layout: Sequence[FeatureColumn], most: Mapping[str, int]
) -> list[np.ndarray]:
    """Returns a matrix of hashes for each hashed column, as wide as `most` says for its kind."""
    return [to_slots(read_tokens(columns[c.name], c, most), most[c.kind]) for c in layout if c.is_hashed]


def split_slots(
    matrix: np.ndarray, layout: Sequence[FeatureColumn], most: Mapping[str, int]
) -> tuple[list[Ragged], np.ndarray]:
    """Takes rows that begin with what `read_slots` gave. Returns each column's hashes, and the rest."""
    *slots, rest = np.split(
        matrix, np.cumsum([most[c.kind] for c in layout if c.is_hashed], dtype=int), axis=1
    )
    return list(map(from_slots, slots)), rest
