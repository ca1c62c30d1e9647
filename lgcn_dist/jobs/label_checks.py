"""Whether a graph's labels will do. They are checked once read, and again when it is reused."""

from collections.abc import Callable

from lgcn_dist.config import Config
from lgcn_dist.errors import InputError
from lgcn_dist.graph.labels import LabelInfo
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.jobs.label_meaning import doubts_about_classes, doubts_about_quantity
from lgcn_dist.tables.labels import name_column

LabelCheck = Callable[[LabelInfo], None]
EXAMPLES = {
    "node": ("data.nodes", "labelled node"),
    "graph": ("data.graphs", "labelled graph"),
    "link": ("data.edges", "edge"),
}
"""For each task, the table that holds its examples, and what they are called."""


def _subject(config: Config) -> str:
    return name_column(config.data.graphs or config.data.nodes, config.data.columns.label)


def any_labels(labels: LabelInfo) -> None:
    """The check of a job that trains nothing."""


def meaning_check(config: Config) -> LabelCheck:
    def check(labels: LabelInfo) -> None:
        is_declared = config.data.target != "auto"
        if labels.kind == "regression":
            doubt = next(doubts_about_quantity(labels, is_declared), None)
        else:
            doubt = None if is_declared else next(doubts_about_classes(labels), None)
        if doubt:
            raise InputError(f"{_subject(config)} {doubt}")

    return check


def _refuse_training(config: Config, found: str) -> InputError:
    names = config.data.columns
    label = None if config.task == "link" else names.label
    columns = [f"'{name}'" for name in (label, names.split, names.timestamp) if name]
    fix = f" Check the column{'s' * (len(columns) > 1)} {' and '.join(columns)}." if columns else ""
    return InputError(f"{EXAMPLES[config.task][0]}: the training split has {found}.{fix}")


def training_check(config: Config) -> LabelCheck:
    def check(labels: LabelInfo) -> None:
        if config.task == "link":
            return
        meaning_check(config)(labels)
        present = labels.present("train")
        if not labels.examples["train"]:
            raise _refuse_training(config, f"no {EXAMPLES[config.task][1]}")
        if labels.kind == "classes" and len(present) < 2:
            (only,) = present
            raise _refuse_training(config, f"only the label {only!r}, and two classes are needed")
        if labels.kind == "multilabel" and not present:
            raise _refuse_training(config, "only empty lists of labels")
        flags = labels.examples["train"] * len(labels.classes)
        if labels.gaps and sum(present.values()) + sum(labels.gaps["train"]) == flags:
            raise _refuse_training(config, "no flag that is 0. Null and NaN mean unknown, not no")
        if config.data.target_transform == "log" and labels.least is not None and labels.least < 0:
            raise InputError(
                f"{_subject(config)} has negative values, down to {labels.least:g}, which have no logarithm. "
                "Leave data.target_transform out."
            )

    return check


def check_examples(config: Config, manifest: Manifest) -> None:
    """A link task's are known only once its edges are read."""
    if not manifest.split_size("train"):
        raise _refuse_training(config, f"no {EXAMPLES[config.task][1]}")
