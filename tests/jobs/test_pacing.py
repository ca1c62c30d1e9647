"""How validation lowers the learning rate and ends a run."""

import pytest

from lgcn_dist.config import TrainConfig
from lgcn_dist.jobs.pacing import is_improving, note_validation
from lgcn_dist.sampling.schedule import Position
from lgcn_dist.training.checkpoints import TrainState


def paced(accuracies, lr_decay=0.5):
    """Returns the state after validations ten steps apart, and the share of the rate after each."""
    config = TrainConfig(metric="accuracy", eval_every=10, patience=40, lr_decay=lr_decay)
    state, shares = TrainState(), []
    for number, accuracy in enumerate(accuracies, 1):
        state.position = Position(10 * number)
        if accuracy > state.best_val.get("accuracy", 0):
            state.best_step, state.best_val = 10 * number, {"accuracy": accuracy, "loss": 1.0}
        note_validation(state, config)
        shares.append(state.lr_share)
        if state.stopped_early:
            break
    return state, shares


def test_the_rate_holds_while_the_error_falls_clearly():
    state, shares = paced([1 - 0.5 * 0.98**number for number in range(30)])
    assert shares == [1] * 30 and is_improving(state)


def test_gains_too_small_to_matter_lower_the_rate_until_the_run_ends():
    state, shares = paced([0.5 + 1e-5 * number for number in range(30)])
    assert shares == [1, 1, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.0625, 0.0625, 0.03125]
    assert state.stopped_early and not is_improving(state)


@pytest.mark.parametrize(("lr_decay", "last_share"), [(0.5, 0.25), (1, 1)])
def test_patience_ends_a_run_that_finds_no_better_model(lr_decay, last_share):
    state, shares = paced([0.6, 0.7, *[0.65] * 10], lr_decay)
    assert (state.position.step, state.stopped_early, shares[-1]) == (60, True, last_share)
