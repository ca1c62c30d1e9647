"""Node ids, and the 128-bit keys by which they are sorted and found.

The key of an integer is a bijection of it. The key of a string is a hash: among a billion strings, the
chance that any two share one is about 10^-21, and they would then be refused as a repeated id.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import IdHash
from lgcn_dist.ops.jit import Bytes, Int32s, Int64s, Out, UInt64Rows, UInt64s, kernel
from lgcn_dist.ops.random import mix, random_bits
from lgcn_dist.tables.problems import refuse_rows
from lgcn_dist.tables.values import bytes_of, kind_of, type_named, whole_numbers

ID_FIX = "Ids must be integers or strings."
_WIDE = pa.decimal128(20, 0)  # holds any int64 or uint64


def read_ids(values: pa.Array, column: str) -> pa.Array:
    """int64, uint64 or large_binary, without nulls."""
    is_text = kind_of(values.type) == "text"
    ids = values.cast(pa.large_binary()) if is_text else whole_numbers(values, column, ID_FIX)
    if ids.null_count:
        refuse_rows(column, "null ids", "Remove those rows, or fill in their ids.", ids.is_null())
    return ids


@kernel
def _integer_keys(bits: UInt64s, signed: bool) -> np.ndarray:
    keys = np.empty((len(bits), 2), np.uint64)
    for index in range(len(bits)):
        keys[index, 0] = random_bits(0, bits[index])
        keys[index, 1] = signed and bits[index] >> np.uint64(63) != 0  # tells -1 from 2^64 - 1
    return keys


@kernel
def _text_keys(offsets: Int64s, text: Bytes) -> np.ndarray:
    keys = np.empty((len(offsets) - 1, 2), np.uint64)
    for index in range(len(keys)):
        start, stop = offsets[index], offsets[index + 1]
        high, low = random_bits(1, stop - start), random_bits(2, stop - start)
        for word_start in range(start, stop, 8):
            word = np.uint64(0)
            for place in range(word_start, min(word_start + 8, stop)):
                word = word << np.uint64(8) | np.uint64(text[place])
            high = mix(high ^ word) + low
            low = mix(low + word) ^ high
        keys[index, 0], keys[index, 1] = mix(high), mix(low)
    return keys


def _spelled_integers(text: pa.Array) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Yields the rows that are written as integers are (`7` but not `007`), and those integers."""
    rows = np.flatnonzero(pc.match_substring_regex(text, r"^(0|-?[1-9][0-9]{0,19})$"))
    numbers = text.take(rows).cast(pa.large_string()).cast(_WIDE)
    for least, greatest, kind in ((-(2**63), -1, pa.int64()), (0, 2**64 - 1, pa.uint64())):
        fits = pc.and_(
            pc.greater_equal(numbers, pa.scalar(least, _WIDE)),
            pc.less_equal(numbers, pa.scalar(greatest, _WIDE)),
        )
        yield rows[np.asarray(fits)], numbers.filter(fits).cast(kind)


def keys_of(ids: pa.Array, hash_as: IdHash = "auto") -> np.ndarray:
    """Returns the keys, of shape (ids, 2). The first half is uniform over 64 bits.

    Unless `hash_as` is `auto`, the integer 7 and the string "7" get one key: that of the type it names.
    """
    if pa.types.is_integer(ids.type):
        if hash_as != "strings":
            return _integer_keys(ids.to_numpy().view(np.uint64), pa.types.is_signed_integer(ids.type))
        ids = ids.cast(pa.large_string())
    keys = _text_keys(*bytes_of(ids))
    if hash_as == "integers":
        for rows, integers in _spelled_integers(ids):
            keys[rows] = keys_of(integers)
    return keys


def usual_hash(id_type: str) -> IdHash:
    """Returns what `auto` hashes ids of this type as."""
    return "strings" if kind_of(type_named(id_type)) == "text" else "integers"


@kernel
def pair_keys(first: UInt64s, second: UInt64s) -> np.ndarray:
    """One key for each pair of keys, whichever comes first."""
    keys = np.empty(len(first), np.uint64)
    for index in range(len(keys)):
        keys[index] = mix(mix(first[index]) + mix(second[index]))
    return keys


@kernel
def search_keys(known: UInt64Rows, first: int, keys: UInt64Rows, places: Out[Int32s]) -> None:
    """Where a key is among the sorted `known`, sets its place, counted from `first`."""
    for index in range(len(keys)):
        low, high, key = 0, len(known), (keys[index, 0], keys[index, 1])
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if (known[middle, 0], known[middle, 1]) < key else (low, middle)
        if low < len(known) and (known[low, 0], known[low, 1]) == key:
            places[index] = first + low
