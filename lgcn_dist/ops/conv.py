"""An unpadded 1-D convolution over short grids, as one matrix product for each window.

A window of consecutive grid rows is contiguous in memory, so the product reads it in place.
"""

from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from lgcn_dist.ops.matmul import Product, multiply_each
from lgcn_dist.ops.toom_cook import ToomCookConv


def _windows(grid: Tensor, size: int) -> list[Tensor]:
    channels = grid.shape[2]
    return list(grid.flatten(1).unfold(1, size * channels, channels).unbind(1))


class _GridConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grid: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(grid, weight)
        windows = _windows(grid, len(weight))
        out = grid.new_empty(len(grid), len(windows), len(bias))
        multiply_each(list(map(Product, out.unbind(1), windows, repeat(weight.flatten(0, 1)))), bias)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grid, weight = ctx.saved_tensors
        grad, grad_grid, grad_weight = grad.contiguous(), torch.zeros_like(grid), torch.zeros_like(weight)
        size, grads = len(weight), grad.unbind(1)
        inputs, transposed = (
            [window.T for window in _windows(grid, size)],
            weight.flatten(0, 1).T.contiguous(),
        )
        multiply_each(list(map(Product, repeat(grad_weight.flatten(0, 1)), inputs, grads)), adds=True)
        multiply_each(list(map(Product, _windows(grad_grid, size), grads, repeat(transposed))), adds=True)
        return grad_grid, grad_weight, grad.flatten(0, 1).sum(0)


def grid_conv(grid: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(n, rows, in) with a weight of (size, in, out) gives (n, rows - size + 1, out)."""
    device = grid.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    grid, weight, bias = (part.to(dtype).contiguous() for part in (grid, weight, bias))
    return (ToomCookConv if ToomCookConv.pays(grid, weight) else _GridConv).apply(grid, weight, bias)
