"""Gathering rows from arrays that may be memory-mapped, fixed in width or ragged."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lgcn_dist.ops.jit import ByteRows, Bytes, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.memory import aligned_empty
from lgcn_dist.ops.random import random_below, random_bits
from lgcn_dist.ops.simd import copy_bytes, prefetch

_AHEAD = 16
_CACHE_LINE = 64
_PREFETCHED_BYTES = 1024
_UNLIMITED = 2**62


class Ragged(NamedTuple):
    """Row i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    values: np.ndarray

    def row_of_values(self) -> np.ndarray:
        return np.arange(len(self.offsets) - 1, dtype=np.int32).repeat(np.diff(self.offsets))


Column = np.ndarray | Ragged


class Draw(NamedTuple):
    """Keep a uniform sample of at most `limit` values in each ragged row."""

    limit: int
    key: int


class Pick(NamedTuple):
    """Row `rows[i]` of `column` becomes row `places[i]` of a result."""

    column: Column
    rows: np.ndarray
    places: np.ndarray


@kernel
def _copy_rows(source: ByteRows, rows: Int32s, places: Int32s, target: Out[ByteRows]) -> None:
    width = source.shape[1]
    if width == 4:  # as degrees and labels are. With a constant size, a copy is one instruction.
        for index in range(len(rows)):
            copy_bytes(target, places[index] * 4, source, rows[index] * 4, 4)
        return
    for index in range(len(rows)):
        upcoming = rows[min(index + _AHEAD, len(rows) - 1)] * width
        for line in range(0, min(width, _PREFETCHED_BYTES), _CACHE_LINE):
            prefetch(source, upcoming + line)
        copy_bytes(target, places[index] * width, source, rows[index] * width, width)


@kernel
def _measure(offsets: Int64s, rows: Int32s, places: Int32s, limit: int, lengths: Out[Int64s]) -> None:
    for index in range(len(rows)):
        lengths[places[index]] = min(offsets[rows[index] + 1] - offsets[rows[index]], limit)


@kernel
def _copy_ragged(
    offsets: Int64s,
    values: Bytes,
    size: int,
    rows: Int32s,
    places: Int32s,
    target_offsets: Int64s,
    target: Out[Bytes],
) -> None:
    for index in range(len(rows)):
        prefetch(values, offsets[rows[min(index + _AHEAD, len(rows) - 1)]] * size)
        start, stop = target_offsets[places[index]], target_offsets[places[index] + 1]
        copy_bytes(target, start * size, values, offsets[rows[index]] * size, (stop - start) * size)


@kernel
def _draw_ragged(
    offsets: Int64s,
    values: Int32s,
    size: int,
    rows: Int32s,
    places: Int32s,
    names: Int32s,
    key: int,
    target_offsets: Int64s,
    target: Out[Int32s],
) -> None:
    """A value is `size` words long."""
    longest = 0
    for row in rows:
        longest = max(longest, offsets[row + 1] - offsets[row])
    taken = np.zeros(longest, np.bool_)

    # Positions are chosen a few rows before their values are read, so that the reads overlap.
    for index in range(len(rows) + _AHEAD):
        if index < len(rows):
            prefetch(offsets, rows[min(index + _AHEAD, len(rows) - 1)])
            first, length = offsets[rows[index]], offsets[rows[index] + 1] - offsets[rows[index]]
            start = target_offsets[places[index]]
            count = target_offsets[places[index] + 1] - start
            row_key = random_bits(key, names[places[index]])
            for slot in range(count):  # Floyd's algorithm: the cost follows `count`, not `length`
                last = length - count + slot
                position = slot if count == length else random_below(row_key, slot, last + 1)
                position += (last - position) * taken[np.uint64(position)]  # no branch to mispredict
                taken[np.uint64(position)] = True
                target[np.uint64((start + slot) * size)] = position
                prefetch(values, (first + position) * size)
            for slot in range(start, start + count):
                taken[np.uint32(target[np.uint64(slot * size)])] = False
        if index >= _AHEAD:
            first, place = offsets[rows[index - _AHEAD]], places[index - _AHEAD]
            for slot in range(target_offsets[place], target_offsets[place + 1]):
                source = (first + target[np.uint64(slot * size)]) * size
                target[np.uint64(slot * size)] = values[np.uint64(source)]
                for word in range(1, size):
                    target[slot * size + word] = values[source + word]


def as_records(matrix: np.ndarray) -> np.ndarray:
    """Each row as one opaque value, so that rows can be the values of a ragged column."""
    return np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}")[:, 0]


def as_floats(records: np.ndarray) -> np.ndarray:
    return records.view(np.float32).reshape(len(records), records.itemsize // 4)


def _as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:])).view(np.uint8)


def scatter(rows: np.ndarray, places: np.ndarray, target: np.ndarray) -> None:
    """`target[places] = rows`, without the GIL."""
    source = _as_bytes(np.ascontiguousarray(rows, target.dtype))
    _copy_rows(source, np.arange(len(rows), dtype=np.int32), places, _as_bytes(target))


def gather(picks: Sequence[Pick], names: np.ndarray, draw: Draw | None = None) -> Column:
    """Assembles one row for each of `names`. A row's draw depends on its name alone, not on its source."""
    sample = picks[0].column
    if not isinstance(sample, Ragged):
        target = aligned_empty((len(names), *sample.shape[1:]), sample.dtype)
        for column, rows, places in picks:
            _copy_rows(_as_bytes(np.asarray(column)), rows, places, _as_bytes(target))
        return target

    offsets = np.zeros(len(names) + 1, np.int64)
    for column, rows, places in picks:
        _measure(column[0], rows, places, draw.limit if draw else _UNLIMITED, offsets[1:])
    values = np.empty(np.cumsum(offsets, out=offsets)[-1], sample.values.dtype)
    for (source_offsets, source), rows, places in picks:
        if draw:
            words, size, target = source.view(np.int32), values.itemsize // 4, values.view(np.int32)
            _draw_ragged(source_offsets, words, size, rows, places, names, draw.key, offsets, target)
        else:
            raw, raw_target = source.view(np.uint8), values.view(np.uint8)
            _copy_ragged(source_offsets, raw, values.itemsize, rows, places, offsets, raw_target)
    return Ragged(offsets, values)


@kernel
def group_by(groups: Int32s, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable order that sorts `groups`, and where each of the `count` groups starts in it."""
    starts = np.zeros(count + 1, np.int64)
    for group in groups:
        starts[group + 1] += 1
    for group in range(count):
        starts[group + 1] += starts[group]
    cursors = starts.copy()
    order = np.empty(len(groups), np.int32)
    for index in range(len(groups)):
        order[cursors[groups[index]]] = index
        cursors[groups[index]] += 1
    return order, starts


def offsets_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
