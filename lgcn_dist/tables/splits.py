"""Which side a row is on: by a column, by a hash of its id, or by its time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.tables.problems import BadRows, refuse_rows
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import common_kind, doubles, is_moment, kind_of, read_text, seconds_of

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
NO_SPLIT = -1
SHARES = (8, 1, 1)  # in tenths

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
    "": NO_SPLIT,
}
_SPLIT_BY_TENTH = np.arange(3, dtype=np.int8).repeat(SHARES)
_SPLIT_FIX = "Use train, val, test or null."
_TIME_FIX = "A time is a number, a date, a timestamp, or text such as 2026-01-31 08:00:00."


def has_split(table: Table, name: str | None, optional: bool) -> bool:
    """A column that the user named must be there, unless `optional`."""
    if name is None or ((optional or name == "split") and not table.has(name)):
        return False
    common_kind(table.types(name, "split"), name, {"text"}, _SPLIT_FIX)
    return True


def read_splits(values: pa.Array, column: str) -> np.ndarray:
    text = pc.utf8_lower(pc.utf8_trim_whitespace(read_text(values, column))).fill_null("")
    spelling = pc.index_in(text, pa.array(_SPELLINGS, pa.large_string()))
    refuse_rows(column, "unknown splits", _SPLIT_FIX, spelling.is_null(), values)
    return np.array(list(_SPELLINGS.values()), np.int8)[spelling.to_numpy()]


def hashed_splits(keys: np.ndarray) -> np.ndarray:
    """By the id alone, so that a row keeps its side as the graph grows."""
    return _SPLIT_BY_TENTH[keys % 10]


def check_times(table: Table, name: str) -> None:
    found = {kind: file for kind, file in table.types(name, "timestamp").items() if not is_moment(kind)}
    common_kind(found, name, {"number", "text"}, _TIME_FIX)


def _parse_times(text: pa.Array, column: str) -> pa.Array:
    has_zone = pc.match_substring_regex(text, r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$")
    try:
        plain = pc.if_else(has_zone, None, text).cast(pa.timestamp("ns"))
        zoned = pc.if_else(has_zone, text, None).cast(pa.timestamp("ns", "UTC"))
    except pa.ArrowInvalid:
        odd = ~np.asarray(pc.match_substring_regex(text, r"^\d{4}-\d\d-\d\d").fill_null(True))
        raise BadRows(column, "unreadable times", _TIME_FIX, odd if odd.any() else ~odd, text) from None
    return pc.coalesce(plain, zoned.cast(plain.type))


def read_times(values: pa.Array, column: str) -> np.ndarray:
    """float64. Dates and timestamps become seconds since 1970."""
    moments = _parse_times(read_text(values, column), column) if kind_of(values.type) == "text" else values
    numbers = seconds_of(moments) if is_moment(moments.type) else doubles(moments)
    times = numbers.to_numpy(zero_copy_only=False)
    refuse_rows(column, "missing times", "Give every edge a time.", ~np.isfinite(times))
    return times
