"""A worker's share of a diagnosis."""

import operator
from collections import Counter
from functools import reduce

import numpy as np

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.tasks.link import CANDIDATES
from lgcn_dist.tasks.task import NO_ROWS, Engine, LabelledTask, Task, chunks
from lgcn_dist.training.diagnosis import SAMPLE_SIZE, Diagnosis, Sample, lowest_keys
from lgcn_dist.training.model_card import ModelCard

_KEYS_AT_ONCE = 1 << 20


def _of_labels(task: LabelledTask, engine: Engine, split: str) -> Diagnosis:
    target, sample, confusion = task.target, Sample(), Counter[tuple[int, int]]()
    constant = task.constant_output()
    model = baseline = target.tally(task.labels_of(NO_ROWS), target.no_output())
    for rows, output, embedding in task.infer(engine, split, True):
        assert embedding is not None
        stored = task.labels_of(rows)
        model += target.tally(stored, output)
        baseline += target.tally(stored, constant.expand_as(output))
        confusion += target.confusion(stored, output)
        found = {"key": task.keys(rows), "embedding": embedding, **target.plotted(stored, output)}
        sample = lowest_keys(sample, found)
    return Diagnosis(model, baseline, confusion, sample)


def _of_links(task: Task, engine: Engine, split: str, graph: GraphReader) -> Diagnosis:
    model, sample = reduce(operator.add, task.tallies(engine, split, None)), Sample()
    vectors, seen = engine.outputs("train"), graph.seeing("train")
    for nodes in chunks(engine.own_rows("degree"), _KEYS_AT_ONCE):
        keys = graph.keys(nodes)
        kept = np.argsort(keys)[:SAMPLE_SIZE]
        embedding, degree = (seen.read_array(name, nodes[kept]) for name in (vectors, "degree"))
        sample = lowest_keys(sample, {"key": keys[kept], "embedding": embedding, "actual": degree})
    return Diagnosis(model, None, Counter(), sample, min(CANDIDATES, graph.manifest.nodes))


def diagnose(task: Task, engine: Engine, graph: GraphReader, card: ModelCard, split: str) -> Diagnosis:
    if not isinstance(task, LabelledTask):
        return _of_links(task, engine, split, graph)
    return _of_labels(task, engine, split)
