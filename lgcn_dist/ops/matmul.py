"""Products of tall, narrow matrices, which are nearly all of a network's arithmetic.

A BLAS first copies both sides into panels, and torch's leaves half of an AMD core's vector unit idle. Here
the narrow side stays in the cache as it is, and a tile of the result stays in AVX-512's 32 registers.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import new_tensor
from lgcn_dist.ops.jit import Floats, Out, StridedFloatRows, kernel
from lgcn_dist.ops.simd import LANES, load, multiply_add, registers, splat, store
from lgcn_dist.ops.threads import over_tiles

HAS_THE_REGISTERS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_LEAST_WORK = 1 << 21  # multiplications; below this, calling the kernel costs more than it saves
_WIDEST = 1024
_DEPTH = 128  # of the shared dimension at a time
_ROWS_BY_VECTORS = {1: 8, 2: 8, 3: 8, 4: 6}
_TILE_ROWS = 24  # a multiple of all those


@functools.cache
def _tile_kernel(vectors: int) -> Callable[..., None]:
    rows = _ROWS_BY_VECTORS[vectors]
    size = rows * vectors

    @kernel
    def tiles(
        start: int,
        stop: int,
        a: StridedFloatRows,
        b: StridedFloatRows,
        bias: Floats,
        adds: bool,
        out: Out[StridedFloatRows],
    ) -> None:
        width, b_step, out_step = b.shape[1], b.strides[0] // 4, out.strides[0] // 4
        sums, of_b = registers(np.float32(0), size), registers(np.float32(0), vectors)
        for first in range(0, len(b), _DEPTH):
            for top in range(start, stop, rows):
                for left in range(0, width, vectors * LANES):
                    for place in range(size):  # rows past the last repeat it
                        row, column = min(top + place // vectors, stop - 1), left + place % vectors * LANES
                        if adds or first:
                            sums[place] = load(out, row * out_step + column, width - column)
                        else:
                            sums[place] = load(bias, column, len(bias) - column)
                    for inner in range(first, min(first + _DEPTH, len(b))):
                        for vector in range(vectors):
                            column = left + vector * LANES
                            of_b[vector] = load(b, inner * b_step + column, width - column)
                        for offset in range(rows):
                            factor = splat(a[np.uint64(min(top + offset, stop - 1)), np.uint64(inner)])
                            for vector in range(vectors):
                                place = offset * vectors + vector
                                sums[place] = multiply_add(factor, of_b[vector], sums[place])
                    for place in range(size):
                        row, column = min(top + place // vectors, stop - 1), left + place % vectors * LANES
                        store(out, row * out_step + column, width - column, sums[place])

    return tiles


def _suits(a: Tensor, b: Tensor) -> bool:
    return (
        HAS_THE_REGISTERS
        and a.is_cpu
        and a.dtype == b.dtype == torch.float32
        and b.shape[1] <= _WIDEST
        and a.shape[0] * b.numel() >= _LEAST_WORK
    )


def multiply_into(
    out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None, adds: bool = False
) -> Tensor:
    """Sets `out` to a b + bias, or adds a b to it, with no gradient. The rows of `out` may lie apart."""
    if not _suits(a, b):
        return out.addmm_(a, b) if adds else out.copy_(a @ b if bias is None else torch.addmm(bias, a, b))
    across = -(-b.shape[1] // LANES)
    vectors = -(-across // -(-across // max(_ROWS_BY_VECTORS)))  # tiles of even width
    sides = a.detach().numpy(), (b if b.stride(1) == 1 else b.contiguous()).detach().numpy()
    first = np.empty(0, np.float32) if bias is None else bias.detach().numpy()
    over_tiles(
        _tile_kernel(vectors), a.shape[0], _TILE_ROWS, b.numel() // LANES, *sides, first, adds, out.numpy()
    )
    return out


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return multiply_into(new_tensor((a.shape[0], b.shape[1])), a, b, bias)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _product(grad, weight.T) if of_x else None,
            _product(x.T, grad) if of_weight else None,
            grad.sum(0) if of_bias else None,
        )


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x W + b."""
    if _suits(x, weight) and not torch.is_autocast_enabled("cpu"):
        return _Affine.apply(x, weight, bias)
    return x @ weight if bias is None else torch.addmm(bias, x, weight)
