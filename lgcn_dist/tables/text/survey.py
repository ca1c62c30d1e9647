"""One pass over a text file, to learn what a Parquet footer would tell. The findings are remembered."""

import functools
import math
import os
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.storage.sealed import read_sealed, sealed
from lgcn_dist.tables.discovery import refuse_repeated_names
from lgcn_dist.tables.problems import changed_meanwhile, describe
from lgcn_dist.tables.text.cells import read_cells
from lgcn_dist.tables.text.forms import MISSING, parse_any, without_missing
from lgcn_dist.tables.text.layout import Layout, find_layout

_FORMAT = 3  # raised whenever the same text would be surveyed differently
_BATCH_ROWS = 1 << 18
_TOTALS = ("Total", "TOTAL", "Totals", "Total:", "Grand Total", "Grand total")
_ROWS_BETWEEN_LINES = 20_000_000
_NUMBER = r"^([-+]?((0|[1-9]\d*)|\d*\.\d+|\d+\.)([eE][-+]?\d+)?|\[([-+\deE,\s]|\d\.)*\])$"
_NUMBER_LIKE = r"^[-+−(\[{$€£\s]*[.,]?\p{Nd}[-+−\p{Nd}.．,;'’eE\s\x{a0}\x{202f}]*[%$€£)\]}]*$|^\[[-+\s]*\d"


class ColumnSurvey(BaseModel, ser_json_inf_nan="constants"):
    forms: set[str] = set()
    least: float = math.inf
    greatest: float = -math.inf
    values: int = 0
    number_like: int = 0  # numbers and vectors, with those such as $5 or 1,200 that no form reads
    stray: str | None = None  # the first cell that is not a plain number or vector, with its row
    missing_mark: str | None = None  # among words

    def add(self, cells: pa.Array, first_row: int) -> None:
        form, values = parse_any(cells)
        self.forms.add(form)
        count = len(values) - values.null_count
        self.values += count
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            ends = pc.min_max(values).as_py()
            self.least = min(self.least, float(ends["min"]))
            self.greatest = max(self.greatest, float(ends["max"]))
            self.number_like += count
        elif pa.types.is_list(values.type):
            self.number_like += count
        elif form == "text":
            self.number_like += pc.match_substring_regex(values, _NUMBER_LIKE).true_count
            if not self.missing_mark and len(marks := cells.filter(pc.is_in(cells, pa.array(MISSING)))):
                self.missing_mark = marks[0].as_py()
        if not self.stray and form in ("text", "comma or thousands", "decimal comma"):
            row = pc.index(pc.match_substring_regex(without_missing(cells), _NUMBER), False).as_py()
            if row >= 0:
                self.stray = f"{describe([cells[row].as_py()])[0]} in row {first_row + row:,}"


class Survey(BaseModel, ser_json_inf_nan="constants"):
    layout: Layout | None
    rows: int = 0
    columns: dict[str, ColumnSurvey] = {}


def _refuse_second_header(location: Location, cells: dict[str, pa.Array], first_row: int) -> None:
    is_name = (pc.equal(values, name) for name, values in list(cells.items())[-2:])
    if (row := pc.index(functools.reduce(pc.and_, is_name), True).as_py()) >= 0:
        raise InputError(
            f"{location}: row {first_row + row:,} repeats the header, as when files are joined. Remove it, "
            "or give the files apart."
        )


def _survey(location: Location, holds_edges: bool) -> Survey:
    if (layout := find_layout(location, holds_edges)) is None:
        return Survey(layout=None)
    refuse_repeated_names(location, layout.names)
    survey = Survey(layout=layout, columns={name: ColumnSurvey() for name in layout.names})
    last_row_begins = None
    for cells in read_cells(location, layout, layout.names, _BATCH_ROWS):
        if layout.has_header:
            _refuse_second_header(location, cells, survey.rows)
        for name, values in cells.items():
            survey.columns[name].add(values, survey.rows)
        survey.rows += len(values)
        last_row_begins = cells[layout.names[0]][-1].as_py()
        if survey.rows % _ROWS_BETWEEN_LINES < len(values):
            log.info("Checking %s: %s rows so far", location, f"{survey.rows:,}")
    if layout.has_header and last_row_begins in _TOTALS:
        raise InputError(
            f"{location}: the last row, '{last_row_begins}', looks like a spreadsheet's totals. Remove it, "
            "or move it up if it is data."
        )
    return survey


def _notes_folder(store: str | None) -> Location:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Location.of(store or os.path.join(cache, "lgcn_dist")) / "text-surveys"


def survey_of(
    location: Location, identify: Callable[[Location], str], holds_edges: bool, store: str | None
) -> tuple[str, Survey]:
    """What `identify` says of the file's content, and the survey of that content."""
    content = identify(location)
    note = _notes_folder(store) / f"{checksum(f'{content} {holds_edges} {_FORMAT}')}.json"
    with suppress(OSError, InputError):  # a damaged note is made again
        if survey := read_sealed(note, Survey, _FORMAT):
            return content, survey
    survey = _survey(location, holds_edges)
    if identify(location) != content:
        raise changed_meanwhile(location)
    with suppress(OSError):  # without the note, the next run only takes longer
        note.write_bytes(sealed(survey, _FORMAT), durable=False)
    return content, survey
