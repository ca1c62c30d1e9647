"""Parquet files, with the habits of the programs that write them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_READ_BUFFER_BYTES = 1 << 20


@contextmanager
def open_parquet(location: Location) -> Iterator[pq.ParquetFile]:
    try:
        with pa.OSFile(location.path) if location.is_local else location.open() as file:
            yield pq.ParquetFile(
                file,
                buffer_size=_READ_BUFFER_BYTES,  # keeps memory flat however large a row group is
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds end in 2262, and Spark writes 9999-12-31
            )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if isinstance(error, PermissionError):
            raise InputError(f"No permission to read {location}.") from None
        if isinstance(error, OSError) and error.errno is not None and not location.is_local:
            raise  # the store failed, not the file
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"{location} is not a whole, readable Parquet file ({reason}). Export it again as Parquet, or "
            "as CSV with a name that ends in .csv. If it is no part of the table, name the parts with a glob."
        ) from None


def begins_as_parquet(location: Location) -> bool:
    """Returns whether the file has Parquet's first bytes, which one that was cut off still has."""
    try:
        with location.open() as file:
            return file.read(4) in (b"PAR1", b"PARE")
    except PermissionError:
        raise InputError(f"No permission to read {location}.") from None


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Returns the type of the values, without a dictionary encoding or an extension type around them."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and pa.types.is_dictionary(kind.value_type):
        return pa.large_list(kind.value_type.value_type)
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid() else kind


def pandas_ranges(schema: pa.Schema, rows: int) -> dict[str, range]:
    """Returns the named indexes of evenly spaced integers, which pandas keeps in the metadata alone."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    found = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index["name"] is not None
    }
    # A table that was cut or filtered keeps metadata that no longer describe it.
    return {
        name: values for name, values in found.items() if len(values) == rows and name not in schema.names
    }


def range_array(values: range) -> pa.Array:
    return pa.array(values.start + values.step * np.arange(len(values), dtype=np.int64))


def recorded_extremes(metadata: pq.FileMetaData, place: int) -> list[float]:
    """Returns the least and greatest number of a column in each group of rows that records them."""
    found = (metadata.row_group(group).column(place).statistics for group in range(metadata.num_row_groups))
    ends = (end for its in found if its and its.has_min_max for end in (its.min, its.max))
    # Those of float16 come as their two bytes.
    return [float(np.frombuffer(end, "<f2")[0] if isinstance(end, bytes) else end) for end in ends]
