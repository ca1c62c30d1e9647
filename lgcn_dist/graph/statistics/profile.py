"""What a model remembers of its input, so that later input can be compared with it."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel

from lgcn_dist.graph.labels import LabelInfo
from lgcn_dist.graph.manifest import FeatureInfo, PreparedGraph, token_array
from lgcn_dist.graph.sample import sample_edge_values, sample_nodes
from lgcn_dist.graph.sparse import to_dense
from lgcn_dist.graph.statistics.column_profile import (
    ColumnProfile,
    commonest_of,
    of_categories,
    of_histogram,
    of_numbers,
    of_tokens,
    of_vectors,
)
from lgcn_dist.ops.rows import Column, Ragged
from lgcn_dist.tables.features import split_slots
from lgcn_dist.tables.tokens import MOST_OF_AN_EDGE

_MOST_ROWS, _FEWEST_ROWS = 16_384, 64
_MOST_NUMBERS = 1 << 22
_WIDEST_BY_ELEMENT = 128  # a wider vector is profiled only as a whole


class Profile(BaseModel):
    """The features and degrees are those of a sample. The labels are those of the training split."""

    nodes: int
    graphs: int | None  # of a graph task
    hides_edges: bool  # whether held-out edges are missing from the degrees
    mean_degree: float
    degrees: ColumnProfile
    features: list[ColumnProfile]
    edge_features: list[ColumnProfile]
    labels: ColumnProfile | None

    @classmethod
    def of(cls, graph: PreparedGraph, label_name: str, *, seen_only: bool = True) -> Self:
        """With `seen_only`, the nodes and edges that are hidden from training have no part in the sample."""
        manifest = graph.manifest
        sample = sample_nodes(graph, _rows_for(manifest.features), seen_only=seen_only).columns
        degrees = np.asarray(sample["degree"], np.float64)
        is_graph_task = manifest.task == "graph"
        return cls(
            nodes=manifest.nodes,
            graphs=sum(shard.rows("graph.split") for shard in manifest.shards) if is_graph_task else None,
            hides_edges=seen_only and len(manifest.views) > 1,
            mean_degree=degrees.sum() / max(1, len(degrees)),
            degrees=of_numbers("degree", "number", degrees),
            features=[
                *_of_matrix(manifest.features, sample.get("numbers")),
                *_of_names(manifest.features, sample),
            ],
            edge_features=list(_of_edges(graph, seen_only)),
            labels=_of_labels(manifest.labels, label_name) if manifest.task != "link" else None,
        )


def _rows_for(features: FeatureInfo) -> int:
    return min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_NUMBERS // max(1, features.width)))


def _of_matrix(features: FeatureInfo, stored: Column | None) -> Iterator[ColumnProfile]:
    if stored is None:
        return
    matrix, start = to_dense(stored, features.width) if isinstance(stored, Ragged) else stored, 0
    for column in features.columns:
        block = matrix[:, start : start + column.width]
        start += column.width
        if column.kind == "vector":
            yield of_vectors(column.name, block)
            for place in range(column.width if column.width <= _WIDEST_BY_ELEMENT else 0):
                yield of_numbers(f"{column.name}[{place}]", "element", block[:, place].astype(np.float64))
        elif column.width:
            yield of_numbers(column.name, column.kind, block[:, 0].astype(np.float64) + column.origin)


def _of_names(features: FeatureInfo, sample: Mapping[str, Column]) -> Iterator[ColumnProfile]:
    names = [column.name for column in features.columns if column.kind == "category"]
    for place, (name, vocabulary) in enumerate(zip(names, features.vocabularies, strict=True)):
        codes = np.asarray(sample["categories"])[:, place]
        yield of_categories(name, vocabulary, np.bincount(codes[codes >= 0]), len(codes))
    for place, column in enumerate(features.columns):
        if column.is_hashed:
            yield of_tokens(column.name, Ragged(*sample[token_array(place)]))


def _of_edges(graph: PreparedGraph, seen_only: bool) -> Iterator[ColumnProfile]:
    features = graph.manifest.edge_features
    values = sample_edge_values(graph, _rows_for(features), seen_only=seen_only)
    tokens, numbers = split_slots(values, features.columns, MOST_OF_AN_EDGE)
    yield from _of_matrix(features, numbers)
    yield from map(of_tokens, [column.name for column in features.columns if column.is_hashed], tokens)


def _of_labels(labels: LabelInfo, name: str) -> ColumnProfile | None:
    examples = labels.examples.get("train", 0)
    if not (labels.type and examples):
        return None
    if labels.kind == "regression":
        if not (histogram := labels.histogram).values:  # older graphs have none
            return None
        return of_histogram(name, "number", np.array(histogram.values), np.array(histogram.counts), examples)
    counts = np.array(labels.counts["train"], np.int64)
    if labels.kind == "classes":
        return of_categories(name, labels.classes, counts, examples)
    # At most so many examples differ from the one that has the usual answer to each label.
    varied = min(1.0, np.minimum(counts, examples - counts).sum() / examples)
    commonest = commonest_of(labels.classes, counts)
    return ColumnProfile(name=name, kind="tokens", rows=examples, known=1, varied=varied, commonest=commonest)
