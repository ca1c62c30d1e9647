import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lgcn_dist.jobs.constant_answer import constant_scores, lead_in_standard_errors
from lgcn_dist.jobs.shift import find_fall
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.tasks.target_card import TargetCard
from lgcn_dist.tasks.targets import TARGETS


def tally(kind, classes, labels, output, **card):
    target = TARGETS[kind](TargetCard(kind=kind, label_type="int64", **card), classes, classes)
    return target.tally(labels, torch.tensor(output, dtype=torch.float32))


@pytest.mark.parametrize(
    ("kind", "classes", "labels", "answer", "card"),
    [
        ("classes", [0, 1, 2], [0, 1, 1, 1, 2], np.log([1, 3, 1]), {}),
        ("classes", [0, 1], [0, 0, 0, 1], np.log([3, 1]), {"positive": 1}),
        ("regression", [], [1.0, 2.0, 9.0], [0], {"shift": 4, "scale": 2}),
    ],
)
def test_the_scores_are_those_of_a_model_that_gives_one_answer(kind, classes, labels, answer, card):
    found = tally(kind, classes, np.array(labels), np.tile(answer, (len(labels), 1)), **card)
    assert constant_scores(found, kind) == pytest.approx(found.scores(), abs=1e-6)
    assert lead_in_standard_errors(found, constant_scores(found, kind), kind) < 0.01


def test_no_fixed_set_of_labels_beats_the_constant():
    labels = Ragged(np.array([0, 2, 3, 5, 6]), np.array([0, 1, 0, 0, 2, 1], np.int32))
    tallies = [
        tally("multilabel", [0, 1, 2], labels, [signs] * 4) for signs in itertools.product([-9, 9], repeat=3)
    ]
    for metric in ("micro_f1", "macro_f1"):
        best = max(each.scores()[metric] for each in tallies)
        assert constant_scores(tallies[0], "multilabel")[metric] == pytest.approx(best)


def test_guessing_rarely_leads_by_two_standard_errors_and_knowing_does():
    random = np.random.default_rng(0)

    def lead(knowledge):
        labels = (random.random(400) < 0.1).astype(int)
        output = np.stack([np.zeros(400), random.normal(-2, 1, 400) + knowledge * labels], axis=1)
        found = tally("classes", [0, 1], labels, output, positive=1)
        return lead_in_standard_errors(found, constant_scores(found, "classes"), "classes")

    assert np.mean([lead(0) > 2 for _ in range(100)]) < 0.06
    assert min(lead(1) for _ in range(20)) > 2


@pytest.mark.parametrize(
    ("group", "rate", "fallen"),
    [(9, 0.4, []), (9, 0.1, []), (0, 0.4, ["model's roc_auc"]), (7, 0.4, ["model's average_precision"])],
)
def test_a_rare_label_that_moves_is_a_fall_and_one_that_grows_rarer_is_not(group, rate, fallen):
    """The model ranks ten groups in order, and the label was found in the last."""
    random, groups = np.random.default_rng(0), np.arange(10_000) % 10
    output = np.stack([np.zeros(len(groups)), groups - 9 + random.random(len(groups))], axis=1)

    def scored(group, rate):
        labels = (groups == group) & (random.random(len(groups)) < rate)
        return tally("classes", [0, 1], labels.astype(int), output, positive=1)

    profile = SimpleNamespace(nodes=len(groups), labels=None)
    card = SimpleNamespace(kind="classes", profile=profile, model=SimpleNamespace(node_embedding=0))
    found = find_fall(card, profile, scored(9, 0.8).scores(), scored(group, rate))
    assert [change["measure"] for change in found] == fallen
