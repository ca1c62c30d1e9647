"""How a text file is laid out, judged from its first lines: separator, titles, comments and header."""

import csv
import re
import statistics
from collections.abc import Sequence
from itertools import accumulate, dropwhile

from pydantic import BaseModel

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location
from lgcn_dist.tables.problems import describe
from lgcn_dist.tables.text.stream import Unparsable, not_utf8, open_text, query

SPACES = " "  # as a separator: any run of spaces and tabs
_SAMPLE_CHARACTERS = 1 << 18
_COMMENT_MARKS = ("#", "% ", "%%", "%\n")  # %C3 may begin an id
_USUAL_NAMES = {"id", "src", "dst", "graph_id"}
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_ONLY_NUMBERS = re.compile(r"[-\d.\s]+")
_VECTOR = re.compile(r"\[[-+.\deE ]+,[^\]\n]*\]")
_SNIFF = """
    SELECT Delimiter, Escape, len(Columns) FROM sniff_csv(
        ?, header = false, all_varchar = true, quote = '"', comment = '', null_padding = true
    )
"""


class Layout(BaseModel):
    separator: str
    escape: str
    names: list[str]
    has_header: bool
    lines_above: int  # the first row of data
    row_characters: int  # on average, in the first rows


def _first_lines(location: Location) -> tuple[list[str], list[str]]:
    """The comments and blank lines at the top, and a sample of the lines below them."""
    top: list[str] = []
    with open_text(location) as file:
        while (line := file.readline()) and (line.startswith(_COMMENT_MARKS) or line.isspace()):
            top.append(line)
        sample = [line, *file.readlines(_SAMPLE_CHARACTERS), file.readline()]
    if "\0" in line:
        raise not_utf8(location)
    return top, [line for line in sample if line]


def _dialect(sample: Sequence[str]) -> tuple[str, str]:
    """The separator, and what escapes a quote."""
    lines = [line for line in sample if not line.startswith(_COMMENT_MARKS) and not line.isspace()]
    # A sample that ends within a quoted value would mislead the sniffer.
    quotes = accumulate(line.count('"') - line.count('\\"') for line in lines)
    lines = lines[: max((end for end, count in enumerate(quotes, 1) if count % 2 == 0), default=1)]
    (found,) = query(lambda duck, path: duck.sql(_SNIFF, params=[path]), lines, 1)
    separator, escape, width = (column[0].as_py() for column in found)
    has_spaces = all(len(line.split()) > 1 for line in lines)
    if all("\t" in line for line in lines):
        separator = "\t"  # even if names such as "Doe, J." hold more commas
    elif has_spaces and (width == 1 or _ONLY_NUMBERS.fullmatch("".join(lines))):
        separator = SPACES
    return separator, escape if escape == "\\" else '"'


def _rows(lines: Sequence[str], separator: str, escape: str) -> dict[range, list[str]]:
    """The cells of each row that is not blank, up to the last that is filled, by the lines that it takes."""
    if separator == SPACES:
        lines = [" ".join(line.split()) for line in lines]
    escapechar = None if escape == '"' else escape
    reader = csv.reader(lines, delimiter=separator, escapechar=escapechar, skipinitialspace=True)
    rows, start = {}, 0
    for cells in reader:
        if filled := list(dropwhile(lambda cell: not cell, map(str.strip, reversed(cells)))):
            rows[range(start, reader.line_num)] = filled[::-1]
        start = reader.line_num
    return rows


def _has_usual_name(cells: Sequence[str]) -> bool:
    return not _USUAL_NAMES.isdisjoint(map(str.casefold, cells))


def _is_an_edge(first: list[str], others: Sequence[list[str]]) -> bool:
    """Names of columns are not numbers, and do not come again as ids."""
    ends = first[:2]
    if len(ends) < 2 or not all(ends) or _has_usual_name(first):
        return False
    ids = {end for row in others if row != first for end in row[:2]}
    return any(_NUMBER.fullmatch(end) or end in ids for end in ends)


def find_layout(location: Location, holds_edges: bool) -> Layout | None:
    """None for a file with no rows. Only a list of edges can do without a header."""
    top, whole_lines = _first_lines(location)
    if "%MatrixMarket" in "".join([*top, *whole_lines][:1]):
        raise InputError(f"{location} is Matrix Market. Save scipy.io.mmread's row and col as src and dst.")
    if not whole_lines:
        return None
    sample = [_VECTOR.sub("[]", line) for line in whole_lines]  # their commas would pass for separators
    try:
        separator, escape = _dialect(sample)
        rows = _rows(sample, separator, escape)
        remarks = _rows([line.lstrip("#%") for line in top[-1:]], separator, escape)
    except (Unparsable, csv.Error):
        raise InputError(
            f"{location}: its first lines are not rows with a comma, semicolon, tab or spaces between the "
            "values. Check its quotes, or export it again as CSV."
        ) from None
    if not rows:
        return None

    # Titles are narrower than the table.
    width = statistics.median_high(len(cells) for cells in rows.values())
    lines, first = next((lines, cells) for lines, cells in rows.items() if len(cells) >= width)
    below = [cells for place, cells in rows.items() if place.start > lines.start]
    remark = next(iter(remarks.values()), [])
    if len(remark) >= len(first) and _has_usual_name(remark) and not _has_usual_name(first):
        names, has_header = remark, False  # as NumPy writes a header
    elif holds_edges and _is_an_edge(first, below):
        names, has_header = ["src", "dst", *[""] * (len(first) - 2)], False
    else:
        names, has_header = first, True
    if not has_header and lines != (highest := next(iter(rows))):
        (shown,) = describe([sample[highest.start].strip()])
        raise InputError(
            f"{location}: line {len(top) + highest.start + 1} ({shown}) has fewer than the {len(first)} "
            "values of the rows below it. Complete it, or put # before it."
        )
    if not has_header and any(cell.startswith("#") for cells in rows.values() for cell in cells[1:2]):
        raise InputError(
            f"{location} has ids that begin with #, which cannot be told from comments. Add a header line."
        )
    return Layout(
        separator=separator,
        escape=escape,
        names=[name or f"column{place}" for place, name in enumerate(names, 1)],
        has_header=has_header,
        lines_above=len(top) + (lines.stop if has_header else 0),
        row_characters=sum(map(len, whole_lines)) // len(rows),
    )
