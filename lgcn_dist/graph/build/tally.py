"""What a pass learns about a whole table of nodes or graphs, added up over its batches and tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.graph.build.label_tally import LabelTally
from lgcn_dist.graph.sparse import count_nonzeros
from lgcn_dist.tables.features import MAX_CATEGORIES
from lgcn_dist.tables.labels import name_column
from lgcn_dist.tables.problems import describe
from lgcn_dist.tables.schema import RowSchema


class Tally:
    """It refuses a table as soon as that passes a limit."""

    def __init__(self, schema: RowSchema, urls: Sequence[str]) -> None:
        self._urls = urls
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
            "categories": {name: distinct(text) for name, text in categories.items()},
            "seen": {name: distinct(text.filter(is_seen)) for name, text in categories.items()},
        }
        self.labels.add_rows(labels, splits)
        self._add_features(found)

    def add(self, found: Mapping[str, Any]) -> None:
        self.labels.add(found)
        self._add_features(found)

    def _add_features(self, found: Mapping[str, Any]) -> None:
        self.nonzeros += found["nonzeros"]
        for name in self.categories:
            self.categories[name].update(found["categories"][name])
            self.seen_categories[name].update(found["seen"][name])
        self._check_limits()

    def _check_limits(self) -> None:
        for name, values in self.categories.items():
            if len(values) > MAX_CATEGORIES:
                raise InputError(
                    f"{name_column(self._urls, name)} has over {MAX_CATEGORIES:,} distinct values (such as "
                    f"{', '.join(describe(sorted(values)[:5]))}), which is the limit for a category. Group "
                    "them, or take the column out of data.columns.features."
                )

    def as_json(self) -> dict[str, Any]:
        return {
            **self.labels.as_json(),
            "nonzeros": self.nonzeros,
            "categories": {name: list(values) for name, values in self.categories.items()},
            "seen": {name: list(values) for name, values in self.seen_categories.items()},
        }
