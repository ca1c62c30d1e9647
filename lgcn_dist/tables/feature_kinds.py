"""What a feature column of strings really holds: categories, or numbers, dates, vectors or tags.

A column that a model was trained on is read as it was then. Any other is judged by its values.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import Columns
from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.tables.features import FeatureColumn, check_width, commonest_length
from lgcn_dist.tables.files import Span, read_batches
from lgcn_dist.tables.ids import keys_of
from lgcn_dist.tables.problems import BadRows, describe, listing
from lgcn_dist.tables.schema import Schema
from lgcn_dist.tables.spelled import SPELLED_KINDS, SPELLING_FIX, as_cells, holds_text, known_cells, parse_as
from lgcn_dist.tables.table import Table

Layouts = tuple[Sequence[FeatureColumn], Sequence[FeatureColumn]]
"""The feature columns of the nodes, and of the edges."""

_BATCH_ROWS = 1024
_SAMPLE_VALUES, _SAMPLE_BYTES, _SAMPLE_BATCHES = 1 << 14, 4 << 20, 256
_FEW_VALUES = 20  # so few are categories, however rare each is
_ROWS_OF_A_CATEGORY = 10
_CODE_DIGITS = 5  # whole numbers that are all this long, or all longer, are codes such as postal ones
_COUNTED_VALUES = 1 << 18

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DAY_OR_MONTH = r"(\d\d?(st|nd|rd|th)?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?)"
_LOOKS_LIKE = {
    "dates": rf"(?i)^(\d{{4}}[-/]\d\d?[-/]\d\d?|({_DAY_OR_MONTH}([-/.]|,? )){{2}}(19|20)\d\d"
    r"|\d\d?/\d\d?/\d\d)($|[ T])",
    "numbers": r"^[-+(]?\p{Sc}? ?-?(\d{1,3}([,.' ]\d{3})+|\d+)([.,]\d+)?([eE][-+]?\d+)?"
    r"( ?[%\p{Sc}]| [a-z]{1,4})?\)?$",
    "vectors": rf"^[a-z]*[\[({{]*\s*{_NUMBER}([,;|\s]+({_NUMBER}|\.\.\.))+\s*[\])}}]*$",
}


def _batches(table: Table, name: str, rows: int) -> Iterator[pa.Array]:
    spans = [Span(file, range(len(file.group_rows))) for file in table.files]
    for _, _, columns in read_batches(spans, [name], rows):
        try:
            yield known_cells(as_cells(columns[name], name))
        except BadRows:
            return  # the first pass reports them, with a count


def _first_values(table: Table, name: str) -> pa.Array:
    """Returns the first values that are not missing."""
    parts, count, size = [pa.array([], pa.string())], 0, 0
    for _, cells in zip(range(_SAMPLE_BATCHES), _batches(table, name, _BATCH_ROWS), strict=False):
        parts.append(cells)
        count, size = count + len(cells), size + cells.nbytes
        if count >= _SAMPLE_VALUES or size >= _SAMPLE_BYTES:
            break
    return pa.concat_arrays(parts)


def _share_matching(cells: pa.Array, pattern: str) -> float:
    return float(pc.match_substring_regex(cells, pattern).true_count / len(cells))


def _are_codes(cells: pa.Array, rows: int) -> bool:
    """Whether these are whole numbers that stand for categories."""
    whole = cells.filter(pc.match_substring_regex(cells, r"^-?\d+$"))
    if not len(whole) or _share_matching(cells, r"^[-+]?\d*[.,]\d+") > 0:
        return False
    lengths = pc.utf8_length(whole).unique().to_pylist()
    if _share_matching(whole, r"^0\d") > 0 or (len(lengths) == 1 and lengths[0] >= _CODE_DIGITS):
        return True
    return len(cells.unique()) <= max(_FEW_VALUES, rows // _ROWS_OF_A_CATEGORY)


def _share_that_occurs_once(counts: np.ndarray, rows: float) -> tuple[float, float]:
    """Of the distinct values, and of the rows."""
    singles = np.count_nonzero(counts == 1)
    return singles / max(1, len(counts)), singles / max(1, rows)


def _is_nearly_unique(table: Table, name: str, first: pa.Array) -> bool:
    """The first rows can rule it out. Only all rows can show it, as a value may come again much later."""
    counts = np.asarray(first.value_counts().field("counts"))
    if len(counts) <= _FEW_VALUES or _share_that_occurs_once(counts, len(first))[1] < 0.25:
        return False
    # The values are thinned by their hashes, so that each is counted in all its rows or in none.
    counted, rows, halvings = Counter[int](), 0, 0
    for cells in _batches(table, name, 16 * _BATCH_ROWS):
        keys = keys_of(cells.cast(pa.large_binary()))[:, 0]
        counted.update(keys[keys % 2**halvings == 0].tolist())
        rows += len(cells)
        if len(counted) > _COUNTED_VALUES:
            halvings += 1
            counted = Counter({key: count for key, count in counted.items() if key % 2**halvings == 0})
    of_values, of_rows = _share_that_occurs_once(np.array(list(counted.values())), rows / 2**halvings)
    return of_values >= 0.9 and of_rows >= 0.5


def _spelled_column(column: FeatureColumn, first: pa.Array, rows: int) -> FeatureColumn | None:
    """The column as what all its first values spell, if that is not a category."""
    if column.kind == "tags":  # lists of whole numbers are ids
        kinds = ["vector"] * (_share_matching(first, r"\d\.\d") > 0.5)
    else:
        kinds = [kind for kind in SPELLED_KINDS if kind != "number" or not _are_codes(first, rows)]
    for kind in kinds:
        if (values := parse_as(first, kind)) is None:
            continue
        if kind != "vector":
            return FeatureColumn(column.name, kind, int(kind != "tags"))  # type: ignore[arg-type]
        if width := commonest_length(values):
            return FeatureColumn(column.name, "vector", width)
    return None


def _judged(table: Table, column: FeatureColumn) -> FeatureColumn:
    if not len(first := _first_values(table, column.name)):
        return column
    if spelled := _spelled_column(column, first, table.rows):
        log.info("%s: the strings of column '%s' are read as: %s", table.setting, column.name, spelled.kind)
        return spelled
    if column.kind != "category":
        return column
    distinct = first.unique()
    where = f"{table.files[0].location}: column '{column.name}'"
    examples = f"such as {listing(describe(distinct[:3].to_pylist()))}"
    for what, pattern in _LOOKS_LIKE.items() if len(distinct) > _FEW_VALUES else ():
        share = _share_matching(first, pattern)
        if share > 0.5 and not (what == "numbers" and _are_codes(first, table.rows)):
            odd = distinct.filter(pc.invert(pc.match_substring_regex(distinct, pattern)))[:3].to_pylist()
            raise InputError(
                f"{where} is text that looks like {what} in {share:.0%} of its first {len(first):,} values, "
                f"{examples}{f', beside {listing(describe(odd))}' if odd else ''}. {SPELLING_FIX}"
            )
    if _is_nearly_unique(table, column.name, first):
        raise InputError(
            f"{where} is text that hardly ever repeats, with {len(distinct):,} different values in its first "
            f"{len(first):,}, {examples}. Nothing can be learned from a category that occurs once. If it is "
            "free text, list it in data.columns.text. If it is an id, leave it out, and if it is a quantity, "
            "convert it. To use it as it is, list it in data.columns.categorical."
        )
    return column


def _as_trained(table: Table, column: FeatureColumn, trained: FeatureColumn) -> FeatureColumn:
    types = table.types(column.name, "features")
    if trained.kind in SPELLED_KINDS and all(map(holds_text, types)):
        return trained._replace(name=column.name, origin=0.0)
    # A text file has no types, and a few rows of a column of codes may all be digits, or all be empty.
    are_digits = table.text_parts(column.name) and all(map(pa.types.is_integer, types))
    if trained.holds_categories and (are_digits or not types):
        return FeatureColumn(column.name, "category", 0)
    return column


def _settled(
    table: Table | None, layout: list[FeatureColumn], names: Columns, trained: Sequence[FeatureColumn] | None
) -> list[FeatureColumn]:
    if table is None:
        return layout
    named = {name.casefold() for name in (*names.categorical, *names.text)}
    by_name = {column.name.casefold(): column for column in trained or ()}
    settled = list(layout)
    for place, column in enumerate(layout):
        if column.name.casefold() in named:
            continue
        if trained is None and column.kind in ("category", "tags"):
            settled[place] = _judged(table, column)
        elif trained and place < len(trained):  # a column may have been renamed
            settled[place] = _as_trained(table, column, by_name.get(column.name.casefold(), trained[place]))
    check_width(table, settled)
    return settled


class Settled(NamedTuple):
    schema: Schema
    readings: list[tuple[str, str]]
    """The columns that are read otherwise than their types say, each with its kind. They shape the graph."""


def settle_kinds(
    schema: Schema, nodes: Table | None, edges: Table, names: Columns, trained: Layouts | None = None
) -> Settled:
    """Takes the schema that the columns' types give. Refuses strings that would be useless as categories."""
    of_nodes = _settled(nodes, schema.nodes.features, names, trained[0] if trained else None)
    of_edges = _settled(edges, schema.edges.features, names, trained[1] if trained else None)
    pairs = zip([*schema.nodes.features, *schema.edges.features], [*of_nodes, *of_edges], strict=True)
    return Settled(
        replace(
            schema,
            nodes=replace(schema.nodes, features=of_nodes),
            edges=replace(schema.edges, features=of_edges),
        ),
        [(after.name, after.kind) for before, after in pairs if before.kind != after.kind],
    )
