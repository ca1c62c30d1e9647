"""The pass over the nodes table: checks each row, and spills it to the bucket of its id."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.id_index import buckets_of
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.spill import to_batch, to_matrix, write_sections
from lgcn_dist.graph.sparse import count_nonzeros, to_sparse
from lgcn_dist.tables.features import MAX_CATEGORIES, read_categories, read_numbers
from lgcn_dist.tables.ids import keys_of, read_ids
from lgcn_dist.tables.labels import (
    LABEL_FIX,
    MAX_CLASSES,
    NO_SPLIT,
    SPLITS,
    hashed_splits,
    name_column,
    read_splits,
)
from lgcn_dist.tables.problems import BadRows, Problem, describe, merge_problems, refuse_rows
from lgcn_dist.tables.table import Span, read_batches
from lgcn_dist.tables.values import kind_of, names_or_numbers, type_named

_BATCH_BYTES = 4 << 20
_STORED_LABEL_TYPES = {"number": pa.int64(), "text": pa.large_string(), "boolean": pa.bool_()}


class NodeTally:
    """What a pass learns about the whole table. It refuses a table as soon as that passes a limit."""

    def __init__(self, plan: Plan) -> None:
        self._data = plan.data
        self.labels: dict[str, Counter[Any]] = {split: Counter() for split in SPLITS}
        self.categories: dict[str, set[str]] = {name: set() for name in plan.schema.categories}
        self.nonzeros = 0

    def add(self, found: Mapping[str, Any]) -> None:
        self.nonzeros += found["nonzeros"]
        for split, counts in found["labels"].items():
            self.labels[split].update(dict(counts))
        if len(self.classes) > MAX_CLASSES:
            raise InputError(
                f"{name_column(self._data, self._data.columns.label)} has over {MAX_CLASSES:,} distinct "
                f"labels (such as {', '.join(describe(self.classes[:5]))}), which is the limit for "
                "data.target=classes. Group them, or name another column with data.columns.label."
            )
        for name, values in found["categories"].items():
            self.categories[name].update(values)
            if len(self.categories[name]) > MAX_CATEGORIES:
                examples = ", ".join(describe(sorted(self.categories[name])[:5]))
                raise InputError(
                    f"{name_column(self._data, name)} has over {MAX_CATEGORIES:,} distinct values (such as "
                    f"{examples}), which is the limit for a category. Group them, or "
                    "take the column out of data.columns.features."
                )

    @property
    def classes(self) -> list[Any]:
        return sorted(set().union(*self.labels.values()))

    def as_json(self) -> dict[str, Any]:
        return {
            "nonzeros": self.nonzeros,
            "labels": {split: list(counts.items()) for split, counts in self.labels.items()},
            "categories": {name: list(values) for name, values in self.categories.items()},
        }


class NodeSpill:
    """Turns batches of the user's columns into spill files of bounded size."""

    def __init__(self, plan: Plan, stage: str, task: int) -> None:
        self._plan, self._prefix = plan, f"{stage}/{task}-"
        self._pending: list[pa.RecordBatch] = []
        self.tally = NodeTally(plan)
        self.files: list[str] = []

    def add(self, ids: pa.Array, numbers: np.ndarray, columns: Mapping[str, pa.Array]) -> None:
        """Columns that are not given are null."""
        plan, names, nulls = self._plan, self._plan.data.columns, pa.nulls(len(ids))
        keys = keys_of(ids)
        label_type = _STORED_LABEL_TYPES[kind_of(type_named(plan.schema.label_type or "int64"))]
        labels = names_or_numbers(columns.get(names.label, nulls), names.label, LABEL_FIX).cast(label_type)
        splits = (
            read_splits(columns[names.split], names.split) if names.split in columns else hashed_splits(keys)
        )
        splits[np.asarray(labels.is_null())] = NO_SPLIT
        categories = {
            name: read_categories(columns.get(name, nulls), name) for name in plan.schema.categories
        }

        row = {"key": keys, "id": self._stored_ids(ids), "label": labels, "split": splits}
        if plan.schema.width:
            row["numbers"] = to_sparse(numbers) if plan.sizes.spills_sparse else numbers
        self._pending.append(to_batch(row | {f"category:{name}": text for name, text in categories.items()}))

        counts = {name: labels.filter(splits == code).value_counts() for code, name in enumerate(SPLITS)}
        self.tally.add(
            {
                "nonzeros": count_nonzeros(numbers),
                "labels": {
                    name: zip(*(a.to_pylist() for a in c.flatten()), strict=True)
                    for name, c in counts.items()
                },
                "categories": {
                    name: text.drop_null().unique().to_pylist() for name, text in categories.items()
                },
            }
        )
        if sum(batch.nbytes for batch in self._pending) >= plan.sizes.bucket_bytes:
            self.flush()

    def _stored_ids(self, ids: pa.Array) -> pa.Array:
        if not pa.types.is_integer(ids.type):
            return ids
        stored = ids.view(pa.uint64() if self._plan.schema.id_type == "uint64" else pa.int64())
        if stored.type != ids.type:
            what, fix = "negative ids in a table of uint64 ids", "Cast all parts to one type."
            refuse_rows(self._plan.data.columns.id, what, fix, ids.to_numpy().view(np.int64) < 0, ids)
        return stored

    def flush(self) -> None:
        if self._pending:
            batch, self._pending = pa.concat_batches(self._pending), []
            self.files.append(f"{self._prefix}{len(self.files)}")
            count = self._plan.sizes.buckets
            buckets = buckets_of(to_matrix(batch["key"], np.uint64), count)
            write_sections(self._plan.work / self.files[-1], batch, buckets, count)

    def finish(self, problems: list[Problem]) -> dict[str, Any]:
        self.flush()
        return {"files": self.files, "problems": merge_problems(problems), **self.tally.as_json()}


def batch_rows(plan: Plan) -> int:
    return max(1, min(_BATCH_BYTES, plan.sizes.bucket_bytes) // plan.sizes.node_bytes)


def scan_nodes(builder: Builder, task: int, spans: list[Span]) -> dict[str, Any]:
    plan = builder.plan
    id_column = plan.data.columns.id
    largest = float(np.finfo(np.float16).max) if plan.data.precision == "fp16" else np.inf
    spill, problems = NodeSpill(plan, "nodes", task), []
    for file, first_row, columns in read_batches(
        spans, plan.schema.column_names(plan.data), batch_rows(plan)
    ):
        ids = None
        try:
            ids = read_ids(columns[id_column], id_column)
            spill.add(ids, read_numbers(columns, plan.schema.features, largest), columns)
        except BadRows as bad:
            problems.append(bad.problem(file, first_row, ids))
    return spill.finish(problems)
