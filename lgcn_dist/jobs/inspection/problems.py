"""What is likely to hurt a model. Of validation and test labels, only their counts are used."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from lgcn_dist.config import Config
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import FeatureInfo, Manifest, PreparedGraph
from lgcn_dist.graph.sample import sample_nodes
from lgcn_dist.graph.statistics.survey import Structure, glance
from lgcn_dist.jobs.label_checks import EXAMPLES, check_examples, training_check
from lgcn_dist.progress import log
from lgcn_dist.tables.problems import describe, listing
from lgcn_dist.tables.splits import TRAIN

_OUTLYING = 30  # deviations from the mean
_MOSTLY = 0.5
_ROWS_OF_A_VALUE = 10  # with fewer, nothing can be learned of a category or a class
_FEW_TO_SCORE = 100
_ROWS_FOR_LEAKS = 10_000
_MANY_ISOLATED = 0.1
_HUB = 100_000
_WEAK_HOMOPHILY, _EDGES_TO_JUDGE = 0.05, 100


class Problem(TypedDict):
    kind: str
    message: str


def _some(names: Sequence[object]) -> str:
    return listing(describe(names), 5)


def _number_names(features: FeatureInfo) -> np.ndarray:
    """For each column of the matrix."""
    names = [
        f"{column.name}[{place}]" if column.kind == "vector" else column.name
        for column in features.columns
        for place in range(column.width)
    ]
    return np.array(names, object)


def _category_names(features: FeatureInfo) -> list[str]:
    return [column.name for column in features.columns if column.kind == "category"]


def _of_features(features: FeatureInfo, rows: int, what: str) -> Iterator[tuple[str, str]]:
    names = _number_names(features)
    missing, deviation = np.array(features.missing), np.array(features.deviation)
    reach = np.array(features.largest) - np.abs(features.mean)
    sizes = dict(zip(_category_names(features), map(len, features.vocabularies), strict=True))
    # Where nulls occur, whether a value is there is a feature in itself.
    if constant := list(names[(deviation == 0) & np.isin(missing, (0, rows))]):
        yield "constant", f"These {what} never vary, and can be left out: {_some(constant)}."
    if empty := list(names[(missing > _MOSTLY * rows) & (missing < rows)]):
        yield "mostly_null", f"These {what} are null in over half the rows: {_some(empty)}."
    if not features.sparse and (wild := list(names[(reach > _OUTLYING * deviation) & (deviation > 0)])):
        yield (
            "outliers",
            f"These {what} have values over {_OUTLYING} deviations from their mean: {_some(wild)}. "
            "The default scaling limits their effect. Check that they are no placeholders.",
        )
    if ids := [name for name, size in sizes.items() if size * _ROWS_OF_A_VALUE > max(rows, 1000)]:
        yield (
            "many_categories",
            f"These {what} have under {_ROWS_OF_A_VALUE} rows for each category, like ids: {_some(ids)}. "
            "Group their values, or leave them out.",
        )
    if unseen := [name for name, values in zip(sizes, features.unseen_values, strict=True) if values]:
        yield "unseen_categories", f"These {what} have categories that training never sees: {_some(unseen)}."


def _sorts_classes(values: np.ndarray, labels: np.ndarray, most_values: int) -> bool:
    """Whether each of a few values has one class, or each class has a range of values to itself."""
    order = np.argsort(values)
    values, changes = values[order], np.diff(labels[order]) != 0
    steps = (values[1:] != values[:-1]) & (values[:-1] == values[:-1])  # nulls come last, as one value
    if (changes & ~steps).any():
        return False
    return bool(steps.sum() < most_values or changes.sum() < len(np.unique(labels)))


def _gives_away(values: np.ndarray, labels: np.ndarray) -> bool:
    if labels.dtype.kind == "f":
        known = values == values
        pair = np.stack([values[known], labels[known]])
        is_enough = 2 * known.sum() > len(known) and np.ptp(pair, axis=1).all()
        return bool(is_enough and abs(np.corrcoef(pair)[0, 1]) > 0.999)
    most = len(values) // _ROWS_OF_A_VALUE
    # The first rows rule out nearly every column.
    return all(_sorts_classes(values[:rows], labels[:rows], most) for rows in (most + 20, len(values)))


def _of_leaks(graph: PreparedGraph) -> Iterator[tuple[str, str]]:
    manifest, features = graph.manifest, graph.manifest.features
    if manifest.task != "node" or manifest.labels.kind == "multilabel" or not manifest.split_size("train"):
        return
    sample = sample_nodes(graph).columns
    rows = np.flatnonzero(sample["split"] == TRAIN)[:_ROWS_FOR_LEAKS]
    labels, columns = np.asarray(sample["label"])[rows], dict[str, np.ndarray]()
    # A few examples of the other classes could lie at one end of a column by chance.
    if len(labels) < _FEW_TO_SCORE or len(labels) - np.unique_counts(labels).counts.max() < _ROWS_OF_A_VALUE:
        return
    for array, names in (("numbers", _number_names(features)), ("categories", _category_names(features))):
        if isinstance(matrix := sample.get(array), np.ndarray):
            columns |= dict(zip(names, matrix[rows].T, strict=True))
    if leaks := [name for name, values in columns.items() if _gives_away(values, labels)]:
        yield (
            "leak",
            f"Each of these features alone tells the label of {len(labels):,} training nodes: "
            f"{_some(leaks)}. Leave it out, unless it is known before the label is.",
        )


def _of_labels(config: Config, manifest: Manifest) -> Iterator[tuple[str, str]]:
    labels, noun = manifest.labels, EXAMPLES[config.task][1]
    if labels.type is None and config.task != "link":
        yield "cannot_train", f"There are no labels for task={config.task}. Only task=link needs none."
        return
    try:
        training_check(config)(labels)
        check_examples(config, manifest)
    except InputError as error:
        yield "cannot_train", str(error)
        return
    for split, lost in (("val", "the last model is kept, not the best"), ("test", "there is no final score")):
        if not (size := manifest.split_size(split)):
            yield "empty_split", f"The {split} split is empty, so {lost}."
        elif size < _FEW_TO_SCORE:
            yield "small_split", f"The {split} split has only {size} {noun}s, so its scores will be noisy."
    counts = labels.present("train")
    if absent := [label for label in labels.classes if label not in counts]:
        yield "untrained_classes", f"These classes have no training example to learn from: {_some(absent)}."
    if rare := [label for label, count in counts.items() if count < _ROWS_OF_A_VALUE]:
        yield "rare_classes", f"These classes have under {_ROWS_OF_A_VALUE} training examples: {_some(rare)}."


def _of_structure(found: Structure) -> Iterator[tuple[str, str]]:
    isolated, most, homophily = found
    if isolated > _MANY_ISOLATED:
        yield "isolated", f"{isolated:.0%} of the nodes have no edge to learn from."
    if most > _HUB:
        yield "hub", f"A node has {most:,} neighbours. Check that it is no placeholder id."
    if homophily and homophily["edges"] >= _EDGES_TO_JUDGE and homophily["adjusted"] < _WEAK_HOMOPHILY:
        yield (
            "low_homophily",
            "Neighbours' labels are hardly more alike than by chance, if at all. The edges may add little "
            "to a node's own features: compare the model with the own_features baseline.",
        )


def find_problems(config: Config, graph: PreparedGraph, structure: Structure) -> list[Problem]:
    manifest = graph.manifest
    problems = (
        *_of_labels(config, manifest),
        *_of_leaks(graph),
        *_of_features(manifest.features, manifest.visible_nodes, "features"),
        *_of_features(manifest.edge_features, manifest.stored_edges, "edge values"),
        *_of_structure(structure),
    )
    return [Problem(kind=kind, message=message) for kind, message in problems]


def review_input(config: Config, graph: PreparedGraph) -> list[Problem]:
    """Logs and returns what `inspect` would find. On a large graph it reads only samples."""
    # From a remote store, a look at the edges would bring other hosts' shards to the driver's disk.
    structure = glance(graph) if graph.location.is_local else Structure(0.0, 0, None)
    problems = find_problems(config, graph, structure)
    for problem in problems:
        log.info("Note: %s", problem["message"])
    return problems
