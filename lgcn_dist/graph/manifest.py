"""What a prepared graph holds. docs/formats.md describes the files."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from lgcn_dist.config import IdHash
from lgcn_dist.config.values import Task
from lgcn_dist.graph.labels import LabelInfo
from lgcn_dist.ops.rows import offsets_of
from lgcn_dist.storage import Location
from lgcn_dist.storage.commits import MANIFEST
from lgcn_dist.storage.sealed import read_sealed
from lgcn_dist.tables.features import FeatureColumn
from lgcn_dist.tables.schema import Schema, hash_slots

FORMAT = 2
TRAINING_EXAMPLES = "train"  # read by position in the training split
View = Literal["train", "val", "all"]
"""The edges that training may see, those that validation may see, and all."""


def in_view(array: str, view: View) -> str:
    return array if view == "all" else f"{view}.{array}"


def token_array(place: int) -> str:
    """Names the array that has the hashes of the feature column at this place."""
    return f"tokens-{place}"


class StoredArray(BaseModel):
    dtype: str
    shape: list[int]
    checksum: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class ShardInfo(BaseModel):
    nodes: int
    edges: int  # those that training sees, as stored: an undirected edge counts at both ends
    cut_edges: int
    arrays: dict[str, StoredArray]

    def rows(self, name: str) -> int:
        if name in self.arrays:
            return self.arrays[name].shape[0]
        return self.arrays[f"{name}.offsets"].shape[0] - 1


class FeatureInfo(BaseModel):
    columns: list[FeatureColumn]
    sparse: bool = False
    vocabularies: list[list[str]] = []  # for each category column
    # The rest describes only the rows that training sees.
    unseen_values: list[list[str]] = []  # those of the vocabularies that are in none of them
    nonzeros: int = 0  # in a row, on average
    tokens: int = 0  # the hashes of a node, on average
    # For each column of the matrix:
    mean: list[float]
    deviation: list[float]
    largest: list[float]  # by magnitude
    missing: list[int]

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def number_bytes(self) -> int:
        """What a row's numbers take in a batch, on average."""
        return 16 * self.nonzeros if self.sparse else 4 * self.width

    @property
    def token_arrays(self) -> list[str]:
        """The names of the nodes' arrays of hashes, one for each hashed column."""
        return [token_array(place) for place, column in enumerate(self.columns) if column.is_hashed]

    @property
    def arrays(self) -> list[str]:
        return ["numbers"] * bool(self.width) + ["categories"] * bool(self.vocabularies) + self.token_arrays


class Manifest(BaseModel):
    format: int = FORMAT
    fingerprint: str
    task: Task
    directed: bool
    weighted: bool
    views: list[View]
    id_type: str
    graph_id_type: str | None
    hash_ids_as: IdHash = "auto"
    features: FeatureInfo
    edge_features: FeatureInfo  # the weight, if any, is the last column
    labels: LabelInfo
    edges: int  # all of them, each once
    visible_nodes: int  # those that training sees
    cuts: list[float] | None  # of a split by time
    shards: list[ShardInfo]
    cleaned: dict[str, int]  # how many rows were merged, dropped or added

    @cached_property
    def bounds(self) -> np.ndarray:
        """Shard p holds the nodes from bounds[p] up to bounds[p + 1]."""
        return offsets_of([shard.nodes for shard in self.shards])

    @property
    def nodes(self) -> int:
        return int(self.bounds[-1])

    @property
    def stored_edges(self) -> int:
        """Those that training sees."""
        return sum(shard.edges for shard in self.shards)

    @property
    def edge_width(self) -> int:
        """The floats that an edge stores: its hashes, then its numbers."""
        return hash_slots(self.edge_features.columns) + self.edge_features.width

    @property
    def edge_cut(self) -> float:
        return sum(shard.cut_edges for shard in self.shards) / max(1, self.stored_edges)

    @property
    def balance(self) -> dict[str, list[float]]:
        """What the emptiest and the fullest shard hold, as multiples of an even share."""
        loads = {
            "nodes": [shard.nodes for shard in self.shards],
            "edges": [shard.edges for shard in self.shards],
            "train": [shard.rows(TRAINING_EXAMPLES) for shard in self.shards],
        }
        return {
            name: [end(load) * len(load) / sum(load) if any(load) else 1.0 for end in (min, max)]
            for name, load in loads.items()
        }

    @property
    def feature_bytes(self) -> int:
        """What a node's features take in a batch, on average."""
        features = self.features
        return 16 + features.number_bytes + 16 * (len(features.vocabularies) + features.tokens)

    def split_size(self, split: str) -> int:
        return self.labels.examples[split]


def shard_folder(graph: Location, index: int) -> Location:
    return graph / f"shard-{index:04d}"


@dataclass(frozen=True)
class PreparedGraph:
    location: Location
    manifest: Manifest

    @classmethod
    def find(cls, location: Location) -> Self | None:
        way_on = f"Delete {location} to have it prepared again."
        manifest = read_sealed(location / MANIFEST, Manifest, FORMAT, way_on)
        return cls(location, manifest) if manifest else None

    def with_dates_of(self, schema: Schema) -> Self:
        """Returns the graph with its dates known as such. Format 1 calls them numbers."""

        def dated(info: FeatureInfo, layout: list[FeatureColumn]) -> FeatureInfo:
            dates = {column.name: column for column in layout if column.kind == "date"}
            return info.model_copy(update={"columns": [dates.get(own.name, own) for own in info.columns]})

        features = {
            "features": dated(self.manifest.features, schema.nodes.features),
            "edge_features": dated(self.manifest.edge_features, schema.edges.features),
        }
        return replace(self, manifest=self.manifest.model_copy(update=features))
