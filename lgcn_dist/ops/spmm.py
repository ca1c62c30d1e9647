"""A sparse matrix times a dense one: GCN's aggregation, and the first layer on sparse features."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.gpu import runs_triton
from lgcn_dist.ops.jit import FloatRows, Floats, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.simd import LANES, load, multiply_add, prefetch, splat, store
from lgcn_dist.ops.threads import over_columns, over_rows

_AHEAD = 12


@kernel
def _forward(
    start: int, stop: int, indptr: Int64s, indices: Int32s, weights: Floats, x: FloatRows, out: Out[FloatRows]
) -> None:
    width = x.shape[1]
    for row in range(start, stop):
        for channel in range(0, width, 4 * LANES):
            lanes = width - channel
            first = second = third = fourth = splat(np.float32(0))  # four sums hide the adder's latency
            for entry in range(indptr[row], indptr[row + 1]):
                upcoming = indices[min(entry + _AHEAD, len(indices) - 1)] * width + channel
                for line in range(0, min(lanes, 4 * LANES), LANES):
                    prefetch(x, upcoming + line)
                weight, source = splat(weights[entry]), indices[entry] * width + channel
                first = multiply_add(weight, load(x, source, lanes), first)
                second = multiply_add(weight, load(x, source + LANES, lanes - LANES), second)
                if lanes > 2 * LANES:
                    third = multiply_add(weight, load(x, source + 2 * LANES, lanes - 2 * LANES), third)
                    fourth = multiply_add(weight, load(x, source + 3 * LANES, lanes - 3 * LANES), fourth)
            target = row * width + channel
            store(out, target, lanes, first)
            store(out, target + LANES, lanes - LANES, second)
            store(out, target + 2 * LANES, lanes - 2 * LANES, third)
            store(out, target + 3 * LANES, lanes - 3 * LANES, fourth)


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
            upcoming = indices[min(entry + _AHEAD, len(indices) - 1)] * width
            for channel in range(start, stop, LANES):
                prefetch(out, upcoming + channel)
                lanes = stop - channel
                held = load(out, target + channel, lanes)
                total = multiply_add(weight, load(grad, row * width + channel, lanes), held)
                store(out, target + channel, lanes, total)


def _cpu_forward(csr: Csr, weights: Tensor, x: Tensor) -> Tensor:
    inputs = [array_of(tensor) for tensor in (*csr, weights, x)]
    out = new_tensor((csr.num_rows, x.shape[1]))
    over_rows(_forward, inputs[0], x.shape[1], *inputs, out.numpy())
    return out


def _cpu_backward(csr: Csr, weights: Tensor, grad: Tensor, num_columns: int) -> Tensor:
    inputs = [array_of(tensor) for tensor in (*csr, weights, grad)]
    grad_x = new_tensor((num_columns, grad.shape[1])).zero_()
    over_columns(_backward, grad.shape[1], len(csr.indices), *inputs, grad_x.numpy())
    return grad_x


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: Csr, weights: Tensor, x: Tensor) -> Tensor:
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


def spmm(csr: Csr, weights: Tensor, x: Tensor) -> Tensor:
    """Row i is the sum of `weights[e] * x[indices[e]]` over its entries. Only `x` gets a gradient."""
    return _Spmm.apply(csr, weights, x) if runs_compiled(x) or runs_triton(x) else spmm_plain(csr, weights, x)
