"""Labels: one class, several, or a quantity."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import DataConfig
from lgcn_dist.config.values import TargetKind
from lgcn_dist.errors import InputError
from lgcn_dist.storage import redact
from lgcn_dist.tables.problems import BadRows, listing, refuse_rows
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import (
    Kind,
    common_kind,
    doubles,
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
    "regression": ({"number"}, "Regression takes numbers."),
}
_STORED_TYPES = {"number": pa.int64(), "text": pa.large_string(), "boolean": pa.bool_()}
_FIRST_ROWS = 1 << 16
_SHARE_OF_FRACTIONS = 0.1  # fewer look like faults among classes
_FEWEST_TO_JUDGE = 20


class LabelSchema(NamedTuple):
    kind: TargetKind
    type: str  # of one class
    flags: int = 0  # the length of lists that hold a 0 or 1 for each label


def _class_type(found: Mapping[pa.DataType, Any]) -> str:
    name = result_type(found)
    # Some writers leave strings unmarked, as binary.
    return "string" if kind_of(next(iter(found))) == "text" and "string" not in name else name


def _describe_lists(table: Table, name: str, found: Mapping[pa.DataType, Any]) -> LabelSchema:
    elements = {kind.value_type: file for kind, file in found.items() if kind.value_type != pa.null()}
    fix = "List the labels that apply, as strings or whole numbers."
    kind = common_kind(elements, f"{name}[]", {"number", "text", "boolean"}, fix)
    first = table.head([name], _FIRST_ROWS).columns[name].drop_null()
    if kind != "text" and len(first):
        lengths, values = pc.list_value_length(first).unique(), doubles(first.flatten())
        if len(lengths) == 1 and lengths[0].as_py() > 1 and set(values.unique().to_pylist()) <= {0, 1}:
            return LabelSchema("multilabel", "int64", lengths[0].as_py())
    return LabelSchema("multilabel", _class_type(elements) if elements else "int64")


def _has_fractions(table: Table, name: str) -> bool:
    first = doubles(table.head([name], _FIRST_ROWS).columns[name]).to_numpy(zero_copy_only=False)
    first = first[np.isfinite(first)]
    return bool(np.count_nonzero(first % 1) > _SHARE_OF_FRACTIONS * len(first))


def describe_labels(table: Table, data: DataConfig, optional: bool) -> LabelSchema | None:
    name, target = data.columns.label, "regression" if data.target_transform else data.target
    if optional and not table.has(name):
        return None
    found = table.types(name, "label")
    if not (kind := common_kind(found, name, *_KINDS[target])):
        return None
    if kind == "list":
        return _describe_lists(table, name, found)
    if target == "regression" or (target == "auto" and kind == "number" and _has_fractions(table, name)):
        return LabelSchema("regression", "double")
    return LabelSchema("classes", _class_type(found))


def _read_classes(values: pa.Array, type_name: str, column: str) -> pa.Array:
    return names_or_numbers(values, column, _CLASS_FIX).cast(_STORED_TYPES[kind_of(type_named(type_name))])


def _read_lists(values: pa.Array, schema: LabelSchema, column: str) -> pa.Array:
    """Each row's labels, sorted and distinct."""
    is_null = values.is_null()
    values = values.cast(pa.large_list(getattr(values.type, "value_type", pa.null())))
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    rows, flat = np.arange(len(values)).repeat(lengths), values.flatten()
    try:
        labels = _read_classes(doubles(flat) if schema.flags else flat, schema.type, column)
    except BadRows as bad:
        bad.rows, bad.values = np.unique(rows[bad.rows]), None
        raise
    if schema.flags:
        flags = labels.fill_null(-1).to_numpy()
        bad_rows = (lengths != schema.flags) & ~np.asarray(is_null)
        bad_rows[rows[(flags != 0) & (flags != 1)]] = True
        what = f"lists that are not {schema.flags} zeros and ones, as its first rows are,"
        refuse_rows(column, what, "Give all rows one form.", bad_rows)
        rows, labels = rows[flags == 1], pa.array(np.flatnonzero(flags) % schema.flags)
    pairs = pa.table({"row": rows, "label": labels}).drop_null().group_by(["row", "label"]).aggregate([])
    pairs = pairs.sort_by([("row", "ascending"), ("label", "ascending")])
    offsets = np.searchsorted(pairs["row"].to_numpy(), np.arange(len(values) + 1))
    return pa.LargeListArray.from_arrays(offsets, pairs["label"].combine_chunks(), mask=is_null)


def read_labels(values: pa.Array, schema: LabelSchema | None, column: str) -> pa.Array:
    """Null means unknown."""
    schema = schema or LabelSchema("classes", "int64")
    if schema.kind == "multilabel":
        return _read_lists(values, schema, column)
    if schema.kind == "classes":
        return _read_classes(values, schema.type, column)
    numbers = doubles(values).to_numpy(zero_copy_only=False)
    refuse_rows(column, "infinite values", "Replace them with null.", np.isinf(numbers))
    return pa.array(numbers, from_pandas=True)


def name_column(urls: Sequence[str], column: str) -> str:
    """How a message about a whole column begins."""
    return f"{listing([redact(url) for url in urls], 3)}: column '{column}'"


def check_meaning(train_counts: Mapping[Any, int], subject: str) -> None:
    """Refuses whole-number training labels that may not be classes."""
    if not all(type(label) is int for label in train_counts):
        return
    labels = sorted(train_counts)
    if len(labels) > 2 and labels[0] < 0 <= labels[1]:  # -1 and 1 alone are a common binary label
        odd = labels[0]
        raise InputError(
            f"{subject} has {odd} beside {labels[1]}..{labels[-1]} in {train_counts[odd]:,} training rows. "
            f"If {odd} means unknown, make it null. If it is a class, set data.target=classes."
        )
    rows = sum(train_counts.values())
    if rows >= _FEWEST_TO_JUDGE and len(train_counts) > rows / 2:
        raise InputError(
            f"{subject} has {len(labels):,} distinct numbers in {rows:,} training rows (such as "
            f"{', '.join(map(str, labels[:5]))}), which looks like a quantity. If it is one, set "
            "data.target=regression. If they are classes, set data.target=classes."
        )
