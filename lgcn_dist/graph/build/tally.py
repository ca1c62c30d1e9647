"""What a pass learns about a whole table of nodes or graphs, added up over its batches and tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.build.label_tally import LabelTally
from lgcn_dist.graph.sparse import count_nonzeros
from lgcn_dist.tables.features import MAX_CATEGORIES
from lgcn_dist.tables.schema import RowSchema


class Tally:
    """A column with too many categories to list is dropped from `categories`, and will be hashed."""

    def __init__(self, schema: RowSchema, urls: Sequence[str]) -> None:
        self.labels = LabelTally(schema, urls)
        self.categories: dict[str, set[str]] = {name: set() for name in schema.categories}
        # Of the rows that training sees:
        self.seen_categories: dict[str, set[str]] = {name: set() for name in schema.categories}
        self.nonzeros = 0

    def add_rows(
        self,
        labels: pa.Array,
        splits: np.ndarray,
        is_seen: np.ndarray,
        numbers: np.ndarray,
        categories: Mapping[str, pa.Array],
    ) -> None:
        def distinct(text: pa.Array) -> list[str]:
            return text.drop_null().unique().to_pylist()

        found: dict[str, Any] = {
            "nonzeros": count_nonzeros(numbers if is_seen.all() else numbers[is_seen]),
            "categories": {name: distinct(categories[name]) for name in self.categories},
            "seen": {name: distinct(categories[name].filter(is_seen)) for name in self.categories},
        }
        self.labels.add_rows(labels, splits)
        self._add_features(found)

    def add(self, found: Mapping[str, Any]) -> None:
        self.labels.add(found)
        self._add_features(found)

    def _add_features(self, found: Mapping[str, Any]) -> None:
        self.nonzeros += found["nonzeros"]
        for name, values in list(self.categories.items()):
            values.update(found["categories"].get(name, ()))
            self.seen_categories[name].update(found["seen"].get(name, ()))
            if name not in found["categories"] or len(values) > MAX_CATEGORIES:
                del self.categories[name], self.seen_categories[name]

    def as_json(self) -> dict[str, Any]:
        return {
            **self.labels.as_json(),
            "nonzeros": self.nonzeros,
            "categories": {name: list(values) for name, values in self.categories.items()},
            "seen": {name: list(values) for name, values in self.seen_categories.items()},
        }
