"""Targets on their own, with outputs that are given or fitted here."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.optimize import minimize
from sklearn.metrics import accuracy_score, f1_score, log_loss, r2_score

from lgcn_dist.errors import Diverged
from lgcn_dist.graph.build.label_tally import stored_labels
from lgcn_dist.tables.labels import LabelSchema, read_labels
from lgcn_dist.tasks.target_card import TargetCard, metrics_of
from lgcn_dist.tasks.targets import TARGETS
from tests.tables.label_columns import checked

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, 2000))
IS_WILD = np.arange(2000) % 100 == 0  # these are all in the training split


def target_of(folder, values, *settings, transform=None):
    labels = checked(folder, values, *settings)
    card = TargetCard.fit(labels, transform)
    return TARGETS[card.kind](card, labels.classes, labels.classes), card


def stored_flags(flags):
    schema = LabelSchema("multilabel", "int64", flags.shape[1])
    return stored_labels(read_labels(pa.array(flags.tolist()), schema, "label"), [])


def test_gaps_count_in_no_loss_and_no_score(tmp_path):
    logits = RANDOM.normal(size=(300, 4))
    flags = (logits + RANDOM.normal(size=(300, 4)) > 0).astype(float)
    flags[:, 1:][RANDOM.random((300, 3)) < 0.3] = np.nan
    known, stored, (target, _) = ~np.isnan(flags), stored_flags(flags), target_of(tmp_path, flags.tolist())
    output = torch.tensor(logits, dtype=torch.float32, requires_grad=True)

    loss = log_loss(flags[known], 1 / (1 + np.exp(-logits[known])), normalize=False)
    by_label = [f1_score(flags[own, place], logits[own, place] > 0) for place, own in enumerate(known.T)]
    assert target.tally(stored, output.detach()).scores() == pytest.approx(
        {
            "micro_f1": f1_score(flags[known], logits[known] > 0),
            "macro_f1": np.mean(by_label),
            "threshold": 0.5,
            "loss": loss / 300,
        }
    )
    (total := target.loss_sum(output, target.encode(stored))).backward()
    assert total.item() == pytest.approx(loss)
    np.testing.assert_array_equal(output.grad != 0, known)


def test_one_hot_lists_get_exactly_one_label(tmp_path):
    classes, logits = RANDOM.integers(5, size=200), torch.tensor(RANDOM.normal(-2, 1, (200, 5))).float()
    flags = np.eye(5)[classes]
    target, _ = target_of(tmp_path, flags.tolist())
    assert target.columns(logits)["prediction"].to_pylist() == logits.argmax(1, keepdim=True).tolist()
    scores = target.tally(stored_flags(flags), logits).scores()
    assert scores["micro_f1"] == pytest.approx(accuracy_score(classes, logits.argmax(1)))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("values", "outputs"), [([0, 1, 2] * 5, 3), (X[:15], 1)], ids=["classes", "quantity"]
)
def test_outputs_that_are_not_finite_get_no_score(tmp_path, values, outputs, bad):
    (target, _), output = target_of(tmp_path, values), torch.zeros(15, outputs)
    output[7, 0] = bad
    with pytest.raises(Diverged, match="NaN or infinite"):
        target.tally(np.array(values), output)


def fitted(target, labels):
    """Returns the predictions of a cubic in X that is fitted through the target's own loss."""
    x, targets = torch.tensor(np.vander(X, 4)), target.encode(labels)

    def loss_and_gradient(point):
        weights = torch.tensor(point, requires_grad=True)
        (loss := target.loss_sum(x @ weights[:, None], targets) / len(x)).backward()
        return loss.item(), weights.grad.numpy()

    best = torch.tensor(minimize(loss_and_gradient, np.zeros(4), jac=True).x)
    return target.columns(x @ best[:, None])["prediction"].to_numpy()


LINE, CURVE = 50 + 10 * X, np.exp(1.5 * X)
TROUBLED = {  # the labels, and what they are without noise
    "wild labels": ((LINE + NOISE) * np.where(IS_WILD, 1000, 1), LINE),
    "a rare 999999": (np.where(IS_WILD & (X > 0), 999999, LINE + NOISE), LINE),
    "a large offset": (1e9 + (LINE + NOISE) * np.where(IS_WILD, -1000, 1), 1e9 + LINE),
    "Cauchy noise": (LINE + RANDOM.standard_cauchy(2000), LINE),
    "log-normal": (CURVE * np.exp(0.3 * NOISE), CURVE),
}


@pytest.mark.parametrize("name", TROUBLED)
def test_heavy_tails_and_wild_labels_do_not_hurt(tmp_path, name):
    labels, truth = TROUBLED[name]
    (target, card), (plain, _) = target_of(tmp_path, labels), target_of(tmp_path, labels, transform="none")
    assert metrics_of(card)[0] == "mae"
    assert r2_score(truth, fitted(target, labels)) > 0.95 > r2_score(truth, fitted(plain, labels))


def test_mostly_zeros_keep_their_mean_beside_a_wild_label(tmp_path):
    clean = np.where(X + NOISE > 1.5, RANDOM.lognormal(size=2000), 0)
    labels = np.r_[1e7, clean[1:]]
    assert fitted(target_of(tmp_path, labels)[0], labels).mean() == pytest.approx(clean.mean(), rel=0.15)


@pytest.mark.parametrize(
    "labels",
    [LINE, RANDOM.random(2000), RANDOM.exponential(size=2000), np.minimum(np.exp(0.6 * X), 2.8)],
    ids=["normal", "uniform", "exponential", "capped prices"],
)
def test_a_well_behaved_quantity_is_only_standardised(tmp_path, labels):
    train = labels[np.arange(2000) % 5 < 3]
    encoded = target_of(tmp_path, labels)[0].encode(labels)
    np.testing.assert_allclose(encoded, (labels - train.mean()) / train.std(), atol=1e-2)
