"""One Parquet or text file of a table, and batches of rows from runs of such files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location
from lgcn_dist.storage.commits import file_checksum
from lgcn_dist.tables.discovery import refuse_repeated_names, spelling_of
from lgcn_dist.tables.text.file import TextFile
from lgcn_dist.tables.text.stream import TEXT_SUFFIXES, is_text
from lgcn_dist.tables.text.survey import survey_of

_READ_BUFFER_BYTES = 1 << 20


@contextmanager
def _open_parquet(location: Location) -> Iterator[pq.ParquetFile]:
    try:
        with pa.OSFile(location.path) if location.is_local else location.open() as file:
            # A buffered stream keeps memory flat however large a row group is.
            yield pq.ParquetFile(
                file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if isinstance(error, PermissionError):
            raise InputError(f"No permission to read {location}.") from None
        if isinstance(error, OSError) and error.errno is not None and not location.is_local:
            raise  # the store failed, not the file
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"{location} is not a whole, readable Parquet file ({reason}). Export it again as Parquet, or "
            f"as CSV with a name that ends in {' or '.join(TEXT_SUFFIXES[:3])}. "
            "If it is no part of the table, name the parts with a glob."
        ) from None


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid() else kind


@dataclass(frozen=True)
class TableFile:
    location: Location
    group_rows: list[int]
    stored: dict[str, pa.DataType]
    constants: dict[str, pa.Scalar]  # from key=value folders
    text: TextFile | None = None  # read as one group of rows

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {name: value.type for name, value in self.constants.items()} | self.stored

    def find(self, name: str) -> str | None:
        """The file's spelling of a column name."""
        return name if name in self.stored else spelling_of(name, self.types, self.location)

    def batches(self, groups: range, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        if self.text:
            yield from self.text.batches(names, batch_rows)
        else:
            with _open_parquet(self.location) as parquet:
                yield from parquet.iter_batches(batch_rows, list(groups), names, use_threads=False)

    def extremes(self, names: Sequence[str]) -> dict[str, list[float]]:
        """For columns of numbers, the least and greatest value of each group of rows that records them."""
        spelling = {name: own for name in names if (own := self.find(name)) and own in self.stored}
        if self.text:
            surveyed = {name: self.text.survey.columns[own] for name, own in spelling.items()}
            return {name: [c.least, c.greatest] for name, c in surveyed.items() if c.least <= c.greatest}
        with _open_parquet(self.location) as parquet:
            metadata = parquet.metadata
        places = {metadata.schema.column(place).path: place for place in range(metadata.num_columns)}
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]

        def of_column(place: int) -> list[float]:
            found = (group.column(place).statistics for group in groups)
            return [float(end) for its in found if its and its.has_min_max for end in (its.min, its.max)]

        return {name: of_column(places[own]) for name, own in spelling.items() if own in places}

    def read_as_text(self, own: str) -> None:
        """Cells as they were typed, and integers as their digits."""
        if own not in self.stored:
            self.constants[own] = self.constants[own].cast(pa.string())
        elif self.text:
            self.text.forms[own], self.stored[own] = "as typed", pa.string()
        elif pa.types.is_integer(self.stored[own]):
            self.stored[own] = pa.string()


class Span(NamedTuple):
    file: TableFile
    groups: range


class Batch(NamedTuple):
    file: str
    first_row: int
    columns: dict[str, pa.Array]


def read_batches(spans: Sequence[Span], names: Sequence[str], batch_rows: int) -> Iterator[Batch]:
    for file, groups in spans:
        spelling = {name: file.find(name) or name for name in names}
        stored = list(dict.fromkeys(own for own in spelling.values() if own in file.stored))
        first_row = sum(file.group_rows[: groups.start])
        for batch in file.batches(groups, stored, batch_rows):
            columns = {
                name: batch[own].cast(file.stored[own])
                if own in file.stored
                else pa.repeat(file.constants[own], len(batch))
                for name, own in spelling.items()
            }
            yield Batch(str(file.location), first_row, columns)
            first_row += len(batch)


def content_of(file: Location) -> str:
    """Stands for the content. A remote file is not downloaded for it."""
    return file_checksum(file) if file.is_local else str(file.fs.checksum(file.path))


def describe_file(
    location: Location, constants: dict[str, pa.Scalar], holds_edges: bool, store: str | None
) -> TableFile:
    """A text file has no types yet, since those are settled for the whole table."""
    if is_text(location):
        text = TextFile(location, *survey_of(location, content_of, holds_edges, store))
        return TableFile(location, [text.survey.rows], {}, constants, text)
    with _open_parquet(location) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    refuse_repeated_names(location, schema.names)
    group_rows = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    return TableFile(location, group_rows, {own.name: _plain(own.type) for own in schema}, constants)
