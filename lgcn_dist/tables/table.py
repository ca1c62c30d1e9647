"""A table of Parquet or text files: its columns, and its rows in pieces that can be read apart."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.storage import Location
from lgcn_dist.storage.commits import checksum, file_checksum
from lgcn_dist.tables.discovery import find_files, folder_values, refuse_repeated_names, spelling_of
from lgcn_dist.tables.problems import listing
from lgcn_dist.tables.text.file import TextFile, check_reading, odd_ids, settle_forms
from lgcn_dist.tables.text.forms import ID_NUMBERS
from lgcn_dist.tables.text.stream import TEXT_SUFFIXES, is_text
from lgcn_dist.tables.text.survey import survey_of
from lgcn_dist.tables.values import kind_of

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_READ_BUFFER_BYTES = 1 << 20
_FILES_AT_ONCE = 8
_TEXT_FILES_AT_ONCE = 3  # each takes about 100 MB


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


def _content(file: Location) -> str:
    return file_checksum(file) if file.is_local else str(file.fs.checksum(file.path))


def _describe_files(locations: list[Location], holds_edges: bool, store: str | None) -> list[TableFile]:
    folders = [folder_values(location) for location in locations]
    text_keys = {
        key for found in folders for key, text in found.items() if not _INTEGER.fullmatch(text or "0")
    }

    def describe(location: Location, found: dict[str, str | None]) -> TableFile:
        constants = {
            key: pa.scalar(text, pa.string()).cast(pa.string() if key in text_keys else pa.int64())
            for key, text in found.items()
        }
        if is_text(location):
            text = TextFile(location, *survey_of(location, _content, holds_edges, store))
            return TableFile(location, [text.survey.rows], {}, constants, text)
        with _open_parquet(location) as parquet:
            schema, metadata = parquet.schema_arrow, parquet.metadata
        refuse_repeated_names(location, schema.names)
        group_rows = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        return TableFile(location, group_rows, {own.name: _plain(own.type) for own in schema}, constants)

    with ThreadPoolExecutor(_TEXT_FILES_AT_ONCE if any(map(is_text, locations)) else _FILES_AT_ONCE) as pool:
        files = list(pool.map(describe, locations, folders))
    settle_forms([file.text for file in files if file.text])
    return [replace(file, stored=file.text.types) if file.text else file for file in files]


class Table:
    def __init__(
        self, urls: Sequence[str], setting: str, allow_incomplete: bool, store: str | None = None
    ) -> None:
        """What is learnt of text files is kept in `store`, or else in the user's cache."""
        self.urls, self.setting = urls, setting
        self.locations = find_files(urls, setting, allow_incomplete)
        self._stamps = self._stamp()
        self._name_columns: set[str] = set()
        files = _describe_files(self.locations, setting == "data.edges", store)
        # Parts with no rows often have no proper schema either.
        self.files = [file for file in files if sum(file.group_rows)]
        self.rows = sum(sum(file.group_rows) for file in self.files)

    def _stamp(self) -> list[str]:
        """On S3 the ETag. The rest of what a server tells of a file can vary between two requests."""

        def of_file(file: Location) -> str:
            try:
                return str(file.fs.checksum(file.path))
            except FileNotFoundError:
                raise InputError(
                    f"{self.setting}: {file} is a broken link, or was removed while the table was being read."
                ) from None

        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            return list(pool.map(of_file, self.locations))

    def check_unchanged(self) -> None:
        if self._stamp() != self._stamps:
            raise InputError(
                f"{self.setting} changed while it was being read. Run again when it is complete."
            )

    def has(self, name: str) -> bool:
        return any(file.find(name) for file in self.files)

    def text_parts(self, name: str) -> list[tuple[TextFile, str]]:
        """The text files that have the column, each with its spelling."""
        return [
            (file.text, own)
            for file in self.files
            if file.text and (own := file.find(name)) and own in file.text.forms
        ]

    def accept_names(self, columns: Iterable[str]) -> None:
        """For categories and classes: in text files, `007` or `3a` among numbers is then no mistake."""
        self._name_columns.update(columns)

    def types(self, name: str, role: str) -> dict[pa.DataType, Location]:
        """Each type that the column has, with a file that has it. Parts that are all null have none."""
        types: dict[pa.DataType, Location] = {}
        for file in self.files:
            if (own := file.find(name)) is None:
                form = "=[a,b,c]" if role == "features" else ""
                header = " If those are values, add a header line." if file.text else ""
                raise InputError(
                    f"{file.location} has no column '{name}'. It has: {listing(list(file.types))}. "
                    f"Say which to use with data.columns.{role}{form}.{header}"
                )
            types.setdefault(file.types[own], file.location)
        check_reading(self.text_parts(name), role, name in self._name_columns)
        types.pop(pa.null(), None)
        return types

    def head(self, names: Sequence[str], rows: int) -> Batch:
        return next(read_batches([Span(self.files[0], range(len(self.files[0].group_rows)))], names, rows))

    def ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        """The least and greatest value of each column of numbers, as far as the files' footers tell."""

        def of_file(file: TableFile) -> list[tuple[str, float]]:
            if file.text:
                known = file.text.survey.columns
                columns = [(name, known[own]) for name in names if (own := file.find(name)) in known]
                return [
                    (name, end)
                    for name, c in columns
                    if c.least <= c.greatest
                    for end in (c.least, c.greatest)
                ]
            with _open_parquet(file.location) as parquet:
                metadata = parquet.metadata
            places = {metadata.schema.column(place).path: place for place in range(metadata.num_columns)}
            found = [
                (name, metadata.row_group(group).column(places[own]).statistics)
                for name in names
                if (own := file.find(name)) in places
                for group in range(metadata.num_row_groups)
            ]
            return [(name, float(end)) for name, s in found if s and s.has_min_max for end in (s.min, s.max)]

        ranges: dict[str, tuple[float, float]] = {}
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            for ends in pool.map(of_file, self.files if names else []):
                for name, end in ends:
                    least, greatest = ranges.get(name, (math.inf, -math.inf))
                    ranges[name] = min(least, end), max(greatest, end)
        return ranges

    def pieces(self, rows_each: int) -> list[list[Span]]:
        """Splits large files at row groups, and joins small files."""
        pieces: list[list[Span]] = []
        room = 0
        for file in self.files:
            for group, rows in enumerate(file.group_rows):
                if room <= 0:
                    pieces.append([])
                    room = rows_each
                spans = pieces[-1]
                first = spans.pop().groups.start if spans and spans[-1].file is file else group
                spans.append(Span(file, range(first, group + 1)))
                room -= rows
        return pieces

    def fingerprint(self, names: Sequence[str]) -> str:
        """Follows the content, so that copying or touching the files changes nothing."""

        def of_file(file: TableFile) -> str:
            content = file.text.content if file.text else _content(file.location)
            return f"{content} {[str(file.constants.get(file.find(name) or name)) for name in names]}"

        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            return checksum("\n".join(sorted(pool.map(of_file, self.files))))


def agree_on_ids(*columns: tuple[Table, str]) -> None:
    """For columns that hold the same ids. Text gives numbers only if every id is a plain whole number."""
    text_parts = [part for table, name in columns for part in table.text_parts(name)]
    parts = [(file, own) for table, name in columns for file in table.files if (own := file.find(name))]
    has_names = any(kind_of(file.types[own]) == "text" for file, own in parts)
    if not text_parts or not (
        has_names or any(file.forms[own] not in ID_NUMBERS for file, own in text_parts)
    ):
        return
    if odd := odd_ids(text_parts):
        log.warning("%s So the ids are read as strings, as they were typed.", odd)
    for file, own in parts:
        file.read_as_text(own)
