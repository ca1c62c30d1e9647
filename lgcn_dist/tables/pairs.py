"""A table of pairs of nodes to score."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lgcn_dist.config import DataConfig
from lgcn_dist.errors import InputError
from lgcn_dist.tables.files import read_batches
from lgcn_dist.tables.ids import ID_FIX, keys_of, read_ids
from lgcn_dist.tables.problems import BadRows, Problem, raise_problems, refuse_rows
from lgcn_dist.tables.table import Table
from lgcn_dist.tables.values import common_kind, kind_of, type_named

_PIECE_ROWS, _BATCH_ROWS = 1 << 20, 1 << 16
_UNKNOWN_FIX = "Add them to the graph, or leave those pairs out with data.unknown_nodes=drop."


class Pairs:
    """Its columns have the names of the edges' ends."""

    def __init__(self, urls: Sequence[str], data: DataConfig, id_type: str) -> None:
        table = Table(urls, "--pairs", data.allow_incomplete, data.store)
        self._names, self._drops = [data.columns.src, data.columns.dst], data.unknown_nodes == "drop"
        self._hash_as = data.hash_ids_as
        if not table.rows:
            raise InputError(f"--pairs: {table.locations[0]} has no rows.")
        kind = kind_of(type_named(id_type))
        for name, role in zip(self._names, ("src", "dst"), strict=True):
            for file in table.files:
                if kind == "text" and (own := file.find(name)):
                    file.read_as_text(own)
            common_kind(table.types(name, role), name, {kind}, f"{ID_FIX} The graph's are {id_type}.")
        self.locations, self.fingerprint = table.locations, table.fingerprint(self._names)
        self._pieces = table.pieces(_PIECE_ROWS)

    def read(self, rank: int, workers: int, find: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        """A worker's share, as nodes of shape (2, pairs). `find` gives the node of each key, or -1."""
        problems = list[Problem]()
        spans = [span for piece in self._pieces[rank::workers] for span in piece]
        for file, first_row, columns in read_batches(spans, self._names, _BATCH_ROWS):
            ends = []
            for name, values in columns.items():
                try:
                    ids = read_ids(values, name)
                    ends.append(find(keys_of(ids, self._hash_as)))
                    if not self._drops:
                        refuse_rows(name, "ids of unknown nodes", _UNKNOWN_FIX, ends[-1] < 0, ids)
                except BadRows as bad:
                    problems.append(bad.problem(file, first_row))
            if not problems:
                yield np.compress(np.minimum(*ends) >= 0, ends, axis=1)
        raise_problems(problems)
