"""Numbers, dates, vectors and tags that a table holds as strings."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.tables.problems import BadRows
from lgcn_dist.tables.text.forms import FORMS, without_missing
from lgcn_dist.tables.values import kind_of, read_text

_FORMS_OF_KIND = {
    "number": ["number"],
    "date": ["time", "zoned time"],
    "vector": ["number list"],
    "tags": ["name list"],
}
SPELLED_KINDS = tuple(_FORMS_OF_KIND)
SPELLING_FIX = (
    "Write numbers as 1234.5, dates as 2026-01-31 and vectors as [1.5, 2], and leave unknown values empty. "
    "If they are names, list the column in data.columns.categorical."
)

_BRACKETS = [(r"(?s)^[({](.*)[)}]$", r"[\1]")]  # as Python prints a tuple, and PostgreSQL an array
_RESPELLINGS = {
    "date": [
        (r"^((?:19|20)\d\d)([01]\d)([0-3]\d)$", r"\1-\2-\3"),
        (r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)( |T|$)", r"\1-0\2-0\3\4"),
        (r"^(\d{4})-0?(\d\d)-0?(\d\d)", r"\1-\2-\3"),
        (r" (UTC|GMT)$", "Z"),
        (r"(\.\d{6})\d+", r"\1"),
    ],
    "vector": _BRACKETS,
    "tags": _BRACKETS,
}
_TRIES_FOR_EXAMPLES = 5


def holds_text(kind: pa.DataType) -> bool:
    """Whether it is a string, or a list of strings."""
    while kind_of(kind) == "list" or pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind_of(kind) == "text"


def parse_as(text: pa.Array, kind: str) -> pa.Array | None:
    """Returns the values that the strings spell, or None unless all are of that kind or missing."""
    cells = pc.utf8_trim_whitespace(text).cast(pa.string())
    for pattern, replacement in _RESPELLINGS.get(kind, ()):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    for form in _FORMS_OF_KIND[kind]:
        with suppress(pa.ArrowInvalid):
            return FORMS[form].parse(cells)
    return None


def as_cells(values: pa.Array, column: str) -> pa.Array:
    """Returns large strings. A list of strings is spelled as one vector."""
    if kind_of(values.type) != "list":
        return read_text(values, column)
    opening, comma, closing, nothing = pa.array(["[", ",", "]", ""], pa.large_string())
    joined = pc.binary_join(values.cast(pa.large_list(pa.large_string())), comma)
    return pc.binary_join_element_wise(opening, joined, closing, nothing)


def known_cells(cells: pa.Array) -> pa.Array:
    return without_missing(pc.utf8_trim_whitespace(cells).cast(pa.string())).drop_null()


def _first_strays(cells: pa.Array, kind: str, most: int) -> list[int]:
    """Finds rows of another kind by halving, since a cast that fails does not say where."""
    if not most or parse_as(cells, kind) is not None:
        return []
    if len(cells) == 1:
        return [0]
    half = len(cells) // 2
    found = _first_strays(cells[:half], kind, most)
    return found + [half + row for row in _first_strays(cells[half:], kind, most - len(found))]


def read_spelled(values: pa.Array, column: str, kind: str) -> pa.Array:
    """Returns typed values. Those that have a type already are left as they are."""
    if not holds_text(values.type) or (kind == "tags" and kind_of(values.type) == "list"):
        return values
    cells = as_cells(values, column)
    if (parsed := parse_as(cells, kind)) is not None:
        return parsed
    strays = cells.take(pa.array(_first_strays(cells, kind, _TRIES_FOR_EXAMPLES), pa.int64()))
    is_stray = pc.is_in(cells, strays) if len(strays) else cells.is_valid()  # else it mixes two spellings
    what = f"text that is no {'list of tags' if kind == 'tags' else kind} like the others"
    raise BadRows(column, what, SPELLING_FIX, np.asarray(is_stray), cells)
