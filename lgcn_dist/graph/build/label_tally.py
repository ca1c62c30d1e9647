"""What a pass learns about the labels of a table, and the form in which a graph stores them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.errors import InputError
from lgcn_dist.graph.build.quantities import QuantityTally
from lgcn_dist.graph.labels import Label, LabelInfo
from lgcn_dist.ops.rows import Column, Ragged, offsets_of
from lgcn_dist.tables.labels import MAX_CLASSES, name_column
from lgcn_dist.tables.problems import describe
from lgcn_dist.tables.schema import RowSchema
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tables.values import codes_of


def _counts(labels: pa.Array) -> list[tuple[Any, int]]:
    classes = labels.flatten() if pa.types.is_large_list(labels.type) else labels
    return list(zip(*(column.to_pylist() for column in classes.value_counts().flatten()), strict=True))


def stored_labels(labels: pa.Array, classes: Sequence[Label]) -> Column:
    if pa.types.is_large_list(labels.type):
        lengths = pc.list_value_length(labels).fill_null(0).to_numpy()
        items = labels.flatten()
        are_places = items.type == pa.int32()  # as flags are read
        return Ragged(offsets_of(lengths), items.to_numpy() if are_places else codes_of(items, classes))
    if pa.types.is_floating(labels.type):
        return labels.to_numpy(zero_copy_only=False)
    return codes_of(labels, classes)


class LabelTally:
    """Adds up over batches and tasks, and refuses a table as soon as that has too many classes."""

    def __init__(self, schema: RowSchema, urls: Sequence[str]) -> None:
        self._schema, self._urls = schema, urls
        self._examples = Counter(dict.fromkeys(SPLITS, 0))
        self._labels: dict[str, Counter[Any]] = {split: Counter() for split in SPLITS}
        self._singles = 0  # the training rows whose list holds exactly one label
        self._quantities = QuantityTally()

    def add_rows(self, labels: pa.Array, splits: np.ndarray) -> None:
        by_split = {name: labels.filter(splits == code).drop_null() for code, name in enumerate(SPLITS)}
        self._examples.update({name: len(its) for name, its in by_split.items()})
        if pa.types.is_floating(labels.type):
            train, *held_out = (its.to_numpy() for its in by_split.values())
            self._quantities.add_rows(train, np.concatenate(held_out))
            return
        if pa.types.is_large_list(labels.type):
            self._singles += pc.equal(pc.list_value_length(by_split["train"]), 1).true_count
        self._add_classes({name: _counts(its) for name, its in by_split.items()})

    def add(self, found: Mapping[str, Any]) -> None:
        """Adds what `as_json` gave in another task."""
        self._examples.update(found["examples"])
        self._singles += found["singles"]
        self._quantities.add(found["quantities"])
        self._add_classes(found["labels"])

    def _add_classes(self, by_split: Mapping[str, list[tuple[Any, int]]]) -> None:
        for split, counts in by_split.items():
            self._labels[split].update(dict(counts))
        if len(classes := self._classes()) > MAX_CLASSES:
            raise InputError(
                f"{name_column(self._urls, str(self._schema.label))} has over {MAX_CLASSES:,} distinct "
                f"labels (such as {', '.join(describe(classes[:5]))}), which is the limit for classes. "
                "If it is a quantity, set data.target=regression. Else group them, or name another column "
                "with data.columns.label."
            )

    def _classes(self) -> list[Any]:
        flags = self._schema.labels.flags if self._schema.labels else 0
        return list(range(flags)) if flags else sorted(set().union(*self._labels.values()))

    def as_json(self) -> dict[str, Any]:
        return {
            "examples": self._examples,
            "labels": {split: list(counts.items()) for split, counts in self._labels.items()},
            "singles": self._singles,
            "quantities": self._quantities.as_json(),
        }

    def summary(self) -> LabelInfo:
        schema, classes = self._schema.labels, self._classes()
        is_flags = bool(schema and schema.flags)
        flags = classes if is_flags else []
        gaps = {split: [counts[~place] for place in flags] for split, counts in self._labels.items()}
        return LabelInfo(
            kind=schema.kind if schema else "classes",
            type=schema and schema.type,
            is_flags=is_flags,
            has_one_each=0 < self._singles == self._examples["train"] and not any(gaps["train"]),
            classes=classes,
            counts={split: [counts[label] for label in classes] for split, counts in self._labels.items()},
            gaps=gaps if any(map(any, gaps.values())) else {},
            examples=self._examples,
            **self._quantities.summary(),
        )
