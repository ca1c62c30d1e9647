"""Recognises a text file without a header that parses as rows and columns, but is not a list of edges."""

import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import Columns
from lgcn_dist.tables.files import TableFile
from lgcn_dist.tables.named_columns import named_roles
from lgcn_dist.tables.problems import describe
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import is_moment, kind_of

_SAMPLE_ROWS = 1 << 14
_FEWEST_ROWS = 10  # from which the values of a column say anything
_WIDEST_USUAL = 5  # two ends and a few values, such as a weight and a time
_CUT_APART = r"[\[({][^\])}]*$|^\d+\s+\d+\s"  # an open bracket, or two ids and more in one cell
_OF_EDGES = {"src", "dst", "weight", "timestamp", "edge_features"}
_ONE_EDGE_A_ROW = "Write one row for each edge, with its source and its destination"


def _mostly(holds: pa.ChunkedArray) -> bool:
    return 2 * len(holds.filter(holds)) > len(holds)


class _Rows:
    """The first rows of such a table. Each test returns what else they look like and the way on, or None."""

    def __init__(self, table: Table) -> None:
        self._types, self._count = table.files[0].stored, table.rows
        names = [name for name in self._types if all(file.find(name) for file in table.files)]
        self._names = names[:_WIDEST_USUAL]
        self._cells = table.sample(self._names, _SAMPLE_ROWS)
        self._ranges = table.ranges(self._names)
        self._distinct = {name: len(self._cells[name].unique()) for name in self._names}
        self._are_enough = len(self._cells) >= _FEWEST_ROWS

    def code(self) -> str | None:
        if not _mostly(pc.match_substring_regex(self._cells["src"], _CUT_APART)):
            return None
        (first,) = describe([self._cells["src"][0].as_py()])
        return (
            f"JSON, tuples or dictionaries, since its first id would be {first}. {_ONE_EDGE_A_ROW}. "
            "NetworkX does so with write_edgelist(data=False) or write_weighted_edgelist"
        )

    def matrix(self) -> str | None:
        rows, width, src, dst = self._count, len(self._types), self._cells["src"], self._cells["dst"]
        if width > _WIDEST_USUAL >= rows or (rows == 2 and width > 3):
            return f"{rows} rows of {width:,} values, as an edge_index has. Save its transpose"
        if width < 3 or {*map(kind_of, list(self._types.values())[1:])} - {"number", "boolean"}:
            return None
        is_wide = width > _WIDEST_USUAL and rows <= width + 1  # pandas numbers the columns in a first row
        ends = self._ranges.values()  # which booleans do not have
        is_flags = rows >= width and all(low >= 0 and high <= 1 for low, high in ends)
        is_flags &= kind_of(self._types["dst"]) == "boolean" or "src" in self._ranges
        is_sparse = _mostly(pc.and_(pc.equal(src, "0"), pc.equal(dst, "0")))
        is_dense = _mostly(pc.match_substring(src, ".")) and not _mostly(pc.is_in(dst, src))
        if (
            is_wide
            or is_flags
            or (self._are_enough and (is_sparse or (is_dense and self._lists_once("src"))))
        ):
            return f"a matrix of {rows:,} by {width:,}. {_ONE_EDGE_A_ROW}, as numpy.argwhere gives them"
        return None

    def sizes(self) -> str | None:
        first = [self._cells[name][0].as_py() for name in self._names]
        if not self._are_enough or first[-1] != str(self._count - 1) or "src" not in self._ranges:
            return None
        nodes = self._ranges["src"][1]
        if first[0] != f"{nodes:.0f}" or (len(first) == 2 and nodes >= self._count):  # a path's last edge
            return None
        return "a line with the numbers of nodes and edges, and then the edges. Put # before that line"

    def triples(self) -> str | None:
        if not self._is_like_third("src"):
            return None
        src, dst, third = self._cells.columns[:3]
        has_few_kinds = 4 * self._distinct["dst"] <= min(self._distinct["src"], self._distinct["column3"])
        links_first = _mostly(pc.is_in(third, src)) and not pc.any(pc.is_in(dst, src)).as_py()
        if (self._are_enough and has_few_kinds) or (links_first and "src" not in self._ranges):
            return "triples with the relation in the middle. Set data.columns.dst=column3"
        return None

    def shifted(self) -> str | None:
        if not (self._are_enough and self._is_like_third("dst")):
            return None
        dst, third = self._cells.columns[1:3]
        shares_ids = "dst" in self._ranges or _mostly(pc.is_in(third, dst))
        has_ids = shares_ids and 2 * self._distinct["column3"] >= self._distinct["dst"]
        is_marked = self._distinct["src"] == 1 and self._types["src"] != self._types["dst"]  # as `e 1 2`
        if not (has_ids and (is_marked or is_moment(self._types["src"]) or self._lists_once("src"))):
            return None
        return (
            "a number or a time before each edge, or a node before all its neighbours. For the first, set "
            "data.columns.src=dst and data.columns.dst=column3. For the second, write a row for each edge"
        )

    def _lists_once(self, name: str) -> bool:
        return self._distinct[name] == len(self._cells)

    def _is_like_third(self, name: str) -> bool:
        """Returns whether this column and the third are both words, or integers of about one range."""
        if "column3" not in self._names or (kind := self._types[name]) != self._types["column3"]:
            return False
        if not pa.types.is_integer(kind):
            return kind_of(kind) == "text"
        lows, highs = zip(self._ranges[name], self._ranges["column3"], strict=True)
        return min(highs) - max(lows) >= 0.8 * (max(highs) - min(lows))


def _is_bare(file: TableFile) -> bool:
    """Returns whether the file is text in which neither a header nor a comment names the columns."""
    layout = file.text and file.text.survey.layout
    if not layout or layout.has_header:
        return False
    return layout.names[:3] in (["src", "dst"], ["src", "dst", "column3"])


def why_not_edges(table: Table, columns: Columns) -> str | None:
    """Returns the message with which to refuse the table, or None. Its ids must not yet be settled."""
    if named_roles(columns) & _OF_EDGES:  # a user who names a column has looked at the file
        return None
    if not table.files or not all(map(_is_bare, table.files)):
        return None
    rows = _Rows(table)
    what = rows.code() or rows.matrix() or rows.sizes() or rows.triples() or rows.shifted()
    return what and (
        f"{table.files[0].location} has no header, and looks like {what}. If its first two columns are the "
        "edges after all, add a header line that calls them src and dst."
    )
