"""Checks of tables that can be read, but would quietly give another graph or label than was meant."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import Columns
from lgcn_dist.errors import InputError
from lgcn_dist.tables.files import Span, read_batches
from lgcn_dist.tables.ids import keys_of, read_ids
from lgcn_dist.tables.problems import BadRows, describe, listing
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import spelled

_SAMPLE_ROWS = 1 << 16
_MOST_KEYS = 1 << 21  # that are held to compare the tables before the passes
_ROUNDED = r"^\d[.,]\d{1,5}E\+[1-3]\d$"  # 1.23457E+11
_AROUND_ITEMS, _BETWEEN_ITEMS = "[](){}'\" ", r"""['"]*[\s,;|]+['"]*"""
_TRUE = ("1", "true", "t", "yes", "y", "pos", "positive")
_FALSE = ("0", "-1", "false", "f", "no", "n", "neg", "negative")


def check_pair_labels(edges: Table, name: str, is_named: bool) -> None:
    """Every row of a link task's table is an edge, so a label that says otherwise is refused."""
    false, examples = 0, set[str]()
    spans = [Span(file, range(len(file.group_rows))) for file in edges.files if file.find(name)]
    for file, _, columns in read_batches(spans, [name], _SAMPLE_ROWS):
        words = _loosely(spelled(columns[name]))
        found = set(words.drop_null().unique().to_pylist()) - {"", "nan"}
        if words.null_count > columns[name].null_count or not found <= {*_TRUE, *_FALSE}:
            if not is_named:
                return  # the edges' kinds or ratings, which nobody asked for
            raise InputError(
                f"{file}: column '{name}' would be ignored, as task=link predicts which pairs are edges, and "
                "not their labels. Leave data.columns.label out."
            )
        false += pc.is_in(words, pa.array(_FALSE, words.type)).true_count
        examples |= found.intersection(_FALSE)
    if false:
        raise InputError(
            f"{spans[0].file.location}: column '{name}' is {listing(sorted(examples))} in {false:,} rows, "
            "which would become edges like all others. Remove those rows: task=link draws its own "
            "negatives, and `predict --pairs` scores yours. If they are edges too, set "
            "data.columns.label=null."
        )


def _loosely(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns ids without what tools add to them: spaces, quotes, capitals, leading zeros and a `.0`."""
    bare = pc.utf8_lower(pc.utf8_trim(ids, " \t\r\n\xa0\ufeff'\""))
    return pc.replace_substring_regex(bare, r"^0*(\d+)(\.0+)?$", r"\1")


def check_spelling(edges: Table, nodes: Table | None, names: Columns) -> None:
    """Refuses string ids that would be dropped, added or merged only because of how the edges spell them."""
    sample = edges.sample([names.src, names.dst], _SAMPLE_ROWS)
    if nodes:
        known, simplify = nodes.sample([names.id], _SAMPLE_ROWS)[names.id], _loosely
        where = f"'{names.id}' in {nodes.files[0].location}"
    else:  # two kinds of node may well differ in no more than a capital or a zero
        known, simplify, where = sample[names.src], pc.utf8_trim_whitespace, f"'{names.src}'"
    known = known.drop_null()
    for name in (names.src, names.dst):
        if len(rounded := sample[name].filter(pc.match_substring_regex(sample[name], _ROUNDED))):
            raise InputError(
                f"{edges.files[0].location}: column '{name}' has ids that a spreadsheet has rounded, such as "
                f"{rounded[0]}, in {len(rounded):,} of its first {len(sample):,} rows. Different nodes would "
                "become one. Export the ids again, as text."
            )
        strangers = sample[name].filter(pc.invert(pc.is_in(sample[name], known)))
        twins = known.take(pc.index_in(simplify(strangers), simplify(known)))
        count = len(twins) - twins.null_count
        if nodes and len(known) < nodes.rows:  # a stranger may be a node beyond the sample
            is_mix_up = count > 4 * (len(sample) - len(strangers) + 1)
        else:
            is_mix_up = 2 * count > len(strangers) and 10 * count > len(sample)
        if is_mix_up:
            row = pc.index(twins.is_valid(), True).as_py()
            own, twin = describe([strangers[row].as_py(), twins[row].as_py()])
            raise InputError(
                f"{edges.files[0].location}: column '{name}' spells ids otherwise than {where} in {count:,} "
                f"of its first {len(sample):,} rows, such as {own} for {twin}. Spell them alike, or they "
                "would be different nodes."
            )


def check_single_ids(edges: Table, names: Columns) -> None:
    """Refuses a row for each source with all its neighbours in one cell, which would pass for a single id."""
    sample = edges.sample([names.src, names.dst], _SAMPLE_ROWS)
    src, dst = sample[names.src], sample[names.dst]
    items = pc.list_flatten(pc.split_pattern_regex(pc.utf8_trim(dst, _AROUND_ITEMS), _BETWEEN_ITEMS))
    known = len(items.filter(pc.is_in(items, src)))
    if len(src.unique()) == len(src) and len(items) >= 1.5 * len(dst) and 2 * known > len(items):
        (first,) = describe(dst[:1].to_pylist())
        raise InputError(
            f"{edges.files[0].location}: column '{names.dst}' holds lists of neighbours, such as {first}. "
            "Write one row for each edge, as pandas' explode does."
        )


def _keys(table: Table, names: list[str]) -> Iterator[np.ndarray]:
    for batch in table.batches(names):
        yield from (keys_of(read_ids(values, name))[:, 0] for name, values in batch.columns.items())


def check_overlap(edges: Table, nodes: Table, names: Columns) -> None:
    """Refuses edges of which none touches a listed node. As a rule the first rows show that one does."""
    if nodes.rows > _MOST_KEYS:
        return
    try:
        known = np.concatenate(list(_keys(nodes, [names.id])))
        if any(np.isin(keys, known).any() for keys in _keys(edges, [names.src, names.dst])):
            return
    except BadRows:
        return  # the first pass reports them, with a count
    ends, ids = (
        listing(describe(table.head([name], 3).columns[name].to_pylist()))
        for table, name in ((edges, names.src), (nodes, names.id))
    )
    raise InputError(
        f"{edges.files[0].location}: none of the {edges.rows:,} edges touches a node of "
        f"{nodes.files[0].location}. '{names.src}' has ids such as {ends}, and '{names.id}' such as {ids}. "
        "Name the columns that hold the same ids with data.columns.id, src and dst."
    )


def check_code_na(table: Table, name: str, unknown: list[str]) -> None:
    """An unquoted NA is null, but among codes such as EU and AS it may as well be a class."""
    marked = [file for file, own in table.text_parts(name) if file.survey.columns[own].missing_mark == "NA"]
    if not marked or "NA" in unknown:
        return
    others = table.sample([name], _SAMPLE_ROWS)[name].drop_null().unique().to_pylist()
    if (
        others
        and "NA" not in others
        and all(code.isalpha() and code.isupper() and len(code) == 2 for code in others)
    ):
        raise InputError(
            f"{marked[0].location}: column '{name}' has NA beside {listing(others, 3)}. If that is a class, "
            'write it in quotes, as "NA". If it means unknown, set data.unknown_labels=NA.'
        )
