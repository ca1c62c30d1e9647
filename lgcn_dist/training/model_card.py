"""All that is needed beside the weights to run a model on any graph."""

from typing import Self

from pydantic import BaseModel, Field

from lgcn_dist.config import Config, ModelConfig
from lgcn_dist.config.values import Task
from lgcn_dist.graph.labels import Label
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.graph.statistics.profile import Profile
from lgcn_dist.tables.features import FeatureColumn
from lgcn_dist.tasks.target_card import TargetCard
from lgcn_dist.training.preprocessing import Preprocessing

DEGREE_FEATURES = 2


class ModelCard(BaseModel):
    task: Task
    directed: bool
    weighted: bool
    model: ModelConfig
    preprocessing: Preprocessing
    edge_preprocessing: Preprocessing
    classes: list[Label]
    target: TargetCard | None
    # A card that has none is written as it was read, since its text gives the model's version.
    profile: Profile | None = Field(default=None, exclude_if=lambda profile: profile is None)

    @classmethod
    def fit(cls, config: Config, graph: PreparedGraph) -> Self:
        """No validation or test label has any part in it."""
        manifest, labels = graph.manifest, graph.manifest.labels
        return cls(
            task=config.task,
            directed=manifest.directed,
            weighted=manifest.weighted,
            model=config.model,
            preprocessing=Preprocessing.of_nodes(graph, config.model.scaling),
            edge_preprocessing=Preprocessing.of_edges(graph, config.model.scaling),
            classes=labels.classes if labels.is_flags else list(labels.present("train")),
            target=None if config.task == "link" else TargetCard.fit(labels, config.data.target_transform),
            profile=Profile.of(graph, config.data.columns.label),
        )

    @property
    def kind(self) -> str:
        """The kind of the target, or "link"."""
        return self.target.kind if self.target else "link"

    @property
    def in_channels(self) -> int:
        """The preprocessed features, then those of the degree, then the learned embedding."""
        extra = DEGREE_FEATURES * bool(self.model.degree_features) + int(self.model.node_embedding)
        return self.preprocessing.width + extra

    def check_fits(self, nodes: list[FeatureColumn], edges: list[FeatureColumn], *files: object) -> None:
        self.preprocessing.check_fits(nodes, files[0])
        self.edge_preprocessing.check_fits(edges, files[-1], "edge values")
