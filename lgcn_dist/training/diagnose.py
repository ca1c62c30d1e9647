"""A worker's share of a diagnosis."""

import operator
from collections import Counter
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.graph.manifest import LabelInfo
from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.tasks.link import CANDIDATES
from lgcn_dist.tasks.task import NO_ROWS, Engine, LabelledTask, Task, chunks
from lgcn_dist.training.diagnosis import SAMPLE_SIZE, Diagnosis, Sample, lowest_keys
from lgcn_dist.training.model_card import ModelCard

_KEYS_AT_ONCE = 1 << 20


def _constant_output(card: ModelCard, labels: LabelInfo) -> Tensor:
    """The output that suits the training split best, among those that are the same for all."""
    assert card.target
    if card.target.kind == "regression":
        return torch.zeros(1)
    present = labels.present("train")
    counts = torch.tensor([present.get(label, 0) for label in card.classes]).clamp(min=0.5)
    if card.target.kind == "multilabel":
        return (counts / max(1, labels.examples["train"])).logit(1e-6)
    if card.target.rare is not None:  # the target takes this weight out again
        counts[card.classes.index(card.target.rare)] *= card.target.rare_weight
    return counts.log()


def _of_labels(task: LabelledTask, engine: Engine, split: str, constant: Tensor, kind: str) -> Diagnosis:
    target, sample, confusion = task.target, Sample(), Counter[tuple[int, int]]()
    model = baseline = target.tally(task.labels_of(NO_ROWS), target.no_output())
    for rows, output, embedding in task.infer(engine, split, True):
        assert embedding is not None
        stored = task.labels_of(rows)
        model += target.tally(stored, output)
        baseline += target.tally(stored, constant.expand_as(output))
        found = {"key": task.keys(rows), "embedding": embedding}
        if kind == "classes":
            chances = target.columns(output)["probabilities"].values.to_numpy().reshape(output.shape)
            found["actual"] = target.encode(stored).numpy()
            confusion.update(zip(found["actual"].tolist(), chances.argmax(1).tolist(), strict=True))
        elif kind == "regression":
            predicted = target.columns(output)["prediction"].to_numpy()
            found |= {"actual": np.asarray(stored), "predicted": predicted}
        else:
            found["actual"] = np.diff(stored[0])
        sample = lowest_keys(sample, found)
    return Diagnosis(model, baseline, confusion, sample)


def _of_links(task: Task, engine: Engine, split: str, graph: GraphReader) -> Diagnosis:
    model, sample = reduce(operator.add, task.tallies(engine, split, None)), Sample()
    vectors = engine.outputs("train")
    for nodes in chunks(engine.own_rows("degree"), _KEYS_AT_ONCE):
        keys = graph.keys(nodes)
        kept = np.argsort(keys)[:SAMPLE_SIZE]
        embedding, degree = (
            graph.seeing("train").read_array(name, nodes[kept]) for name in (vectors, "degree")
        )
        sample = lowest_keys(sample, {"key": keys[kept], "embedding": embedding, "actual": degree})
    return Diagnosis(model, None, Counter(), sample, min(CANDIDATES, graph.manifest.nodes))


def diagnose(task: Task, engine: Engine, graph: GraphReader, card: ModelCard, split: str) -> Diagnosis:
    if isinstance(task, LabelledTask) and card.target:
        return _of_labels(
            task, engine, split, _constant_output(card, graph.manifest.labels), card.target.kind
        )
    return _of_links(task, engine, split, graph)
