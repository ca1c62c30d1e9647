"""A table of many files: its columns, its fingerprint, and its rows in pieces that can be read apart."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched, islice, product

import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.tables.discovery import find_files, folder_values, name_and_compression
from lgcn_dist.tables.files import (
    Batch,
    Span,
    TableFile,
    content_of,
    describe_parquet,
    describe_text,
    read_batches,
)
from lgcn_dist.tables.parquet import PARQUET_SUFFIXES, begins_as_parquet
from lgcn_dist.tables.problems import changed_meanwhile, listing
from lgcn_dist.tables.text.file import TextFile, check_reading, odd_ids, settle_forms
from lgcn_dist.tables.text.forms import ID_NUMBERS
from lgcn_dist.tables.values import kind_of, spelled

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".edges", ".edgelist")
_NESTED_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".graphml", ".gexf", ".gml")
_NAMES_FIX = {
    "features": " If they are names, list the column in data.columns.categorical.",
    "label": " If a word means unknown, set data.unknown_labels. If they are names, set data.target=classes.",
}
_FILES_QUEUED = 512  # more waiting tasks only keep the garbage collector busy
_FILES_IN_A_SAMPLE = 100
_FILES_AT_ONCE = 8
_TEXT_FILES_AT_ONCE = 3  # each takes about 100 MB


def _each[File, Found](
    work: Callable[[File], Found], files: Iterable[File], threads: int = _FILES_AT_ONCE
) -> list[Found]:
    with ThreadPoolExecutor(threads) as pool:
        return [found for some in batched(files, _FILES_QUEUED) for found in pool.map(work, some)]


def _are_text(locations: list[Location], urls: Sequence[str]) -> list[bool]:
    """What is not Parquet is text, but for a stray such as `edges.csv.bak` among a folder's usual parts."""

    def is_text(location: Location) -> bool | None:
        name, _ = name_and_compression(location)
        if name.endswith(_TEXT_SUFFIXES):
            return True
        return False if name.endswith(PARQUET_SUFFIXES) or begins_as_parquet(location) else None

    found = _each(is_text, locations)
    if all(known is None for known in found):
        return [True] * len(found)
    named = {Location.of(url).path for url in urls}
    return [
        file.path in named if known is None else known for file, known in zip(locations, found, strict=True)
    ]


def _describe_files(
    locations: list[Location], are_text: list[bool], holds_edges: bool, store: str | None
) -> list[TableFile]:
    folders = [folder_values(location) for location in locations]
    text_keys = {
        key for found in folders for key, text in found.items() if not _INTEGER.fullmatch(text or "0")
    }

    def describe(place: int) -> TableFile:
        location, is_text, found = locations[place], are_text[place], folders[place]
        constants = {
            key: pa.scalar(text, pa.string()).cast(pa.string() if key in text_keys else pa.int64())
            for key, text in found.items()
        }
        if is_text and name_and_compression(location)[0].endswith(_NESTED_SUFFIXES):
            raise InputError(f"{location} is JSON, XML or the like. Export its rows as Parquet or CSV.")
        if is_text:
            return describe_text(location, constants, holds_edges, store)
        return describe_parquet(location, constants)

    files = _each(describe, range(len(locations)), _TEXT_FILES_AT_ONCE if any(are_text) else _FILES_AT_ONCE)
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
        files = _describe_files(
            self.locations, _are_text(self.locations, urls), setting == "data.edges", store
        )
        # Parts with no rows often have no proper schema either.
        self.files = [file for file in files if sum(file.group_rows)]
        self.rows = sum(sum(file.group_rows) for file in self.files)

    def _stamp(self) -> list[str]:
        """On S3 the ETag. The rest of what a server tells of a file can vary between two requests."""

        def of_file(file: Location) -> str:
            try:
                return file.stamp()
            except FileNotFoundError:
                raise InputError(
                    f"{self.setting}: {file} is a broken link, or was removed while the table was being read."
                ) from None

        return _each(of_file, self.locations)

    def check_unchanged(self) -> None:
        if self._stamp() != self._stamps:
            raise changed_meanwhile(self.setting)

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

    def require(self, names: Iterable[str], role: str) -> None:
        """Refuses a table in which any file lacks one of the columns. `role` is their key in data.columns."""
        for name, file in product(names, self.files):
            if file.find(name) is None:
                form = "=[a,b,c]" if role == "features" else ""
                header = " If those are values, add a header line." if file.text else ""
                raise InputError(
                    f"{file.location} has no column '{name}'. It has: {listing(list(file.types))}. "
                    f"Say which to use with data.columns.{role}{form}.{header}"
                )

    def types(self, name: str, role: str) -> dict[pa.DataType, Location]:
        """Each type that the column has, with a file that has it. Parts that are all null have none."""
        self.require([name], role)
        types: dict[pa.DataType, Location] = {}
        for file in self.files:
            types.setdefault(file.types[file.find(name) or name], file.location)
        check_reading(self.text_parts(name), name in self._name_columns, _NAMES_FIX.get(role, ""))
        types.pop(pa.null(), None)
        return types

    def head(self, names: Sequence[str], rows: int) -> Batch:
        return next(read_batches([Span(self.files[0], range(len(self.files[0].group_rows)))], names, rows))

    def batches(self, names: Sequence[str], batch_rows: int = 1 << 16) -> Iterator[Batch]:
        """Yields all the rows, file after file."""
        return read_batches(
            [Span(file, range(len(file.group_rows))) for file in self.files], names, batch_rows
        )

    def sample(self, names: Sequence[str], rows: int) -> pa.Table:
        """Returns the first rows with every value as a string, from as many as a hundred files."""
        parts, count = list[pa.Table](), 0
        for batch in islice(self.batches(names, rows), _FILES_IN_A_SAMPLE):
            parts.append(pa.table({name: spelled(values) for name, values in batch.columns.items()}))
            if (count := count + len(parts[-1])) >= rows:
                break
        return pa.concat_tables(parts)

    def ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        """The least and greatest value of each column of numbers, as far as the files' footers tell."""
        if not names:
            return {}
        by_file = _each(lambda file: file.extremes(names), self.files)
        found = {name: [end for extremes in by_file for end in extremes.get(name, ())] for name in names}
        return {name: (min(ends), max(ends)) for name, ends in found.items() if ends}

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
            content = file.text.content if file.text else content_of(file.location)
            return f"{content} {[str(file.constants.get(file.find(name) or name)) for name in names]}"

        return checksum("\n".join(sorted(_each(of_file, self.files))))


def agree_on_ids(*columns: tuple[Table, str]) -> None:
    """For columns that hold the same ids. Text gives numbers only if every id is a plain whole number."""
    text_parts = [part for table, name in columns for part in table.text_parts(name)]
    parts = [(file, own) for table, name in columns for file in table.files if (own := file.find(name))]
    has_names = any(kind_of(file.types[own]) == "text" for file, own in parts)
    are_numbers = not has_names and all(file.forms[own] in ID_NUMBERS for file, own in text_parts)
    if are_numbers or not text_parts:
        return
    if odd := odd_ids(text_parts):
        log.warning("%s So the ids are read as strings, as they were typed.", odd)
    for file, own in parts:
        file.read_as_text(own)
