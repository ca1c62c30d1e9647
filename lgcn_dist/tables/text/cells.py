"""The rows of a text file as strings. A line that does not fit the layout is refused, never skipped."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location
from lgcn_dist.tables.problems import describe
from lgcn_dist.tables.text.forms import MISSING, QUOTED
from lgcn_dist.tables.text.layout import SPACES, Layout
from lgcn_dist.tables.text.stream import Unparsable, open_text, query

_CHUNK_CHARACTERS = 1 << 20
_BATCH_CHARACTERS = 1 << 23
_LONGEST_LINE = 1 << 22
_COMMENT = re.compile(r"\n#(?!N/A|DIV/0!|REF!|VALUE!)[^\n]*")  # not a spreadsheet's failed id
_ONLY_SPACES = re.compile(r"\n[ \t]+(?=\n|\Z)")


def _tidy(lines: str, layout: Layout) -> str:
    """Lines are emptied and not removed, so that DuckDB's line numbers are those of the file."""
    text = f"\n{lines}"
    if layout.separator == SPACES:
        text = text.replace("\t", " ")
        while "  " in text:
            text = text.replace("  ", " ")
        text = text.replace("\n ", "\n").replace(" \n", "\n")
    if not layout.has_header and "#" in text:
        text = _COMMENT.sub("\n", text)
    if "\n " in text or "\n\t" in text:
        text = _ONLY_SPACES.sub("\n", text)
    if '"' in text:  # DuckDB does not tell which cells it took out of quotes
        edge, marks = re.escape(f"\n{layout.separator}"), "|".join(map(re.escape, MISSING))
        text = re.sub(f'"(?<=[ {edge}]")(?=(?:{marks})" *(?:[{edge}]|$))', f'"{QUOTED}', text)
    return text[1:]


def _chunks(location: Location, layout: Layout) -> Iterator[str]:
    with open_text(location) as file:
        for _ in range(layout.lines_above):
            file.readline()
            yield "\n"
        while lines := file.read(_CHUNK_CHARACTERS) + file.readline():
            yield _tidy(lines, layout)


def _refusal(location: Location, account: str) -> InputError:
    line = re.search(r"CSV Error on Line: (\d+)\nOriginal Line: ?\n*(.*)", account)
    where = f"line {int(line[1]):,} ({describe([line[2]])[0]})" if line else "a line"
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", account):
        more = "more" if int(counts[2]) > int(counts[1]) else "fewer"
        fault = (
            f"has {more} values than the table's {counts[1]} columns. Give each row one value for each "
            "column, with double quotes around a value that holds the separator."
        )
    elif "unterminated quote" in account:
        fault = 'has a quote that does not close at the end of its value. Inside quotes, write a quote as "".'
    elif "Maximum line size" in account:
        fault = f"is longer than {_LONGEST_LINE >> 20} MB. Check its quotes, or export the table as Parquet."
    else:
        fault = f"cannot be read: {account.splitlines()[0]}"
    return InputError(f"{location}: {where} {fault}")


def read_cells(
    location: Location, layout: Layout, names: Sequence[str], most_rows: int
) -> Iterator[dict[str, pa.Array]]:
    """Without surrounding spaces. A row of empty cells is no row."""
    places = {name: f"c{place}" for place, name in enumerate(layout.names)}

    def relation(duck: Any, path: str) -> Any:
        rows = duck.read_csv(
            path,
            auto_detect=False,
            header=False,
            columns=dict.fromkeys(places.values(), "VARCHAR"),
            sep=layout.separator,
            quotechar='"',
            escapechar=layout.escape,
            strict_mode=True,
            max_line_size=_LONGEST_LINE,
            buffer_size=2 * _LONGEST_LINE,
        )
        filled = rows.filter(f"coalesce({', '.join(places.values())}) IS NOT NULL")
        return filled.project(", ".join(places[name] for name in names))

    batch_rows = max(1, min(most_rows, _BATCH_CHARACTERS // layout.row_characters))
    try:
        for batch in query(relation, _chunks(location, layout), batch_rows):
            yield dict(zip(names, map(pc.utf8_trim_whitespace, batch.columns), strict=True))
    except Unparsable as error:
        raise _refusal(location, str(error)) from None
