"""All that is needed beside the weights to run a model on any graph."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from lgcn_dist.config import Config, ModelConfig
from lgcn_dist.config.values import Task
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import FeatureInfo, Label, Manifest
from lgcn_dist.tables.features import FeatureColumn, origins_of
from lgcn_dist.tables.problems import listing
from lgcn_dist.tasks.target_card import TargetCard

DEGREE_FEATURES = 2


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
            vocabularies=[
                sorted(set(values) - set(unseen))
                for values, unseen in zip(features.vocabularies, features.unseen_values, strict=True)
            ],
        )

    @property
    def width(self) -> int:
        return len(self.scale) + len(self.nullable) + sum(map(len, self.vocabularies))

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


class ModelCard(BaseModel):
    task: Task
    directed: bool
    weighted: bool
    model: ModelConfig
    preprocessing: Preprocessing
    edge_preprocessing: Preprocessing
    classes: list[Label]
    target: TargetCard | None

    @classmethod
    def fit(cls, config: Config, manifest: Manifest) -> Self:
        """No validation or test label has any part in it."""
        labels = manifest.labels
        return cls(
            task=config.task,
            directed=manifest.directed,
            weighted=manifest.weighted,
            model=config.model,
            preprocessing=Preprocessing.fit(manifest.features, config.model.scaling),
            edge_preprocessing=Preprocessing.fit(manifest.edge_features, "column"),
            classes=labels.classes if labels.is_flags else list(labels.present("train")),
            target=None if config.task == "link" else TargetCard.fit(labels, config.data.target_transform),
        )

    @property
    def in_channels(self) -> int:
        """The preprocessed features, then those of the degree, then the learned embedding."""
        extra = DEGREE_FEATURES * bool(self.model.degree_features) + int(self.model.node_embedding)
        return self.preprocessing.width + extra

    def check_fits(self, nodes: list[FeatureColumn], edges: list[FeatureColumn], *files: object) -> None:
        self.preprocessing.check_fits(nodes, files[0])
        self.edge_preprocessing.check_fits(edges, files[-1], "edge values")
