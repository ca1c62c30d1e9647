"""What a pass learns about the labels of a table, and the form in which a graph stores them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.errors import InputError
from lgcn_dist.graph.labels import Label, LabelInfo, Spread
from lgcn_dist.ops.rows import Column, Ragged, offsets_of
from lgcn_dist.tables.labels import MAX_CLASSES, name_column
from lgcn_dist.tables.problems import describe
from lgcn_dist.tables.schema import RowSchema
from lgcn_dist.tables.splits import SPLITS, TRAIN
from lgcn_dist.tables.values import codes_of

_Sums = Sequence[float]  # a count, a mean, and the sum of squared distances from it


def _sums_of(values: np.ndarray) -> _Sums:
    return [len(values), values.mean(), values.var() * len(values)]


def _merged(first: _Sums, second: _Sums) -> _Sums:
    count, gap = first[0] + second[0], second[1] - first[1]
    return [
        count,
        first[1] + gap * second[0] / count,
        first[2] + second[2] + gap**2 * first[0] * second[0] / count,
    ]


def _spread(sums: _Sums) -> Spread:
    """Rounded, because the last digits depend on the order of the rows."""
    count, mean, squares = sums
    deviation = float(f"{math.sqrt(squares / count):.4g}")
    if deviation <= 1e-12 * abs(mean):
        return Spread(mean=float(f"{mean:.10g}"), deviation=0)
    return Spread(mean=round(mean, 4 - math.floor(math.log10(deviation))), deviation=deviation)


def _quantities(values: np.ndarray) -> dict[str, Any]:
    if not len(values):
        return {}
    least, forms = float(values.min()), {"plain": values}
    if least >= 0:
        forms |= {"log1p": np.log1p(values)} | ({"log": np.log(values)} if least else {})
    return {"least": least, "sums": {name: _sums_of(form) for name, form in forms.items()}}


def _counts(labels: pa.Array) -> list[tuple[Any, int]]:
    classes = labels.flatten() if pa.types.is_large_list(labels.type) else labels
    return list(zip(*(column.to_pylist() for column in classes.value_counts().flatten()), strict=True))


def stored_labels(labels: pa.Array, classes: Sequence[Label]) -> Column:
    if pa.types.is_large_list(labels.type):
        lengths = pc.list_value_length(labels).fill_null(0).to_numpy()
        return Ragged(offsets_of(lengths), codes_of(labels.flatten(), classes))
    if pa.types.is_floating(labels.type):
        return labels.to_numpy(zero_copy_only=False)
    return codes_of(labels, classes)


class LabelTally:
    """Adds up over batches and tasks, and refuses a table as soon as that has too many classes."""

    def __init__(self, schema: RowSchema, urls: Sequence[str]) -> None:
        self._schema, self._urls = schema, urls
        self._examples = Counter(dict.fromkeys(SPLITS, 0))
        self._labels: dict[str, Counter[Any]] = {split: Counter() for split in SPLITS}
        self._least: float | None = None
        self._sums: dict[str, _Sums] = {}

    def add_rows(self, labels: pa.Array, splits: np.ndarray) -> None:
        by_split = {name: labels.filter(splits == code).drop_null() for code, name in enumerate(SPLITS)}
        found: dict[str, Any] = {"examples": {name: len(its) for name, its in by_split.items()}}
        if pa.types.is_floating(labels.type):
            self.add(found | _quantities(by_split[SPLITS[TRAIN]].to_numpy()))
        else:
            self.add(found | {"labels": {name: _counts(its) for name, its in by_split.items()}})

    def add(self, found: Mapping[str, Any]) -> None:
        self._examples.update(found["examples"])
        for split, counts in found.get("labels", {}).items():
            self._labels[split].update(dict(counts))
        for name, sums in found.get("sums", {}).items():
            self._sums[name] = _merged(self._sums[name], sums) if name in self._sums else sums
        if (least := found.get("least")) is not None:
            self._least = least if self._least is None else min(least, self._least)
        if len(classes := self._classes()) > MAX_CLASSES:
            raise InputError(
                f"{name_column(self._urls, str(self._schema.label))} has over {MAX_CLASSES:,} distinct "
                f"labels (such as {', '.join(describe(classes[:5]))}), which is the limit for classes. "
                "If it is a quantity, set data.target=regression. Else group them, or name another column "
                "with data.columns.label."
            )

    def _classes(self) -> list[Any]:
        flags = range(self._schema.labels.flags if self._schema.labels else 0)
        return sorted(set(flags).union(*self._labels.values()))

    def as_json(self) -> dict[str, Any]:
        return {
            "examples": self._examples,
            "labels": {split: list(counts.items()) for split, counts in self._labels.items()},
            "least": self._least,
            "sums": self._sums,
        }

    def summary(self) -> LabelInfo:
        schema, classes = self._schema.labels, self._classes()
        whole = {name: sums for name, sums in self._sums.items() if sums[0] == self._examples["train"]}
        return LabelInfo(
            kind=schema.kind if schema else "classes",
            type=schema and schema.type,
            is_flags=bool(schema and schema.flags),
            classes=classes,
            counts={split: [counts[label] for label in classes] for split, counts in self._labels.items()},
            examples=self._examples,
            least=self._least,
            spreads={name: _spread(sums) for name, sums in whole.items()},
        )
