"""Ids, labels and categories in one form each, whatever type a file gave them."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from lgcn_dist.errors import InputError
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.storage import Location
from lgcn_dist.tables.problems import BadRows, refuse_rows

Kind = Literal["number", "text", "boolean", "list", "other"]


def kind_of(kind: pa.DataType) -> Kind:
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "number"
    if types.is_boolean(kind):
        return "boolean"
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return "list"
    return "text" if str(kind).removeprefix("large_").startswith(_TEXT_TYPES) else "other"


_TEXT_TYPES = ("string", "binary", "fixed_size_binary", str(pa.uuid()))


def common_kind(
    found: Mapping[pa.DataType, Location], column: str, allowed: set[Kind], fix: str
) -> Kind | None:
    """The one kind that a column has in all its files."""
    for kind, file in found.items():
        if kind_of(kind) not in allowed:
            raise InputError(f"{file}: column '{column}' has type {kind}. {fix}")
    kinds = {kind_of(kind): f"{kind} in {file}" for kind, file in found.items()}
    if len(kinds) > 1:
        raise InputError(f"Column '{column}' is {' but '.join(kinds.values())}. Cast them to one type.")
    return next(iter(kinds), None)


def result_type(found: Mapping[pa.DataType, Location]) -> str:
    """The name of the type in which a column's values are given back."""
    names = {str(kind).removesuffix("_view") for kind in found}
    if len(names) == 1:
        return names.pop()
    if any(kind_of(kind) == "text" for kind in found):
        return "string" if all("string" in name for name in names) else "binary"
    return "uint64" if "uint64" in names else "int64"


def type_named(name: str) -> pa.DataType:
    """The type that `result_type` named."""
    if decimal := re.fullmatch(r"(decimal\d+)\((\d+), (\d+)\)", name):
        return getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3]))
    if fixed := re.fullmatch(r"fixed_size_binary\[(\d+)\]", name):
        return pa.binary(int(fixed[1]))
    return pa.uuid() if name == str(pa.uuid()) else pa.type_for_alias(name)


def given_back(values: pa.Array, type_name: str) -> pa.Array:
    """Stored ids or labels in the type that they came in."""
    kind = type_named(type_name)
    # Arrow casts integers only to decimals that could hold any integer.
    return (values.cast(pa.decimal128(19, 0)) if types.is_decimal(kind) else values).cast(kind)


def bytes_of(text: pa.Array) -> Ragged:
    """The rows of a large_binary array, without a copy of their bytes."""
    _, offsets, content = text.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64)[text.offset : text.offset + len(text) + 1]
    return Ragged(bounds - bounds[0], np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]])


def codes_of(values: pa.Array, known: Sequence[object]) -> np.ndarray:
    """Each value's place among the known ones, or -1."""
    return pc.index_in(values, pa.array(known, values.type)).fill_null(-1).to_numpy()


def doubles(values: pa.Array) -> pa.Array:
    return values.cast(pa.float64(), safe=False)


def is_moment(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) or types.is_date(kind))


def seconds_of(moments: pa.Array) -> pa.Array:
    """Since 1970, as float64."""
    return pc.divide(doubles(moments.cast(pa.timestamp("us"), safe=False).view(pa.int64())), 1e6)


def whole_numbers(values: pa.Array, column: str, fix: str) -> pa.Array:
    """int64, or uint64 where the file has it. NaN becomes null."""
    if types.is_uint64(values.type):
        return values
    if types.is_floating(values.type):
        exact_below = 2.0 ** (np.finfo(values.to_numpy(zero_copy_only=False).dtype).nmant + 1)
        floats = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        known = ~np.isnan(floats)
        refuse_rows(column, "fractions", fix, known & (floats != np.floor(floats)), values)
        what = "floats too large to be exact"
        refuse_rows(column, what, "Export the column as integers.", np.abs(floats) >= exact_below, values)
        return pa.array(np.where(known, floats, 0).astype(np.int64), mask=~known)
    if types.is_decimal(values.type):
        cut = values.cast(pa.int64(), safe=False)
        changed = pc.not_equal(cut.cast(pa.decimal256(19, 0)), values).fill_null(False)
        what = "fractions or numbers beyond 2^63"
        refuse_rows(column, what, f"{fix} Export larger numbers as strings.", changed, values)
        return cut
    return values.cast(pa.int64())


def read_text(values: pa.Array, column: str) -> pa.Array:
    try:
        return values.cast(pa.large_string())
    except pa.ArrowInvalid:
        rows = values.cast(pa.large_binary()).fill_null(b"").to_pylist()
        bad = [raw.decode(errors="ignore").encode() != raw for raw in rows]
        fix = "Export the column as strings."
        raise BadRows(column, "bytes that are not UTF-8 text", fix, np.array(bad), values) from None


def spelled(values: pa.Array) -> pa.Array:
    """Returns the values as strings. All are null if they are lists, or bytes that are not text."""
    try:
        return values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.nulls(len(values), pa.large_string())


def names_or_numbers(values: pa.Array, column: str, fix: str) -> pa.Array:
    """Labels or categories as int64, boolean or large_string. Empty text counts as null."""
    kind = kind_of(values.type)
    if kind == "number":
        numbers = whole_numbers(values, column, fix)
        signed = numbers.view(pa.int64())
        if types.is_uint64(numbers.type):
            too_large = pc.less(signed, 0).fill_null(False)
            refuse_rows(column, "numbers beyond 2^63", "Export them as strings.", too_large, numbers)
        return signed
    if kind == "text":
        text = read_text(values, column)
        return pc.if_else(pc.equal(text, ""), None, text)
    return values
