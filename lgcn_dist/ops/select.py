"""k-largest selection: the k largest values of each channel among each node's neighbours."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.gpu import runs_triton
from lgcn_dist.ops.jit import FloatRows, Floats, Int32s, Int64s, Out, helper, kernel
from lgcn_dist.ops.simd import (
    LANES,
    add,
    equal,
    greater,
    load,
    prefetch,
    registers,
    splat,
    store,
    unless,
    where,
)
from lgcn_dist.ops.threads import over_columns, over_rows

_AHEAD = 12
_CHUNK_ELEMENTS = 1 << 24
_MAX_TRITON_K = 32  # a GPU thread holds 2k values in its registers


@helper
def _upcoming(indices: np.ndarray, entry: int) -> int:
    return int(indices[np.uint64(min(entry + _AHEAD, len(indices) - 1))])


@functools.cache
def _forward_kernel(k: int) -> Callable[..., None]:
    """With k a constant, the k largest values of 16 channels stay in registers."""

    @kernel
    def forward(
        start: int,
        stop: int,
        indptr: Int64s,
        indices: Int32s,
        x_src: FloatRows,
        x_dst: FloatRows,
        grid: Out[Floats],
    ) -> None:
        width, top = x_src.shape[1], registers(np.float32(0), k)
        for row in range(start, stop):
            first, degree = indptr[row], indptr[row + 1] - indptr[row]
            for channel in range(0, width, LANES):
                lanes = width - channel
                for rank in range(k):  # the zeros that fill up a short row are there from the start
                    top[rank] = splat(np.float32(0 if rank < k - degree else -np.inf))

                for entry in range(first, first + degree):
                    prefetch(x_src, _upcoming(indices, entry) * width + channel)
                    entering = values = load(x_src, indices[np.uint64(entry)] * width + channel, lanes)
                    for rank in range(k):  # an insertion into 16 descending lists at once
                        held = top[rank]
                        top[rank] = where(greater(entering, held), entering, held)
                        entering = where(greater(values, held), held, values)

                own = row * (k + 1) * width + channel
                store(grid, own, lanes, load(x_dst, row * width + channel, lanes))
                for rank in range(k):
                    store(grid, own + (rank + 1) * width, lanes, top[rank])

    return forward


@functools.cache
def _backward_kernel(k: int) -> Callable[..., None]:
    """Each neighbour looks its value up in the grid, which is cheaper than recording each value's source."""

    @kernel
    def backward(
        start: int,
        stop: int,
        indptr: Int64s,
        indices: Int32s,
        x_src: FloatRows,
        grid: Floats,
        grad: Floats,
        out: Out[FloatRows],
    ) -> None:
        width, zero, claimed = out.shape[1], splat(np.float32(0)), splat(np.float32(np.nan))
        top, grads = registers(np.float32(0), k), registers(np.float32(0), k)
        for row in range(len(indptr) - 1):
            first, degree = indptr[row], indptr[row + 1] - indptr[row]
            for channel in range(start, stop, LANES):
                lanes, place = stop - channel, (row * (k + 1) + 1) * width + channel
                for rank in range(k):
                    prefetch(grid, place + (rank + k + 1) * width)
                    prefetch(grad, place + (rank + k + 1) * width)
                    top[rank] = load(grid, place + rank * width, lanes)
                    grads[rank] = load(grad, place + rank * width, lanes)
                for rank in range(k if degree < k else 0):  # the first k - degree zeros are no neighbour's
                    earlier = rank - (k - degree)
                    before = load(grid, place + earlier * width, lanes) if earlier >= 0 else claimed
                    top[rank] = where(unless(equal(top[rank], zero), equal(before, zero)), claimed, top[rank])

                for entry in range(first, first + degree):
                    upcoming, source = _upcoming(indices, entry), indices[np.uint64(entry)] * width + channel
                    prefetch(x_src, upcoming * width + channel)
                    prefetch(out, upcoming * width + channel)
                    values, share, matched = load(x_src, source, lanes), zero, greater(zero, zero)
                    for rank in range(k):  # equal values lie together, and a neighbour claims the first left
                        matches = equal(values, top[rank])
                        is_own, matched = unless(matches, matched), matches
                        share = where(is_own, grads[rank], share)
                        top[rank] = where(is_own, claimed, top[rank])
                    store(out, source, lanes, add(load(out, source, lanes), share))

    return backward


