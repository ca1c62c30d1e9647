"""Node ids, and the 128-bit keys by which they are sorted and found.

The key of an integer is a bijection of it. The key of a string is a hash: among a billion strings, the
chance that any two share one is about 10^-21, and they would then be refused as a repeated id.
"""

import numpy as np
import pyarrow as pa

from lgcn_dist.ops.jit import Bytes, Int64s, UInt64s, kernel
from lgcn_dist.ops.random import mix, random_bits
from lgcn_dist.tables.problems import refuse_rows
from lgcn_dist.tables.values import kind_of, whole_numbers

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
    _, offsets, text = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    return _text_keys(bounds, np.frombuffer(text or b"", np.uint8))
