"""Files between passes: Arrow batches, one for each bucket or shard, of which a task reads only its own."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from lgcn_dist.ops.rows import Column, Ragged, as_floats, as_records, group_by
from lgcn_dist.storage import Location
from lgcn_dist.tables.values import bytes_of


def to_arrow(column: Column | pa.Array) -> pa.Array:
    """A matrix becomes fixed-size binary, whose rows Arrow moves with one copy each."""
    if isinstance(column, Ragged):
        values = as_floats(column.values) if column.values.dtype.kind == "V" else column.values
        return pa.LargeListArray.from_arrays(column.offsets, to_arrow(values))
    if isinstance(column, np.ndarray) and column.ndim == 2:
        kind = pa.binary(column.shape[1] * column.itemsize)
        return pa.Array.from_buffers(kind, len(column), [None, pa.py_buffer(np.ascontiguousarray(column))])
    return column if isinstance(column, pa.Array) else pa.array(column)


def to_batch(columns: Mapping[str, Column | pa.Array]) -> pa.RecordBatch:
    return pa.record_batch({name: to_arrow(column) for name, column in columns.items()})


def to_matrix(array: pa.Array, dtype: DTypeLike) -> np.ndarray:
    width = array.type.byte_width // np.dtype(dtype).itemsize
    flat = np.frombuffer(array.buffers()[1] or b"", dtype, (array.offset + len(array)) * width)
    return flat.reshape(-1, width)[array.offset :]


def to_ragged(array: pa.Array) -> Ragged:
    if pa.types.is_large_binary(array.type):
        return bytes_of(array)
    bounds, flat = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64), array.flatten()
    is_wide = pa.types.is_fixed_size_binary(flat.type)
    return Ragged(bounds - bounds[0], as_records(to_matrix(flat, np.float32)) if is_wide else flat.to_numpy())


def write_sections(
    file: Location, batch: pa.RecordBatch, sections: np.ndarray | None = None, count: int = 1
) -> None:
    """Row i goes to section `sections[i]`. Rows keep their order."""
    with file.writing() as output, pa.ipc.new_file(output, batch.schema) as writer:
        if sections is None or count == 1:
            writer.write_batch(batch)
            return
        order, starts = group_by(sections, count)
        for rows in np.split(order, starts[1:-1]):
            writer.write_batch(batch.take(rows))


def read_section(file: Location, section: int = 0) -> pa.RecordBatch:
    with pa.memory_map(file.path) if file.is_local else file.open(cache_type="none") as source:
        return pa.ipc.open_file(source).get_batch(section)


def read_sections(files: Iterable[Location], section: int) -> pa.RecordBatch:
    batches = [read_section(file, section) for file in files]
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
