"""L-BFGS for small convex problems. The class in `torch.optim` imports torch's compiler, which is slow."""

from collections import deque
from collections.abc import Callable

from torch import Tensor

Objective = Callable[[Tensor], tuple[float, Tensor]]
"""Takes a point, and returns the value and the gradient there."""

_HISTORY, _FLOATS_OF_HISTORY = 10, 1 << 26
_SUFFICIENT_FALL = 1e-4  # Armijo's condition
_SHORTENINGS = 15
_FLAT = 1e-4  # an iteration that lowers the value by a smaller share counts as no progress
_FLAT_ITERATIONS = 2


def _direction(gradient: Tensor, history: deque[tuple[Tensor, Tensor, float]]) -> Tensor:
    """Returns the quasi-Newton step. `history` has each move, the gradient's change, and their product."""
    if not history:
        return -gradient / gradient.norm().clamp(min=1e-30)
    direction, factors = -gradient, []
    for move, change, product in reversed(history):
        factors.append(float(move @ direction) / product)
        direction.sub_(change, alpha=factors[-1])
    _, change, product = history[-1]
    direction *= product / float(change @ change)
    for (move, change, product), factor in zip(history, reversed(factors), strict=True):
        direction.add_(move, alpha=factor - float(change @ direction) / product)
    return direction


def minimise(objective: Objective, point: Tensor, iterations: int) -> Tensor:
    """Returns the lowest point that it reaches from `point`. The objective must not be negative."""
    history = deque[tuple[Tensor, Tensor, float]](
        maxlen=min(_HISTORY, _FLOATS_OF_HISTORY // (2 * len(point)))
    )
    value, gradient = objective(point)
    flat_iterations = 0
    for _ in range(iterations):
        move = _direction(gradient, history)
        for _ in range(_SHORTENINGS):
            new_value, new_gradient = objective(point + move)
            if new_value < value + _SUFFICIENT_FALL * float(gradient @ move):
                break
            move /= 4
        else:
            break
        change = new_gradient - gradient
        if (product := float(move @ change)) > 0 and float(change @ change) > 0:
            history.append((move, change, product))
        flat_iterations = flat_iterations + 1 if value - new_value < _FLAT * value else 0
        point, value, gradient = point + move, new_value, new_gradient
        if flat_iterations == _FLAT_ITERATIONS:
            break
    return point
