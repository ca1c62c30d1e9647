"""Single labels: those that mean unknown, and numbers that are written as text."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.tables.values import doubles, kind_of, read_text

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
INTEGER = r"0|-?[1-9]\d{0,17}"  # 007 is a name
_NINES = [10**digits - 1 for digits in range(2, 13)]
_FRACTIONS = [99.9, 999.9, 9999.9, -99.9, -999.9, -9999.9, -99.99, -999.99, -9999.99]  # 99.99 is a price
_LIMITS = [-(2**15), -(2**31), 2**16 - 1, 2**31 - 1]
MARKERS = (
    -1,
    -100,
    *_NINES,
    *(-n for n in _NINES),
    *_LIMITS,
    *_FRACTIONS,
    *np.array(_FRACTIONS, np.float32).tolist(),
)
"""Numbers that exports commonly hold in place of null."""


def plain_spelling(text: pa.Array) -> pa.Array:
    """Returns the text in lower case, without surrounding spaces, and with `1.0` written as `1`."""
    lowered = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return pc.replace_substring_regex(lowered, r"^(-?\d+)\.0*$", r"\1")


def _is_among(values: pa.Array, words: Sequence[str], column: str) -> np.ndarray:
    if kind_of(values.type) != "number":
        spellings = plain_spelling(pa.array(words, pa.large_string()))
        return np.asarray(pc.is_in(plain_spelling(read_text(values, column)), spellings))
    numbers = (doubles(values) if pa.types.is_decimal(values.type) else values).fill_null(0).to_numpy()
    found = np.zeros(len(values), bool)
    for word in words:
        # NumPy compares in the column's own precision, so -999.9 matches in float32 too.
        with suppress(ValueError), np.errstate(over="ignore"):
            found |= numbers == (int(word) if word.lstrip("-").isdigit() else float(word))
    return found


def without_unknown(values: pa.Array, unknown: Sequence[str], column: str) -> pa.Array:
    """Returns the values with null in place of those that `data.unknown_labels` names."""
    if not unknown or values.null_count == len(values):
        return values
    return values.take(pa.array(np.arange(len(values)), mask=_is_among(values, unknown, column)))


def as_numbers(values: pa.Array, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns float64 with NaN for null and blank, and a mask of the text that is no number."""
    is_word = np.zeros(len(values), bool)
    if kind_of(values.type) == "text":
        text = pc.utf8_trim_whitespace(read_text(values, column)).fill_null("")
        is_number = pc.match_substring_regex(text, f"^({NUMBER}|nan)$", ignore_case=True)
        is_word = np.asarray(pc.and_not(pc.not_equal(text, ""), is_number))
        values = pc.if_else(is_number, text, None)
    return doubles(values).to_numpy(zero_copy_only=False), is_word


def list_items(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Returns each list's length, which is 0 for a null list, and the items of all."""
    lists = lists.cast(pa.large_list(getattr(lists.type, "value_type", pa.null())))
    items = lists.flatten()
    items = items.dictionary_decode() if pa.types.is_dictionary(items.type) else items
    return pc.list_value_length(lists).fill_null(0).to_numpy(), items