def _cpu_forward(x_src: Tensor, x_dst: Tensor, csr: Csr, k: int, _needs_grad: bool) -> tuple[Tensor, ...]:
    rows, width = x_dst.shape
    grid = new_tensor((rows, k + 1, width))
    inputs = [array_of(tensor) for tensor in (*csr, x_src, x_dst)]
    over_rows(_forward_kernel(k), inputs[0], width * k // 4, *inputs, grid.view(-1).numpy())
    return grid, x_src, grid


def _cpu_backward(csr: Csr, x_src: Tensor, grid: Tensor, grad: Tensor, num_src: int) -> Tensor:
    k, width = grad.shape[1] - 1, grad.shape[2]
    grad_src = new_tensor((num_src, width)).zero_()
    args = (*map(array_of, (*csr, x_src, grid.flatten(), grad.flatten())), grad_src.numpy())
    over_columns(_backward_kernel(k), width, (len(csr.indices) + len(grad)) * k // 2, *args)
    return grad_src


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x_src: Tensor, x_dst: Tensor, csr: Csr, k: int, needs_grad: bool, in_triton: bool
    ) -> Tensor:
        forward: Callable[..., tuple[Tensor, ...]]
        forward, ctx.backward_pass = _cpu_forward, _cpu_backward
        if in_triton:
            from lgcn_dist.ops.gpu import select

            forward, ctx.backward_pass = select.forward, select.backward
        grid, *saved = forward(x_src, x_dst, csr, k, needs_grad)
        ctx.save_for_backward(*saved)
        ctx.csr, ctx.num_src = csr, len(x_src)
        return grid

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None, None]:
        grad_src = ctx.backward_pass(ctx.csr, *ctx.saved_tensors, grad, ctx.num_src)
        return grad_src, grad[:, 0], None, None, None, None


def select_plain(x_src: Tensor, x_dst: Tensor, csr: Csr, k: int) -> Tensor:
    """The same in plain torch, for any device. Rows of like degree are sorted together, in chunks."""
    width, padding = x_src.shape[1], len(x_src)
    padded = torch.cat([x_src, x_src.new_zeros(1, width)])
    indices = torch.cat([csr.indices.long(), csr.indptr.new_tensor([padding])])
    sources = csr.indptr.new_empty(csr.num_rows, k, width)
    degrees = csr.indptr.diff()
    lengths = (2 ** degrees.clamp(min=k).double().log2().ceil()).long()
    for length in lengths.unique().tolist():
        slots = torch.arange(length, device=x_src.device)
        for rows in (lengths == length).nonzero()[:, 0].split(max(1, _CHUNK_ELEMENTS // (length * width))):
            degree = degrees[rows, None]
            nth = slots - (k - degree).clamp(min=0)  # the zeros come first
            neighbors = indices[torch.where((nth >= 0) & (nth < degree), csr.indptr[rows, None] + nth, -1)]
            values = padded.detach()[neighbors].masked_fill_((nth >= degree)[..., None], -torch.inf)
            order = values.argsort(dim=1, descending=True, stable=True)[:, :k]
            sources[rows] = neighbors[..., None].expand_as(values).gather(1, order)
    selected = padded.gather(0, sources.view(-1, width)).view(-1, k, width)
    return torch.cat([x_dst[:, None], selected], dim=1)


def select_k_largest(x_src: Tensor, x_dst: Tensor, csr: Csr, k: int) -> Tensor:
    """Grids of shape (rows, k + 1, channels): a row's own values, then its neighbours' k largest.

    Fewer than k neighbours are filled up with zeros before sorting. A value's gradient goes to the
    neighbour it came from. Equal values keep the order of the row, behind any such zeros.
    """
    in_triton = k <= _MAX_TRITON_K and runs_triton(x_src)
    if not (in_triton or runs_compiled(x_src)):
        return select_plain(x_src, x_dst, csr, k)
    needs_grad = torch.is_grad_enabled() and x_src.requires_grad
    return _Select.apply(x_src, x_dst, csr, k, needs_grad, in_triton)
