"""`inspect`: describes the graph and what is wrong with it."""

from typing import TypedDict

from lgcn_dist.config import Columns, Config
from lgcn_dist.config.values import TargetKind, Task
from lgcn_dist.graph.labels import Label, LabelInfo
from lgcn_dist.graph.manifest import FeatureInfo
from lgcn_dist.graph.statistics.distribution import Distribution
from lgcn_dist.graph.statistics.homophily import Homophily
from lgcn_dist.graph.statistics.survey import survey
from lgcn_dist.jobs.graph_uses import GraphUses
from lgcn_dist.jobs.inspection.needs import Needs, estimate_needs
from lgcn_dist.jobs.inspection.problems import Problem, find_problems
from lgcn_dist.jobs.label_checks import any_labels
from lgcn_dist.jobs.prepare import PrepareResult, describe_graph, prepare_graph
from lgcn_dist.tables.inputs import Inputs


class Feature(TypedDict):
    name: str
    kind: str
    width: int  # numbers, or categories


class InspectResult(PrepareResult):
    task: Task
    directed: bool
    degrees: Distribution
    components: Distribution  # of their sizes
    isolated: int
    graph_sizes: Distribution | None
    target: TargetKind | None
    classes: list[Label]
    counts: dict[str, list[int]]  # by split, then by class
    quantity: dict[str, float]  # a regression's training labels: least, mean and deviation
    homophily: Homophily | None
    features: list[Feature]
    edge_features: list[Feature]
    needs: Needs | None  # None where nothing can be trained
    problems: list[Problem]


def _features(info: FeatureInfo) -> list[Feature]:
    sizes = map(len, info.vocabularies)
    return [
        Feature(name=each.name, kind=each.kind, width=next(sizes) if each.kind == "category" else each.width)
        for each in info.columns
    ]


def _quantity(labels: LabelInfo) -> dict[str, float]:
    return {} if labels.least is None else {"least": labels.least, **labels.spreads["plain"].model_dump()}


def _may_lack_labels(config: Config) -> bool:
    """A column that the user has named must be there."""
    given, usual = config.data.columns, Columns()
    is_usual = given.label == usual.label and given.split in (usual.split, None) and not given.timestamp
    return is_usual and not config.data.inductive


def inspect(config: Config) -> InspectResult:
    inputs = Inputs(config, labels_optional=_may_lack_labels(config))
    with GraphUses(config).reading(inputs.fingerprint, for_model_folder=False):
        # Labels that training would refuse are a finding here.
        graph, reused = prepare_graph(inputs, any_labels)
        found = survey(graph)
    manifest, labels = graph.manifest, graph.manifest.labels
    problems = find_problems(config, graph, found.structure)
    can_train = all(problem["kind"] != "cannot_train" for problem in problems)
    return InspectResult(
        **describe_graph(graph, reused),
        task=manifest.task,
        directed=manifest.directed,
        degrees=found.degrees,
        components=found.components,
        isolated=found.isolated,
        graph_sizes=found.graph_sizes,
        target=labels.kind if labels.type else None,
        classes=labels.classes,
        counts=labels.counts,
        quantity=_quantity(labels),
        homophily=found.homophily,
        features=_features(manifest.features),
        edge_features=_features(manifest.edge_features),
        needs=estimate_needs(config, manifest) if can_train else None,
        problems=problems,
    )
