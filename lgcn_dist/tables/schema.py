"""Which columns of the user's tables a job reads, and as what."""

from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from lgcn_dist.config.values import Task
from lgcn_dist.tables.features import FeatureColumn
from lgcn_dist.tables.labels import LabelSchema
from lgcn_dist.tables.tokens import MOST_OF_AN_EDGE


@dataclass(frozen=True)
class RowSchema:
    """A table with a row for each node, or for each graph. A column that is not read has no name."""

    id: str
    id_type: str
    features: list[FeatureColumn] = field(default_factory=list)
    label: str | None = None
    labels: LabelSchema | None = None
    split: str | None = None
    graph_id: str | None = None
    holds_out: bool = False  # whether training must learn nothing from val and test rows

    @property
    def width(self) -> int:
        return sum(column.width for column in self.features)

    @property
    def categories(self) -> list[str]:
        return [column.name for column in self.features if column.kind == "category"]

    @property
    def column_names(self) -> list[str]:
        names = [self.id, *(column.name for column in self.features), self.label, self.split, self.graph_id]
        return [name for name in names if name]


@dataclass(frozen=True)
class EdgeSchema:
    src: str
    dst: str
    features: list[FeatureColumn]
    weight: str | None
    weighted: bool  # also without a column, where repeats are summed
    split_by: Literal["column", "time", "hash"] | None
    split: str | None  # the column that `split_by` reads

    @property
    def columns(self) -> list[FeatureColumn]:
        """An edge's features, with any categories hashed, and then its weight."""
        features = [column.hashed() for column in self.features]
        return features + [FeatureColumn(self.weight or "weight", "number", 1)] * self.weighted

    @property
    def width(self) -> int:
        """The floats that an edge stores: its hashes, then its numbers."""
        return hash_slots(self.columns) + sum(column.width for column in self.columns)

    @property
    def column_names(self) -> list[str]:
        names = [self.src, self.dst, *(column.name for column in self.features), self.weight, self.split]
        return [name for name in names if name]


@dataclass(frozen=True)
class Schema:
    task: Task
    nodes: RowSchema
    edges: EdgeSchema
    graphs: RowSchema | None

    @property
    def labelled(self) -> RowSchema:
        return self.graphs or self.nodes

    @property
    def hides_edges(self) -> bool:
        return self.task == "link" or (self.task == "node" and self.nodes.holds_out)


def hash_slots(edge_columns: list[FeatureColumn]) -> int:
    """Returns how many of an edge's stored values are hashes."""
    return sum(MOST_OF_AN_EDGE.get(column.kind, 0) for column in edge_columns)


def looks_like_features(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_nested(kind)
