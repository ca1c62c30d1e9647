"""A sparse matrix times a dense one: GCN's aggregation, and the first layer on sparse features."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.gpu import runs_triton
from lgcn_dist.ops.jit import FloatRows, Floats, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.simd import LANES, load, multiply_add, prefetch, registers, rescale, splat, store
from lgcn_dist.ops.stored_rows import StoredRows
from lgcn_dist.ops.threads import over_columns, over_rows

_AHEAD = np.uint64(24)  # entries
_VECTORS = (2, 4, 8)  # of a row's sums, that a kernel keeps in registers
_UNSTORED = np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32)


@functools.cache
def _forward_kernel(vectors: int, is_stored: bool) -> Callable[..., None]:
    @kernel
    def forward(
        start: int,
        stop: int,
        indptr: Int64s,
        indices: Int32s,
        weights: Floats,
        x: FloatRows,
        starts: Int64s,
        shift: Floats,
        scale: Floats,
        out: Out[FloatRows],
    ) -> None:
        width, sums, last = out.shape[1], registers(np.float32(0), vectors), np.uint64(len(indices) - 1)
        shifts, scales = registers(np.float32(0), vectors), registers(np.float32(0), vectors)
        for channel in range(0, width, vectors * LANES):
            lanes = min(width - channel, vectors * LANES)
            end = -(-lanes // LANES) * LANES  # a load waits for the cache lines of its unused lanes too
            for vector in range(vectors if is_stored else 0):
                shifts[vector] = load(shift, channel + vector * LANES, lanes - vector * LANES)
                scales[vector] = load(scale, channel + vector * LANES, lanes - vector * LANES)
            for row in range(start, stop):
                for vector in range(vectors):
                    sums[vector] = splat(np.float32(0))
                for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    soon = min(entry + _AHEAD, last)
                    source = channel + (starts[entry] if is_stored else indices[entry] * width)
                    upcoming = channel + (starts[soon] if is_stored else indices[soon] * width)
                    for vector in range(vectors + 1):  # a row need not begin where a cache line does
                        prefetch(x, upcoming + min(vector * LANES, end - 1))
                    for vector in range(vectors):
                        values = load(x, source + min(vector * LANES, end - LANES), lanes - vector * LANES)
                        if is_stored:
                            values = rescale(values, shifts[vector], scales[vector])
                        sums[vector] = multiply_add(splat(weights[entry]), values, sums[vector])
                for vector in range(vectors):
                    store(out, row * width + channel + vector * LANES, lanes - vector * LANES, sums[vector])

    return forward


@kernel
def _backward(
    start: int,
    stop: int,
    indptr: Int64s,
    indices: Int32s,
    weights: Floats,
    grad: FloatRows,
    out: Out[FloatRows],
) -> None:
    width = grad.shape[1]
    for row in range(len(grad)):
        for entry in range(indptr[row], indptr[row + 1]):
            weight, target = splat(weights[entry]), indices[entry] * width
            upcoming = indices[min(entry + int(_AHEAD), len(indices) - 1)] * width
            for channel in range(start, stop, LANES):
                prefetch(out, upcoming + channel)
                lanes = stop - channel
                held = load(out, target + channel, lanes)
                total = multiply_add(weight, load(grad, row * width + channel, lanes), held)
                store(out, target + channel, lanes, total)


def _cpu_forward(csr: Csr, weights: Tensor, x: Tensor | StoredRows) -> Tensor:
    width, inputs = x.shape[1], [array_of(tensor) for tensor in (*csr, weights)]
    if isinstance(x, StoredRows):
        forward, rows = (
            _forward_kernel(_VECTORS[-1], True),
            (x.shards[0], x.starts(inputs[1]), x.shift, x.scale),
        )
    else:
        vectors = next((count for count in _VECTORS if count * LANES >= width), _VECTORS[-1])
        forward, rows = _forward_kernel(vectors, False), (array_of(x), *_UNSTORED)
    out = new_tensor((csr.num_rows, width))
    over_rows(forward, inputs[0], width, *inputs, *rows, out.numpy())
    return out


def _cpu_backward(csr: Csr, weights: Tensor, grad: Tensor, num_columns: int) -> Tensor:
    inputs = [array_of(tensor) for tensor in (*csr, weights, grad)]
    grad_x = new_tensor((num_columns, grad.shape[1])).zero_()
    over_columns(_backward, grad.shape[1], len(csr.indices), *inputs, grad_x.numpy())
    return grad_x


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: Csr, weights: Tensor, x: Tensor) -> Tensor:
        forward: Callable[[Csr, Tensor, Tensor], Tensor]
        forward, ctx.backward_pass = _cpu_forward, _cpu_backward
        if runs_triton(x):
            from lgcn_dist.ops.gpu import spmm

            forward, ctx.backward_pass = spmm.forward, spmm.backward
        ctx.csr, ctx.weights, ctx.num_columns = csr, weights, len(x)
        return forward(csr, weights, x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.backward_pass(ctx.csr, ctx.weights, grad, ctx.num_columns)


def spmm_plain(csr: Csr, weights: Tensor, x: Tensor) -> Tensor:
    """The same in plain torch, for any device. COO, since torch's CSR wants sorted, distinct columns."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    entries = torch.stack([csr.row_of_entries(), csr.indices.long()])
    with torch.autocast(x.device.type, enabled=False), warnings.catch_warnings(action="ignore"):
        matrix = torch.sparse_coo_tensor(entries, weights.to(x.dtype), (csr.num_rows, len(x)))
        return torch.sparse.mm(matrix, x)


def spmm(csr: Csr, weights: Tensor, x: Tensor | StoredRows) -> Tensor:
    """Row i is the sum of `weights[e] * x[indices[e]]` over its entries. Only `x` gets a gradient."""
    if isinstance(x, StoredRows):
        return _cpu_forward(csr, weights, x)
    return _Spmm.apply(csr, weights, x) if runs_compiled(x) or runs_triton(x) else spmm_plain(csr, weights, x)


def take_rows(x: Tensor | StoredRows, rows: int | Tensor) -> Tensor:
    """The first so many rows, or those with these numbers."""
    if isinstance(x, Tensor):
        return x[:rows] if isinstance(rows, int) else x.index_select(0, rows)
    rows = torch.arange(rows, dtype=torch.int32) if isinstance(rows, int) else rows
    return spmm(Csr(torch.arange(len(rows) + 1), rows), torch.ones(len(rows)), x)
