"""A convolution over r rows with r matrix products, where its windows take up to (r + 1)² / 4.

A convolution is a product of polynomials. Toom-Cook evaluates both sides at r points, multiplies there, and
interpolates. Only the multiplication mixes channels, so the rest costs little beside it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import array_of, new_tensor
from lgcn_dist.ops.jit import FloatRows, Floats, Out, kernel
from lgcn_dist.ops.matmul import Product, multiply_each
from lgcn_dist.ops.simd import LANES, load, multiply_add, registers, splat, store
from lgcn_dist.ops.threads import over_tiles

_MOST_ROWS = 9  # rounding errors rise with the rows
_COST_OF_A_MIX = 50  # of one value, in a matrix product's multiplications


@functools.cache
def _matrices(rows: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What mixes the rows of the grid, of the weight and of the products."""
    # The points are the tangents of evenly spaced angles, which keeps rounding errors near 1e-6.
    angles = np.pi * np.arange(rows)[:, None] / rows

    def powers(count: int) -> np.ndarray:
        return np.sin(angles) ** np.arange(count) * np.cos(angles) ** np.arange(count)[::-1]

    return np.linalg.inv(powers(rows)).T, powers(size), powers(rows - size + 1).T


@functools.cache
def _mix_kernel(rows_out: int, rows_in: int) -> Callable[..., None]:
    @kernel
    def mix(start: int, stop: int, matrix: FloatRows, x: Floats, width: int, out: Out[Floats]) -> None:
        values = registers(np.float32(0), rows_in)
        for node in range(start, stop):
            for channel in range(0, width, LANES):
                for row in range(rows_in):
                    values[row] = load(x, (node * rows_in + row) * width + channel, width - channel)
                for target in range(rows_out):
                    total = splat(np.float32(0))
                    for row in range(rows_in):
                        total = multiply_add(splat(matrix[target, row]), values[row], total)
                    store(out, (node * rows_out + target) * width + channel, width - channel, total)

    return mix


def _mix(matrix: np.ndarray, x: Tensor) -> Tensor:
    """`matrix @ x[node]` for each node."""
    nodes, _, width = x.shape
    out = new_tensor((nodes, len(matrix), width))
    args = matrix.astype(np.float32, order="C"), array_of(x).reshape(-1), width, out.view(-1).numpy()
    over_tiles(_mix_kernel(*matrix.shape), nodes, 1, 2 * len(matrix) * width, *args)
    return out


def _mix_weights(matrix: np.ndarray, weight: Tensor) -> Tensor:
    return _mix(matrix, weight.view(1, len(weight), -1)).view(-1, *weight.shape[1:])


def _multiply_rows(x: Tensor, weights: Tensor) -> Tensor:
    out = new_tensor((*x.shape[:2], weights.shape[2]))
    multiply_each(list(map(Product, out.unbind(1), x.unbind(1), weights)))
    return out


class ToomCookConv(torch.autograd.Function):
    @staticmethod
    def pays(grid: Tensor, weight: Tensor) -> bool:
        """It goes by the shape of one node's grid, so no node's result depends on the batch."""
        rows, (size, inputs, outputs) = grid.shape[1], weight.shape
        saved = ((rows - size + 1) * size - rows) * inputs * outputs
        is_worth_it = rows <= _MOST_ROWS and saved > _COST_OF_A_MIX * rows * (inputs + outputs)
        return is_worth_it and grid.is_cpu and grid.dtype == torch.float32

    @staticmethod
    def forward(ctx: Any, grid: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        of_grid, of_weight, of_products = ctx.matrices = _matrices(grid.shape[1], len(weight))
        factors = _mix(of_grid, grid), _mix_weights(of_weight, weight)
        ctx.save_for_backward(*factors)
        return _mix(of_products, _multiply_rows(*factors)).add_(bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (values, weights), (of_grid, of_weight, of_products) = ctx.saved_tensors, ctx.matrices
        grad_products, grad_weights = _mix(of_products.T, grad), torch.empty_like(weights)
        multiply_each(list(map(Product, grad_weights, values.permute(1, 2, 0), grad_products.unbind(1))))
        grad_grid = _mix(of_grid.T, _multiply_rows(grad_products, weights.mT))
        return grad_grid, _mix_weights(of_weight.T, grad_weights), grad.flatten(0, 1).sum(0)
