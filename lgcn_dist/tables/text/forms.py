"""The forms that the cells of a column can take, and how each becomes typed values."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
QUOTED = "\ufdd0"  # put before one of those that stood in quotes; Unicode keeps it for such inner use
# Among words, these are words.
_MISSING_NUMBER = (*MISSING, *(QUOTED + mark for mark in MISSING), "None", "none", "na", "NAN", "Null", "NaT")
_TRIAL_CELLS = 16


def without_missing(cells: pa.Array, marks: tuple[str, ...] = _MISSING_NUMBER) -> pa.Array:
    blank = pc.is_in(cells, pa.array(["", *marks]))
    return pc.if_else(blank, None, cells) if blank.true_count else cells


def _require(holds: pa.Array) -> None:
    if holds.false_count:
        raise pa.ArrowInvalid("a cell has another form")


def _nothing(cells: pa.Array, _: pa.DataType) -> pa.Array:
    _require(cells.is_null())
    return pa.nulls(len(cells))


def _integers(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """Only those that would be written back the same: not 007, -0 or 0x1F."""
    values = cells.cast(kind)
    _require(pc.equal(values.cast(pa.string()), cells))
    return values


def _numbers(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    values = cells.cast(kind)
    _require(pc.invert(pc.match_substring_regex(cells, r"^0\d+$")))  # 007 may be a code
    return values


def _whole_floats(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """As pandas writes integers beside a null."""
    _require(pc.ends_with(cells, ".0"))
    return _integers(pc.utf8_slice_codeunits(cells, 0, -2), pa.int64()).cast(kind)


def _with_commas(pattern: str) -> Callable[[pa.Array, pa.DataType], pa.Array]:
    def read(cells: pa.Array, kind: pa.DataType) -> pa.Array:
        _require(pc.match_substring_regex(cells, pattern))
        return _numbers(pc.replace_substring(cells, ",", "."), kind)

    return read


def _booleans(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    _require(pc.match_substring_regex(cells, "^(true|false)$", ignore_case=True))
    return cells.cast(kind)


def _lists(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """`[1, 2]`, or `[1 2]` as NumPy prints it."""
    _require(pc.and_(pc.starts_with(cells, "["), pc.ends_with(cells, "]")))
    inside = pc.ascii_trim_whitespace(pc.utf8_slice_codeunits(cells, 1, -1))
    inside = pc.if_else(pc.equal(inside, ""), None, inside)
    of_names = kind.value_type == pa.string()
    if of_names or pc.match_substring(inside, ",").true_count:
        parts = pc.split_pattern(inside, ",")
    else:
        parts = pc.ascii_split_whitespace(inside)
    items = pc.ascii_trim_whitespace(parts.values)
    if of_names:
        _require(pc.match_substring_regex(items, r"""^("[^"\\]*"|'[^'\\]*')$"""))
        items = pc.utf8_slice_codeunits(items, 1, -1)
    else:
        items = without_missing(items).cast(kind.value_type)
    return pa.ListArray.from_arrays(parts.offsets, items, kind, mask=cells.is_null())


def _empty_lists(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    _require(pc.equal(cells, "[]"))
    return _lists(cells, kind)


class Form(NamedTuple):
    type: pa.DataType
    read: Callable[[pa.Array, pa.DataType], pa.Array] = pc.cast
    missing: tuple[str, ...] = _MISSING_NUMBER

    def parse(self, cells: pa.Array) -> pa.Array:
        """Raises ArrowInvalid unless every cell has this form."""
        values = self.read(without_missing(cells, self.missing), self.type)
        return pc.replace_substring(values, QUOTED, "") if self.type == pa.string() else values


FORMS = {  # in the order in which they are tried
    "empty": Form(pa.null(), _nothing),
    "integer": Form(pa.int64(), _integers),
    "unsigned": Form(pa.uint64(), _integers),
    "whole float": Form(pa.float64(), _whole_floats),
    "number": Form(pa.float64(), _numbers),
    "comma or thousands": Form(pa.float64(), _with_commas(r"^-?(\d+|[1-9]\d{0,2},\d{3})$")),
    "decimal comma": Form(pa.float64(), _with_commas(r"^[-+]?\d+(,\d+)?([eE][-+]?\d+)?$")),
    "boolean": Form(pa.bool_(), _booleans),
    "time": Form(pa.timestamp("us")),
    "zoned time": Form(pa.timestamp("us", "UTC")),
    "empty list": Form(pa.list_(pa.int64()), _empty_lists),
    "integer list": Form(pa.list_(pa.int64()), _lists),
    "number list": Form(pa.list_(pa.float64()), _lists),
    "name list": Form(pa.list_(pa.string()), _lists),
    "text": Form(pa.string(), missing=MISSING),
    "as typed": Form(pa.string(), missing=()),
}
ID_NUMBERS = ("empty", "integer", "unsigned", "whole float")  # one spelling for each value
_ALSO_READS = {
    "unsigned": {"integer"},
    "number": {"integer", "unsigned", "whole float"},
    "decimal comma": {"integer", "comma or thousands"},
    "integer list": {"empty list"},
    "number list": {"empty list", "integer list"},
    "name list": {"empty list"},
}


def parse_any(cells: pa.Array) -> tuple[str, pa.Array]:
    """The first form that all the cells have, and their values in it."""
    trial = cells.drop_null()[:_TRIAL_CELLS]
    for name, form in FORMS.items():
        with suppress(pa.ArrowInvalid):
            form.parse(trial)  # a cast that fails is slow
            return name, form.parse(cells)
    raise AssertionError("any cell is text")


def common_form(found: set[str], has_negatives: bool) -> str:
    """The first form that reads all those found in a column's batches and files."""
    if found - {"empty", "integer"} == {"comma or thousands"}:
        return "text"
    form = next((form for form in FORMS if found <= {"empty", form, *_ALSO_READS.get(form, ())}), "text")
    return "number" if form == "unsigned" and has_negatives else form
