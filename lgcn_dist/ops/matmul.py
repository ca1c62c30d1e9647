"""Products of tall, narrow matrices, which are nearly all of a network's arithmetic.

A BLAS first copies both sides into panels, and torch's leaves half of an AMD core's vector unit idle. Here
the tall side is read where it lies, a panel of the other stays in the L1 cache, and a tile of the result
stays in AVX-512's 32 registers.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import new_tensor
from lgcn_dist.ops.jit import Floats, Out, StridedFloatRows, kernel
from lgcn_dist.ops.memory import aligned_empty
from lgcn_dist.ops.simd import LANES, load, multiply_add, prefetch, registers, splat, store
from lgcn_dist.ops.threads import over_tiles

HAS_THE_REGISTERS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_LEAST_WORK = 1 << 21  # multiplications; below this, calling the kernel costs more than it saves
_WIDEST = 1024
_DEPTH = 128  # rows of a panel
_HEIGHT = 768  # rows of the tall side that stay in the L2 cache while the panels pass
_PREFETCHED = 8  # rows of the next panel, for each tile
_LEAST_SLICE, _MOST_SLICES = 2048, 32
_ROWS_BY_VECTORS = {1: 8, 2: 8, 3: 8, 4: 6}
_TILE_ROWS = 24  # a multiple of all those
_NO_BIAS = np.empty(0, np.float32)

Term = tuple[Tensor, Tensor]


class Product(NamedTuple):
    out: Tensor
    a: Tensor
    b: Tensor


@functools.cache
def _tile_kernel(vectors: int) -> Callable[..., None]:
    rows = _ROWS_BY_VECTORS[vectors]
    size, span, panel_size = rows * vectors, vectors * LANES, vectors * _DEPTH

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
        depth, width = b.shape
        a_down, a_across = a.strides[0] // 4, a.strides[1] // 4
        b_step, out_step = b.strides[0] // 4, out.strides[0] // 4
        sums, panel = registers(np.float32(0), size), registers(np.float32(0), panel_size)
        blocks = -((start - stop) // _HEIGHT), -(-depth // _DEPTH), -(-width // span)
        for block in np.ndindex(blocks):
            begin, first, left = start + block[0] * _HEIGHT, block[1] * _DEPTH, block[2] * span
            count = min(_DEPTH, depth - first)
            for inner in range(count):
                for vector in range(vectors):
                    column = left + vector * LANES
                    panel[inner * vectors + vector] = load(
                        b, (first + inner) * b_step + column, width - column
                    )
            next_panel = first * b_step + (left + span if left + span < width else count * b_step)

            for top in range(begin, min(begin + _HEIGHT, stop), rows):
                fetched = (top - begin) // rows * _PREFETCHED
                for inner in range(fetched, min(fetched + _PREFETCHED, count)):
                    for vector in range(vectors):
                        prefetch(b, next_panel + inner * b_step + vector * LANES)
                for place in range(size):  # rows past the last repeat it
                    row, column = min(top + place // vectors, stop - 1), left + place % vectors * LANES
                    prefetch(out, (row + rows) * out_step + column)
                    if adds or first:
                        sums[place] = load(out, row * out_step + column, width - column)
                    else:
                        sums[place] = load(bias, column, len(bias) - column)
                for inner in range(count):
                    prefetch(a, (top + 3 * rows) * a_down + (first + inner) * a_across)
                    for offset in range(rows):
                        factor = splat(a[np.uint64(min(top + offset, stop - 1)), np.uint64(first + inner)])
                        for vector in range(vectors):
                            place = offset * vectors + vector
                            sums[place] = multiply_add(factor, panel[inner * vectors + vector], sums[place])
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


def _kernel_for(b: Tensor) -> Callable[..., None]:
    across = -(-b.shape[1] // LANES)
    return _tile_kernel(-(-across // -(-across // max(_ROWS_BY_VECTORS))))  # tiles of even width


def _arrays(a: Tensor, b: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return a.detach().numpy(), (b if b.stride(1) == 1 else b.contiguous()).detach().numpy()


def multiply_each(products: Sequence[Product], bias: Tensor | None = None, adds: bool = False) -> None:
    """Sets each `out` to a b + bias, or adds a b to it, in order and with no gradient.

    The products have one shape. The rows of `out` may lie apart.
    """
    _, a, b = products[0]
    if not _suits(a, b):
        for out, a, b in products:
            if adds:
                out.addmm_(a, b)
            else:
                out.copy_(_plain_sum([(a, b)], bias))
        return
    tiles, first = _kernel_for(b), _NO_BIAS if bias is None else bias.detach().numpy()
    calls = [(*_arrays(a, b), first, adds, out.numpy()) for out, a, b in products]

    def multiply_rows(start: int, stop: int) -> None:
        for args in calls:
            tiles(start, stop, *args)

    over_tiles(multiply_rows, len(a), _TILE_ROWS, len(products) * b.numel() // LANES)


def multiply_into(
    out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None, adds: bool = False
) -> Tensor:
    multiply_each([Product(out, a, b)], bias, adds)
    return out


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return multiply_into(new_tensor((a.shape[0], b.shape[1])), a, b, bias)


def _weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    """xᵀ grad. It has few rows to share among threads, so they take slices of the long sum instead."""
    rows, width = x.shape
    slices = min(rows // max(_LEAST_SLICE, 4 * width), _MOST_SLICES)
    if slices < 2 or not _suits(x.T, grad):
        return _product(x.T, grad)
    tiles, (left, right) = _kernel_for(grad), _arrays(x.T, grad)
    parts = aligned_empty((slices, width, grad.shape[1]), np.float32)

    def multiply_slices(start: int, stop: int) -> None:
        for number in range(start, stop):
            some = slice(rows * number // slices, rows * (number + 1) // slices)
            tiles(0, width, left[:, some], right[some], _NO_BIAS, False, parts[number])

    over_tiles(multiply_slices, slices, 1, width * grad.numel() // LANES // slices)
    return torch.from_numpy(parts.sum(axis=0))


def _plain_sum(terms: Sequence[Term], bias: Tensor | None) -> Tensor:
    for x, weight in terms:
        bias = x @ weight if bias is None else torch.addmm(bias, x, weight)
    assert bias is not None
    return bias


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: Tensor | None, *factors: Tensor) -> Tensor:
        ctx.save_for_backward(*factors)
        out = _product(factors[0], factors[1], bias)
        for x, weight in zip(factors[2::2], factors[3::2], strict=True):
            multiply_into(out, x, weight, adds=True)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        factors, needed = ctx.saved_tensors, iter(ctx.needs_input_grad)
        grads = [grad.sum(0) if next(needed) else None]
        for x, weight in zip(factors[::2], factors[1::2], strict=True):
            grads.append(_product(grad, weight.T) if next(needed) else None)
            grads.append(_weight_gradient(x, grad) if next(needed) else None)
        return tuple(grads)


def affine_sum(terms: Sequence[Term], bias: Tensor | None = None) -> Tensor:
    """x₁ W₁ + x₂ W₂ + ... + b."""
    if _suits(*terms[0]) and not torch.is_autocast_enabled("cpu"):
        return _Affine.apply(bias, *itertools.chain(*terms))
    return _plain_sum(terms, bias)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x W + b."""
    return affine_sum([(x, weight)], bias)
