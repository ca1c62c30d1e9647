"""A matrix and its first rows, whose gradients are joined without a second matrix of zeros."""

from typing import Any

import torch
from torch import Tensor


class _WithFirstRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        return x, x[:rows]

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_first: Tensor | None) -> tuple[Tensor, None]:
        if grad_first is not None:
            grad[: len(grad_first)].add_(grad_first)
        return grad, None


def with_first_rows(x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """`x` and `x[:rows]`. The first must go to an aggregation, which gives it a gradient of its own."""
    return _WithFirstRows.apply(x, rows) if x.requires_grad else (x, x[:rows])
