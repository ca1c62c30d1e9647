"""How validation sets the learning rate and the length of a run."""

from lgcn_dist.config import TrainConfig
from lgcn_dist.tasks.scores import LOWER_IS_BETTER, Scores
from lgcn_dist.training.checkpoints import TrainState

# As shares of the error that was left. A longer wait must bring more, or slow gains keep the rate high.
_GAIN_OF_A_STEP, _LEAST_GAIN, _MOST_GAIN = 1e-4, 0.01, 0.05
_LEAST_LR_SHARE = 0.05  # below it, steps hardly move the weights
_VALIDATIONS_WITHOUT_PATIENCE = 10


def error_of(val: Scores, metric: str) -> float:
    """Returns how far the metric is from a perfect score."""
    metric = metric if metric in val else "loss"
    return val[metric] if metric in LOWER_IS_BETTER else 1 - val[metric]


def _stall_steps(config: TrainConfig) -> int:
    """Returns the steps without a clear gain after which training counts as stalled."""
    if config.patience is None:
        return _VALIDATIONS_WITHOUT_PATIENCE * int(config.eval_every)
    return int(config.patience) // 2


def note_validation(state: TrainState, config: TrainConfig) -> None:
    """Lowers the learning rate after a stall, and ends a run that has stopped learning."""
    step, error = state.position.step, error_of(state.best_val, config.metric)
    clear_gain = min(_MOST_GAIN, max(_LEAST_GAIN, _GAIN_OF_A_STEP * _stall_steps(config)))
    if state.gain_error is None or error < (1 - clear_gain) * state.gain_error:
        state.gain_step, state.gain_error = step, error
    elif float(config.lr_decay) < 1 and step - state.gain_step >= _stall_steps(config):
        state.gain_step = step
        state.lr_share *= float(config.lr_decay)
    if config.patience is not None:
        is_stale = step - state.best_step >= int(config.patience)
        state.stopped_early = is_stale or state.lr_share < _LEAST_LR_SHARE


def is_improving(state: TrainState) -> bool:
    """Tells whether a run that used all its steps found its best model within the last tenth of them."""
    step = state.position.step
    return bool(state.best_val) and not state.stopped_early and 10 * (step - state.best_step) < step
