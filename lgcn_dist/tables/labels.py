"""Labels: one class, several, or a quantity."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import DataConfig
from lgcn_dist.config.values import TargetKind
from lgcn_dist.ops.rows import offsets_of
from lgcn_dist.storage import redact
from lgcn_dist.tables.label_forms import count_flags, holds_integers, holds_quantity
from lgcn_dist.tables.label_values import as_numbers, list_items, plain_spelling, without_unknown
from lgcn_dist.tables.problems import BadRows, listing, refuse_rows
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import (
    Kind,
    common_kind,
    kind_of,
    names_or_numbers,
    result_type,
    type_named,
)

MAX_CLASSES = 10_000

_CLASS_FIX = "Classes are strings, booleans or whole numbers. For a quantity, set data.target=regression."
_KINDS: dict[str, tuple[set[Kind], str]] = {
    "auto": ({"number", "text", "boolean", "list"}, "A label is a class, a list of classes, or a number."),
    "classes": (
        {"number", "text", "boolean"},
        "data.target=classes takes strings, booleans or whole numbers.",
    ),
    "multilabel": ({"list"}, "data.target=multilabel takes a list of the labels that apply."),
    "regression": ({"number", "text"}, "Regression takes numbers."),
}
_STORED_TYPES = {"number": pa.int64(), "text": pa.large_string(), "boolean": pa.bool_()}
_LIST_FIX = (
    "A list holds the labels that apply, or a 0 or 1 for each label. For several quantities, train a model "
    "on a column for each."
)
_FLAGS_FIX = (
    "Write a flag that is not known as null, or name its value with data.unknown_labels. A list of the "
    "labels that apply holds each of them once."
)


class LabelSchema(NamedTuple):
    kind: TargetKind
    type: str  # of one class
    flags: int = 0  # the length of lists that hold a 0 or 1 for each label


def _class_type(found: Mapping[pa.DataType, Any]) -> str:
    name = result_type(found)
    # Some writers leave strings unmarked, as binary.
    return "string" if kind_of(next(iter(found))) == "text" and "string" not in name else name


def _describe_lists(
    table: Table, data: DataConfig, found: Mapping[pa.DataType, Any], optional: bool
) -> LabelSchema:
    name = data.columns.label
    elements = {kind.value_type: file for kind, file in found.items() if kind.value_type != pa.null()}
    fix = "List the labels that apply, as strings or whole numbers."
    common_kind(elements, f"{name}[]", {"number", "text", "boolean"}, fix)
    if flags := count_flags(table, name, data.unknown_labels, with_faults=not optional):
        return LabelSchema("multilabel", "int64", flags)
    return LabelSchema("multilabel", _class_type(elements) if elements else "int64")


def _is_quantity(table: Table, data: DataConfig, found: Mapping[pa.DataType, Any]) -> bool:
    """Text is one only where a word for unknown is all that kept it from being numbers."""
    may_have_fractions = any(
        pa.types.is_floating(kind)
        or pa.types.is_decimal(kind)
        or (kind_of(kind) == "text" and data.unknown_labels)
        for kind in found
    )
    return may_have_fractions and holds_quantity(table, data.columns.label, data.unknown_labels)


def describe_labels(table: Table, data: DataConfig, optional: bool) -> LabelSchema | None:
    """`optional` is for prediction, which does not use the labels."""
    name, target = data.columns.label, "regression" if data.target_transform else data.target
    if optional and not table.has(name):
        return None
    if data.unknown_labels:
        table.accept_names([name])
    found = table.types(name, "label")
    if not (kind := common_kind(found, name, *_KINDS[target])):
        return None
    if kind == "list":
        return _describe_lists(table, data, found, optional)
    if target == "regression" or (target == "auto" and _is_quantity(table, data, found)):
        return LabelSchema("regression", "double")
    # In a text file the classes are then the same on days with such a word and on days without.
    has_words = kind == "text" and data.unknown_labels and len(table.text_parts(name)) == len(table.files)
    if has_words and holds_integers(table, name, data.unknown_labels):
        return LabelSchema("classes", "int64")
    return LabelSchema("classes", _class_type(found))


def _read_classes(values: pa.Array, type_name: str, column: str, fix: str) -> pa.Array:
    labels, kind = names_or_numbers(values, column, fix), kind_of(type_named(type_name))
    if kind == "number" and kind_of(labels.type) == "text":
        labels = plain_spelling(labels)
    return labels.cast(_STORED_TYPES[kind])


def _read_flags(lists: pa.Array, width: int, column: str, unknown: Sequence[str]) -> pa.Array:
    lengths, items = list_items(lists)
    is_listed = np.asarray(lists.is_valid())
    what, fix = f"lists that are not {width} zeros and ones, as most are,", "Give all rows one form, or null."
    refuse_rows(column, what, fix, is_listed & (lengths != width))
    flags = np.full((len(lists), width), np.nan)
    flags[is_listed] = as_numbers(without_unknown(items, unknown, column), column)[0].reshape(-1, width)
    is_gap = np.isnan(flags)
    is_odd = ~is_gap & (flags != 0) & (flags != 1)
    what, examples = (
        f"lists of {width} flags with other values than 0 and 1",
        flags[np.arange(len(flags)), is_odd.argmax(axis=1)],
    )
    refuse_rows(column, what, _FLAGS_FIX, is_odd.any(axis=1), pa.array(examples))
    is_null = is_gap.all(axis=1)
    # Side by side, the columns stand for the numbers from ~(width - 1) up to width - 1.
    is_stored = np.hstack([(is_gap & ~is_null[:, None])[:, ::-1], flags == 1])
    places = (is_stored.nonzero()[1] - width).astype(np.int32)
    return pa.LargeListArray.from_arrays(offsets_of(is_stored.sum(axis=1)), places, mask=pa.array(is_null))


def _read_lists(lists: pa.Array, type_name: str, column: str, unknown: Sequence[str]) -> pa.Array:
    lengths, items = list_items(lists)
    rows = np.arange(len(lists)).repeat(lengths)
    try:
        known = without_unknown(items, unknown, column)
        labels = _read_classes(known, type_name, column, _LIST_FIX)
    except BadRows as bad:
        bad.rows, bad.values = np.unique(rows[bad.rows]), None
        raise
    pairs = pa.table({"row": rows, "label": labels}).drop_null().group_by(["row", "label"]).aggregate([])
    pairs = pairs.sort_by([("row", "ascending"), ("label", "ascending")])
    offsets = np.searchsorted(pairs["row"].to_numpy(), np.arange(len(lists) + 1))
    # A list of nothing but NaN or "unknown" does not say that no label applies. Spark's [null] does.
    is_gap = (
        labels.is_null() if pa.types.is_floating(items.type) else pc.and_(known.is_null(), items.is_valid())
    )
    has_gap = np.bincount(rows[np.asarray(is_gap)], minlength=len(lists)) > 0
    is_null = (has_gap & (np.diff(offsets) == 0)) | np.asarray(lists.is_null())
    return pa.LargeListArray.from_arrays(offsets, pairs["label"].combine_chunks(), mask=pa.array(is_null))


def _read_quantities(values: pa.Array, column: str) -> pa.Array:
    numbers, is_word = as_numbers(values, column)
    fix = "Regression takes numbers. Name the words that mean unknown with data.unknown_labels."
    refuse_rows(column, "text that is no number", fix, is_word, values)
    refuse_rows(column, "infinite values", "Replace them with null.", np.isinf(numbers))
    return pa.array(numbers, from_pandas=True)


def read_labels(
    values: pa.Array, schema: LabelSchema | None, column: str, unknown: Sequence[str] = ()
) -> pa.Array:
    """Returns classes, float64 quantities, or sorted lists of distinct labels. Null means unknown.

    Flags become lists of int32: the place of each 1, and `~place` for each flag that is not known.
    """
    schema = schema or LabelSchema("classes", "int64")
    if schema.flags:
        return _read_flags(values, schema.flags, column, unknown)
    if schema.kind == "multilabel":
        return _read_lists(values, schema.type, column, unknown)
    values = without_unknown(values, unknown, column)
    if schema.kind == "classes":
        return _read_classes(values, schema.type, column, _CLASS_FIX)
    return _read_quantities(values, column)


def name_column(urls: Sequence[str], column: str) -> str:
    """How a message about a whole column begins."""
    return f"{listing([redact(url) for url in urls], 3)}: column '{column}'"
