"""All that is needed beside the weights to run a model on any graph."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from lgcn_dist.config import ModelConfig
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import FeatureInfo, Label, Manifest
from lgcn_dist.tables.features import FeatureColumn, origins_of
from lgcn_dist.tables.problems import listing


class Preprocessing(BaseModel):
    """The model's input: the scaled numbers, a flag for each of `nullable`, and the categories one-hot."""

    columns: list[FeatureColumn]
    shift: list[float]
    scale: list[float]
    by_row: bool
    nullable: list[int]
    vocabularies: list[list[str]]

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
            vocabularies=features.vocabularies,
        )

    @property
    def width(self) -> int:
        return len(self.scale) + len(self.nullable) + sum(map(len, self.vocabularies))

    def check_fits(self, columns: list[FeatureColumn], file: object) -> None:
        def shape(layout: list[FeatureColumn]) -> tuple[int, int]:
            return sum(column.width for column in layout), sum(column.kind == "category" for column in layout)

        def forms(layout: list[FeatureColumn]) -> list[tuple[str, str, int]]:
            return [(column.name, column.kind, column.width) for column in layout]

        def describe(layout: list[FeatureColumn]) -> str:
            kinds = (f"{c.width} wide" if c.kind == "vector" else c.kind for c in layout)
            return listing([f"'{c.name}' ({kind})" for c, kind in zip(layout, kinds, strict=True)])

        same_names = {column.name for column in columns} == {column.name for column in self.columns}
        if shape(columns) != shape(self.columns) or (same_names and forms(columns) != forms(self.columns)):
            raise InputError(
                f"{file} has the features {describe(columns)}, but the model was trained on "
                f"{describe(self.columns)}. Give it features of the same width, kind and order."
            )


class ModelCard(BaseModel):
    model: ModelConfig
    preprocessing: Preprocessing
    classes: list[Label]
    label_type: str

    @classmethod
    def fit(cls, model: ModelConfig, manifest: Manifest) -> Self:
        """No validation or test label has any part in it."""
        assert manifest.labels.type is not None
        return cls(
            model=model,
            preprocessing=Preprocessing.fit(manifest.features, model.scaling),
            classes=list(manifest.labels.present("train")),
            label_type=manifest.labels.type,
        )
