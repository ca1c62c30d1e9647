"""How the stored features become the input of a model."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import FeatureInfo, PreparedGraph
from lgcn_dist.graph.sample import sample_edges, sample_nodes
from lgcn_dist.ops.rows import Column
from lgcn_dist.tables.features import FeatureColumn, origins_of
from lgcn_dist.tables.problems import listing
from lgcn_dist.training.curves import LIMIT, Curve
from lgcn_dist.training.robust import MOST_DAMPED, fit_robust


class Preprocessing(BaseModel):
    """The model's input: the scaled numbers, a flag for each of `nullable`, the categories one-hot, and the
    flags of the curves.
    """

    columns: list[FeatureColumn]
    shift: list[float]
    scale: list[float]
    by_row: bool
    nullable: list[int]
    vocabularies: list[list[str]]
    limit: float | None = None  # scaled numbers are clipped to it
    damps: bool = False  # whether a scaled number x becomes log2(1 + x), with its sign
    curves: list[Curve] = []  # these take the place of their columns' scaling

    @classmethod
    def of_nodes(cls, graph: PreparedGraph, scaling: str) -> Self:
        features = graph.manifest.features
        fitted = cls.fit(features, scaling)
        if scaling != "robust" or not features.width:
            return fitted
        return fitted._made_robust(
            features, sample_nodes(graph).columns["numbers"], graph.manifest.split_size("train")
        )

    @classmethod
    def of_edges(cls, graph: PreparedGraph, scaling: str) -> Self:
        """`scaling` is that of the nodes. Unless it is `robust`, edges are scaled by column."""
        features = graph.manifest.edge_features
        fitted = cls.fit(features, "column")
        if scaling != "robust" or not features.width:
            return fitted
        return fitted._made_robust(features, sample_edges(graph), labels=0)

    def _made_robust(self, features: FeatureInfo, sample: Column, labels: int) -> Self:
        shift, scale, curves = fit_robust(features, sample, labels)
        limit = MOST_DAMPED if features.sparse else LIMIT
        scaling = {"shift": shift.tolist(), "scale": scale.tolist(), "curves": curves}
        return self.model_copy(update=scaling | {"limit": limit, "damps": features.sparse})

    def for_edges(self) -> Self:
        """Edges have no flags."""
        curves = [curve.model_copy(update={"positions": []}) for curve in self.curves]
        return self.model_copy(update={"nullable": [], "curves": curves})

    @classmethod
    def fit(cls, features: FeatureInfo, scaling: str) -> Self:
        shift, scale = np.zeros(features.width), np.ones(features.width)
        if scaling == "column":
            # Sparse features are not centred, since their zeros must stay zeros.
            spread = np.array(features.largest if features.sparse else features.deviation)
            shift = origins_of(features.columns) + (shift if features.sparse else np.array(features.mean))
            scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-30)
        return cls(
            columns=features.columns,
            shift=shift.tolist(),
            scale=scale.tolist(),
            by_row=scaling == "row",
            nullable=np.flatnonzero(features.missing).tolist(),
            vocabularies=[
                sorted(set(values) - set(unseen))
                for values, unseen in zip(features.vocabularies, features.unseen_values, strict=True)
            ],
        )

    @property
    def group_sizes(self) -> list[int]:
        """The number of inputs in each group, in their order."""
        flags = [curve.flags for curve in self.curves]
        return [len(self.scale), len(self.nullable), *map(len, self.vocabularies), *flags]

    @property
    def width(self) -> int:
        return sum(self.group_sizes)

    def check_fits(self, columns: list[FeatureColumn], file: object, what: str = "features") -> None:
        def shape(layout: list[FeatureColumn]) -> tuple[int, int]:
            return sum(column.width for column in layout), sum(column.kind == "category" for column in layout)

        def forms(layout: list[FeatureColumn]) -> list[tuple[str, str, int]]:
            return [(column.name, column.kind, column.width) for column in layout]

        def describe(layout: list[FeatureColumn]) -> str:
            kinds = (f"{c.width} wide" if c.kind == "vector" else c.kind for c in layout)
            return listing([f"'{c.name}' ({kind})" for c, kind in zip(layout, kinds, strict=True)]) or "none"

        same_names = {column.name for column in columns} == {column.name for column in self.columns}
        if shape(columns) != shape(self.columns) or (same_names and forms(columns) != forms(self.columns)):
            raise InputError(
                f"{file} has the {what} {describe(columns)}, but the model was trained on "
                f"{describe(self.columns)}. Give it {what} of the same width, kind and order."
            )
