"""Pandas frames, and whatever else offers an Arrow stream, as Arrow tables."""

import sys
from typing import Any

import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.tables.parquet import pandas_ranges, range_array


def _with_index(frame: Any, setting: str, id_column: str | None) -> dict[str, Any]:
    columns = {str(name): values for name, values in frame.items()}
    if len(columns) < frame.shape[1]:
        raise InputError(f"{setting} has two columns of one name. Rename or drop one.")
    index = frame.index
    for name in index.names:
        if name is not None:
            columns.setdefault(str(name), index.get_level_values(name))
    if id_column and index.nlevels == 1 and id_column.casefold() not in map(str.casefold, columns):
        log.info("%s has no column '%s', so its index gives the ids", setting, id_column)
        columns[id_column] = index
    return columns


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow can neither decode nor write a dictionary of string views, which is Polars' Categorical."""
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return pa.dictionary(kind.index_type, pa.string())
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        inner = _without_views(kind.value_type)
        return kind if inner == kind.value_type else pa.large_list(inner)
    return kind


def _writable(table: pa.Table) -> pa.Table:
    """Returns the table with types that Parquet takes, and with a pandas index from its metadata."""
    for name, values in pandas_ranges(table.schema, len(table)).items():
        table = table.append_column(name, range_array(values))
    return table.cast(pa.schema(own.with_type(_without_views(own.type)) for own in table.schema))


def as_table(source: Any, setting: str, id_column: str | None = None) -> pa.Table:
    """A frame's index becomes a column if it has a name, or else if the frame lacks `id_column`."""
    pandas = sys.modules.get("pandas")  # whoever has a frame has imported it
    if not (pandas and isinstance(source, pandas.DataFrame)):
        if not hasattr(source, "__arrow_c_stream__"):
            raise InputError(
                f"{setting} is a {type(source).__name__}. Give a pyarrow table or a pandas frame."
            )
        return _writable(source if isinstance(source, pa.Table) else pa.table(source))
    columns = {}
    for name, values in _with_index(source, setting, id_column).items():
        try:
            columns[name] = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(
                f"{setting}: column '{name}' cannot be read ({error}). Its cells must be all numbers, all "
                "strings, or all lists or NumPy vectors. Convert it or drop it."
            ) from None
    return pa.table(columns)
