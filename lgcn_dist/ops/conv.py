"""An unpadded 1-D convolution over short grids, as one matrix product for each window.

A window of consecutive grid rows is contiguous in memory, so the product reads it in place.
"""

from typing import Any

import torch
from torch import Tensor

from lgcn_dist.ops.matmul import multiply_into


def _windows(grid: Tensor, size: int) -> list[Tensor]:
    return [grid[:, start : start + size].flatten(1) for start in range(grid.shape[1] - size + 1)]


class _GridConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grid: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(grid, weight)
        windows = _windows(grid, len(weight))
        out = grid.new_empty(len(grid), len(windows), len(bias))
        for position, window in enumerate(windows):
            multiply_into(out[:, position], window, weight.flatten(0, 1), bias)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grid, weight = ctx.saved_tensors
        grad, grad_grid, grad_weight = grad.contiguous(), torch.zeros_like(grid), torch.zeros_like(weight)
        pairs = zip(_windows(grid, len(weight)), _windows(grad_grid, len(weight)), strict=True)
        transposed = weight.flatten(0, 1).T.contiguous()
        for position, (window, grad_window) in enumerate(pairs):
            multiply_into(grad_weight.flatten(0, 1), window.T, grad[:, position], adds=True)
            multiply_into(grad_window, grad[:, position], transposed, adds=True)
        return grad_grid, grad_weight, grad.flatten(0, 1).sum(0)


def grid_conv(grid: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(n, rows, in) with a weight of (size, in, out) gives (n, rows - size + 1, out)."""
    device = grid.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    return _GridConv.apply(grid.to(dtype).contiguous(), weight.to(dtype), bias.to(dtype))
