"""The pass over a table of nodes or of graphs: checks each row, and spills it to the bucket of its id.

A row's `split` says where it counts in a loss or a score. Its `side` says from when on it may be seen at all.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.id_index import UNKNOWN, IdIndex, Listing, buckets_of
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.spill import to_batch, to_matrix, write_sections
from lgcn_dist.graph.build.tally import Tally
from lgcn_dist.graph.manifest import token_array
from lgcn_dist.graph.sparse import to_sparse
from lgcn_dist.tables.features import read_categories, read_numbers, read_tokens
from lgcn_dist.tables.files import Span, read_batches
from lgcn_dist.tables.ids import keys_of, read_ids
from lgcn_dist.tables.labels import read_labels
from lgcn_dist.tables.problems import BadRows, Problem, merge_problems, refuse_rows
from lgcn_dist.tables.schema import RowSchema
from lgcn_dist.tables.splits import NO_SPLIT, TRAIN, hashed_splits, read_splits

Rows = Literal["nodes", "graphs"]
_BATCH_BYTES = 4 << 20


def schema_of(plan: Plan, table: Rows) -> RowSchema:
    return plan.schema.nodes if table == "nodes" else plan.schema.labelled


def tally_of(plan: Plan, table: Rows) -> Tally:
    return Tally(schema_of(plan, table), getattr(plan.data, table))


class RowSpill:
    """Turns batches of the user's columns into spill files of bounded size."""

    def __init__(self, plan: Plan, table: Rows, name: str, graphs: IdIndex | None = None) -> None:
        self._plan, self._schema, self._graphs = plan, schema_of(plan, table), graphs
        self._prefix, self._is_linked = f"{table}/{name}-", plan.schema.task == "link"
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0
        self._tally = tally_of(plan, table)
        self._files: list[str] = []

    def add(
        self, ids: pa.Array, numbers: np.ndarray, columns: Mapping[str, pa.Array], side: int | None = None
    ) -> None:
        """Columns that are not given are null."""
        schema, nulls, keys = self._schema, pa.nulls(len(ids)), keys_of(ids, self._plan.data.hash_ids_as)
        label = schema.label or ""
        labels = read_labels(columns.get(label, nulls), schema.labels, label, self._plan.data.unknown_labels)
        marks = self._marks_of_graph(columns) if self._graphs else self._marks(keys, labels, columns, side)
        categories = {name: read_categories(columns.get(name, nulls), name) for name in schema.categories}
        row = {"key": keys, "id": self._stored_ids(ids), "label": labels, **marks}
        if schema.width:
            row["numbers"] = to_sparse(numbers) if self._plan.sizes.spills_sparse else numbers
        for place, column in enumerate(schema.features):
            if column.is_hashed:
                row[token_array(place)] = read_tokens(columns.get(column.name, nulls), column)
        self._pending.append(to_batch(row | {f"category:{name}": text for name, text in categories.items()}))
        self._tally.add_rows(labels, marks["split"], marks["side"] == TRAIN, numbers, categories)
        self._pending_bytes += self._pending[-1].nbytes
        if self._pending_bytes >= self._plan.sizes.bucket_bytes:
            self._flush()

    def add_unlisted(self, ids: pa.Array, side: int) -> None:
        """Rows with zero vectors and null scalars, for ids that only another table names."""
        layout = self._schema.features
        blank = np.repeat([0 if c.kind == "vector" else np.nan for c in layout], [c.width for c in layout])
        for start in range(0, len(ids), batch_rows(self._plan)):
            some = ids[start : start + batch_rows(self._plan)]
            self.add(some, np.tile(blank.astype(np.float32), (len(some), 1)), {}, side)

    def _marks(
        self, keys: np.ndarray, labels: pa.Array, columns: Mapping[str, pa.Array], side: int | None
    ) -> dict[str, np.ndarray]:
        name = self._schema.split or ""
        splits = read_splits(columns[name], name) if name in columns else hashed_splits(keys[:, 0])
        sides = np.full(len(keys), side or TRAIN, np.int8)
        if side is None and self._schema.holds_out:
            sides = np.maximum(splits, TRAIN)
        splits[np.asarray(labels.is_null())] = NO_SPLIT
        # The training nodes of a link task are those that negatives are drawn from.
        return {"split": sides if self._is_linked else splits, "side": sides}

    def _marks_of_graph(self, columns: Mapping[str, pa.Array]) -> dict[str, np.ndarray]:
        assert self._graphs and self._schema.graph_id
        name = self._schema.graph_id
        ids = read_ids(columns[name], name)
        graphs = self._graphs.ranks(keys_of(ids, self._plan.data.hash_ids_as))
        refuse_rows(name, "ids of unknown graphs", "Add them to data.graphs.", graphs == UNKNOWN, ids)
        return {"graph": graphs, **{mark: self._graphs.marks(mark)[graphs] for mark in ("split", "side")}}

    def _stored_ids(self, ids: pa.Array) -> pa.Array:
        if not pa.types.is_integer(ids.type):
            return ids
        stored = ids.view(pa.uint64() if self._schema.id_type == "uint64" else pa.int64())
        if stored.type != ids.type:
            what, fix = "negative ids in a table of uint64 ids", "Cast all parts to one type."
            refuse_rows(self._schema.id, what, fix, ids.to_numpy().view(np.int64) < 0, ids)
        return stored

    def _flush(self) -> None:
        if self._pending:
            batch, self._pending, self._pending_bytes = pa.concat_batches(self._pending), [], 0
            self._files.append(f"{self._prefix}{len(self._files)}")
            count = self._plan.sizes.buckets
            buckets = buckets_of(to_matrix(batch["key"], np.uint64), count)
            write_sections(self._plan.work / self._files[-1], batch, buckets, count)

    def finish(self, problems: list[Problem]) -> dict[str, Any]:
        self._flush()
        return {"files": self._files, "problems": merge_problems(problems), **self._tally.as_json()}


def batch_rows(plan: Plan) -> int:
    return max(1, min(_BATCH_BYTES, plan.sizes.bucket_bytes) // plan.sizes.node_bytes)


def scan_rows(
    builder: Builder, task: int, spans: list[Span], table: Rows, graphs: Listing | None
) -> dict[str, Any]:
    plan, schema = builder.plan, schema_of(builder.plan, table)
    largest = float(np.finfo(np.float16).max) if plan.data.precision == "fp16" else np.inf
    spill, problems = RowSpill(plan, table, str(task), IdIndex(builder, graphs) if graphs else None), []
    for file, first_row, columns in read_batches(spans, schema.column_names, batch_rows(plan)):
        ids = None
        try:
            ids = read_ids(columns[schema.id], schema.id)
            spill.add(ids, read_numbers(columns, schema.features, largest), columns)
        except BadRows as bad:
            problems.append(bad.problem(file, first_row, ids, table.removesuffix("s")))
    return spill.finish(problems)


def add_graphs(builder: Builder, task: int, spans: list[Span]) -> dict[str, Any]:
    """Without a graphs table, the graphs are those that the nodes name."""
    plan, name = builder.plan, builder.plan.schema.labelled.id
    spill, problems = RowSpill(plan, "graphs", str(task)), []
    for file, first_row, columns in read_batches(spans, [name], batch_rows(plan)):
        try:
            spill.add_unlisted(read_ids(columns[name], name).unique(), TRAIN)
        except BadRows as bad:
            problems.append(bad.problem(file, first_row))
    return spill.finish(problems)
