"""Which side a row is on: by a column, by a hash of its id, or by its time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.errors import InputError
from lgcn_dist.tables.problems import BadRows, refuse_rows
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.text.forms import MISSING
from lgcn_dist.tables.values import common_kind, doubles, is_moment, kind_of, read_text, seconds_of

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
NO_SPLIT = -1
SHARES = (8, 1, 1)  # in tenths

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(("", *map(str.lower, MISSING)), NO_SPLIT),
}
_SPLIT_BY_TENTH = np.arange(3, dtype=np.int8).repeat(SHARES)
_UNITS = {"days": 1 / 86_400, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}  # in a second
_OTHER_UNIT = 10  # a cut that is so many times too large or too small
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
    short = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")  # nanoseconds would end in 2262
    try:
        plain = pc.if_else(has_zone, None, short).cast(pa.timestamp("us"))
        zoned = pc.if_else(has_zone, short, None).cast(pa.timestamp("us", "UTC"))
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


def check_cuts(table: Table, name: str, cuts: Sequence[float], for_training: bool) -> None:
    """Refuses cuts in another unit than the times. As a rule the first rows show that they are not."""
    least, greatest = np.inf, -np.inf
    for batch in table.batches([name]):
        try:
            times = read_times(batch.columns[name], name)
        except BadRows:
            return  # the first pass reports them, with a count
        least, greatest = min(least, times.min()), max(greatest, times.max())
        # Edges that are only scored may all come after the cuts.
        is_early = cuts[0] <= least and (for_training or _OTHER_UNIT * abs(cuts[1]) < least)
        if not is_early and cuts[0] <= _OTHER_UNIT * max(1, abs(greatest)):
            return
    fix = "Give the cuts in the column's unit."
    for unit, scale in _UNITS.items():
        if least < cuts[0] * scale <= greatest:
            fix = f"If the column is in {unit}, set data.cuts=[{cuts[0] * scale:.0f},{cuts[1] * scale:.0f}]."
    raise InputError(
        f"data.cuts is {cuts[0]:.15g} and {cuts[1]:.15g}, but column '{name}' of {table.files[0].location} "
        f"runs from {least:.15g} to {greatest:.15g}, so {'no' if is_early else 'every'} edge is for "
        f"training. A date stands for its seconds since 1970. {fix}"
    )
