"""Node ids, and the 128-bit keys by which they are sorted and found.

The key of an integer is a bijection of it. The key of a string is a hash: among a billion strings, the
chance that any two share one is about 10^-21, and they would then be refused as a repeated id.
"""

import numpy as np
import pyarrow as pa

from lgcn_dist.ops.jit import Bytes, Int32s, Int64s, Out, UInt64Rows, UInt64s, kernel
from lgcn_dist.ops.random import mix, random_bits
from lgcn_dist.tables.problems import refuse_rows
from lgcn_dist.tables.values import bytes_of, kind_of, whole_numbers

ID_FIX = "Ids must be integers or strings."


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


def keys_of(ids: pa.Array) -> np.ndarray:
    """Shape (ids, 2). The first half is uniform over 64 bits."""
    if pa.types.is_integer(ids.type):
        return _integer_keys(ids.to_numpy().view(np.uint64), pa.types.is_signed_integer(ids.type))
    return _text_keys(*bytes_of(ids))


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
