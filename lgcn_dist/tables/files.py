"""One Parquet or text file of a table, and batches of rows from runs of such files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import file_checksum
from lgcn_dist.tables.discovery import refuse_repeated_names, spelling_of
from lgcn_dist.tables.parquet import open_parquet, pandas_ranges, plain_type, range_array, recorded_extremes
from lgcn_dist.tables.text.file import TextFile
from lgcn_dist.tables.text.survey import survey_of


@dataclass(frozen=True)
class TableFile:
    location: Location
    group_rows: list[int]
    stored: dict[str, pa.DataType]
    constants: dict[str, pa.Scalar]  # from key=value folders
    text: TextFile | None = None  # read as one group of rows
    ranges: dict[str, range] = field(default_factory=dict)  # stored columns that only the footer holds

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
            with open_parquet(self.location) as parquet:
                yield from parquet.iter_batches(batch_rows, list(groups), names, use_threads=False)

    def extremes(self, names: Sequence[str]) -> dict[str, list[float]]:
        """For columns of numbers, the least and greatest value of each group of rows that records them."""
        spelling = {name: own for name in names if (own := self.find(name)) and own in self.stored}
        if self.text:
            surveyed = {name: self.text.survey.columns[own] for name, own in spelling.items()}
            return {name: [c.least, c.greatest] for name, c in surveyed.items() if c.least <= c.greatest}
        with open_parquet(self.location) as parquet:
            metadata = parquet.metadata
        places = {metadata.schema.column(place).path: place for place in range(metadata.num_columns)}
        return {
            name: recorded_extremes(metadata, places[own]) for name, own in spelling.items() if own in places
        }

    def column(self, own: str, batch: pa.RecordBatch, first_row: int) -> pa.Array:
        """Returns a column for the rows of the batch, whether the batch, the footer or a folder has it."""
        if own not in self.stored:
            return pa.repeat(self.constants[own], len(batch))
        if own in self.ranges:
            return range_array(self.ranges[own][first_row : first_row + len(batch)]).cast(self.stored[own])
        return batch[own].cast(self.stored[own])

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
        stored = list(
            dict.fromkeys(own for own in spelling.values() if own in file.stored and own not in file.ranges)
        )
        first_row = sum(file.group_rows[: groups.start])
        for batch in file.batches(groups, stored, batch_rows):
            columns = {name: file.column(own, batch, first_row) for name, own in spelling.items()}
            yield Batch(str(file.location), first_row, columns)
            first_row += len(batch)


def content_of(file: Location) -> str:
    """Stands for the content. A remote file is not downloaded for it."""
    return file_checksum(file) if file.is_local else file.stamp()


def describe_text(
    location: Location, constants: dict[str, pa.Scalar], holds_edges: bool, store: str | None
) -> TableFile:
    """The file has no types yet, since those are settled for the whole table."""
    text = TextFile(location, *survey_of(location, content_of, holds_edges, store))
    return TableFile(location, [text.survey.rows], {}, constants, text)


def describe_parquet(location: Location, constants: dict[str, pa.Scalar]) -> TableFile:
    with open_parquet(location) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    refuse_repeated_names(location, schema.names)
    group_rows = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    ranges = pandas_ranges(schema, metadata.num_rows)
    stored = {own.name: plain_type(own.type) for own in schema} | dict.fromkeys(ranges, pa.int64())
    return TableFile(location, group_rows, stored, constants, ranges=ranges)
