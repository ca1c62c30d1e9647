"""What a label column holds where its type does not say. The whole column decides, in any order of rows."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.tables.files import read_batches
from lgcn_dist.tables.label_values import INTEGER, as_numbers, list_items, plain_spelling, without_unknown
from lgcn_dist.tables.problems import BadRows
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import kind_of

_NUMBERS_AT_ONCE, _LISTS_AT_ONCE = 1 << 16, 1 << 12
_STRAYS = 0.1  # up to this share of a column, rows of another form look like faults
_MANY_FRACTIONS = 20  # distinct ones


def _batches(table: Table, name: str, rows: int) -> Iterator[pa.Array]:
    for spans in table.pieces(table.rows):
        for batch in read_batches(spans, [name], rows):
            yield batch.columns[name]


def _numbers(values: pa.Array, name: str, unknown: Sequence[str]) -> np.ndarray | None:
    """Returns float64 with NaN for unknown, or None if a value is a word."""
    try:
        numbers, is_word = as_numbers(without_unknown(values, unknown, name), name)
    except BadRows:  # the pass that reads the rows refuses these, and can name their file
        return None
    return None if is_word.any() else numbers


class Fractions:
    """Counts the numbers that are not whole, to tell a quantity from classes with a few faults."""

    def __init__(self) -> None:
        self._numbers = self._fractions = 0
        self._distinct = np.empty(0)

    def add(self, numbers: np.ndarray, counts: np.ndarray | int = 1) -> None:
        is_known = np.isfinite(numbers)
        is_fraction = is_known & (numbers != np.floor(numbers))
        self._numbers += int((is_known * counts).sum())
        self._fractions += int((is_fraction * counts).sum())
        self._distinct = np.union1d(self._distinct, numbers[is_fraction])[:_MANY_FRACTIONS]

    @property
    def are_many(self) -> bool:
        """Once this is true, no further number can change the answer."""
        return len(self._distinct) == _MANY_FRACTIONS

    @property
    def mean_a_quantity(self) -> bool:
        return self.are_many or self._fractions > _STRAYS * self._numbers


def holds_quantity(table: Table, name: str, unknown: Sequence[str]) -> bool:
    fractions = Fractions()
    for values in _batches(table, name, _NUMBERS_AT_ONCE):
        if (numbers := _numbers(values, name, unknown)) is None:
            return False
        fractions.add(numbers)
        # Text is read to its end, since one word makes it names.
        if fractions.are_many and kind_of(values.type) == "number":
            break
    return fractions.mean_a_quantity


def holds_integers(table: Table, name: str, unknown: Sequence[str]) -> bool:
    """Whether a column of text is all whole numbers, but for the words that mean unknown."""
    known = (without_unknown(text, unknown, name) for text in _batches(table, name, _NUMBERS_AT_ONCE))
    return not any(
        pc.match_substring_regex(plain_spelling(text), f"^({INTEGER})$").false_count
        for text in known
        if len(text.drop_null())
    )


class _Lists:
    """Flags have one length and repeat their values. Lists of the labels that apply do neither."""

    def __init__(self) -> None:
        self.lengths = Counter[int]()  # of the lists that are not empty
        self.repeating = 0  # the lists that hold a value twice
        self.others = np.empty(0)  # a few of the values that are not 0 or 1

    def add(self, lengths: np.ndarray, numbers: np.ndarray) -> None:
        rows = np.arange(len(lengths)).repeat(lengths)
        is_other = (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)
        others, codes = np.unique(numbers[is_other], return_inverse=True)
        pairs, counts = np.unique_counts(rows[is_other] * len(others) + codes)
        repeats = np.zeros(len(lengths), bool)
        repeats[pairs[counts > 1] // len(others)] = True
        for flag in (0, 1):  # apart from the others, to spare sorting them
            repeats |= np.bincount(rows[numbers == flag], minlength=len(lengths)) > 1
        self.repeating += int(repeats.sum())
        self.lengths.update(dict(np.transpose(np.unique_counts(lengths[lengths > 0])).tolist()))
        self.others = np.union1d(self.others, others)[:2]

    def flags(self, with_faults: bool) -> int:
        lists = self.lengths.total()
        width = max(sorted(self.lengths), key=self.lengths.__getitem__, default=0)
        if not len(self.others) and len(self.lengths) == 1:
            return width if width > 1 else 0
        if not with_faults or width < 2:
            return 0
        if not len(self.others):
            return width if self.repeating > _STRAYS * lists else 0
        has_one_length = self.lengths[width] >= (1 - _STRAYS) * lists
        has_one_mark = len(self.others) == 1 and self.others[0] != 2  # such as -1 for a gap
        return width if has_one_length and self.repeating > (0 if has_one_mark else lists / 2) else 0


def count_flags(table: Table, name: str, unknown: Sequence[str], with_faults: bool) -> int:
    """Returns the length of lists that hold a 0 or 1 for each label, or 0 for lists of the labels that apply.

    `with_faults` also counts lists that were meant as flags but are not, so that reading refuses them.
    """
    found = _Lists()
    for lists in _batches(table, name, _LISTS_AT_ONCE):
        lengths, items = list_items(lists)
        if (numbers := _numbers(items, name, unknown)) is None:
            return 0
        found.add(lengths, numbers)
        misfits = found.lengths.total() - max(found.lengths.values(), default=0)
        if len(found.others) and misfits > _STRAYS * table.rows:
            return 0  # whatever the other rows hold
    return found.flags(with_faults)
