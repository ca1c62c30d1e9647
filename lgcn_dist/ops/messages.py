"""GINE's sum of messages, ReLU(xⱼ + W eᵢⱼ + b). The kernels store none, and make them again for gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.jit import FloatRows, Int32s, Int64s, Out, helper, kernel
from lgcn_dist.ops.simd import (
    LANES,
    add,
    greater,
    load,
    multiply_add,
    prefetch,
    registers,
    splat,
    store,
    where,
)
from lgcn_dist.ops.threads import over_columns, over_rows

_AHEAD = 8
_VECTORS = 4  # at a time, which hides the adder's latency


@helper
def _message(
    indices: Any, attr: Any, x: Any, weight: Any, entry: int, channel: int, lanes: int, message: Any
) -> None:
    """Before the ReLU. The last row of `weight` is the bias."""
    width, features = x.shape[1], attr.shape[1]
    source, upcoming = indices[entry] * width, indices[min(entry + _AHEAD, len(indices) - 1)] * width
    for vector in range(_VECTORS):
        at, count = channel + vector * LANES, lanes - vector * LANES
        prefetch(x, upcoming + at)
        message[vector] = add(load(x, source + at, count), load(weight, features * width + at, count))
    for feature in range(features):
        factor = splat(attr[np.uint64(entry), feature])
        for vector in range(_VECTORS):
            column = load(weight, feature * width + channel + vector * LANES, lanes - vector * LANES)
            message[vector] = multiply_add(factor, column, message[vector])


@kernel
def _forward(
    start: int,
    stop: int,
    indptr: Int64s,
    indices: Int32s,
    attr: FloatRows,
    x: FloatRows,
    weight: FloatRows,
    out: Out[FloatRows],
) -> None:
    width, zero = x.shape[1], splat(np.float32(0))
    message, sums = registers(np.float32(0), _VECTORS), registers(np.float32(0), _VECTORS)
    for row in range(start, stop):
        for channel in range(0, width, _VECTORS * LANES):
            lanes = width - channel
            for vector in range(_VECTORS):
                sums[vector] = zero
            for entry in range(indptr[row], indptr[row + 1]):
                _message(indices, attr, x, weight, entry, channel, lanes, message)
                for vector in range(_VECTORS):  # a NaN passes, as in torch
                    sums[vector] = add(
                        sums[vector], where(greater(zero, message[vector]), zero, message[vector])
                    )
            for vector in range(_VECTORS):
                store(out, row * width + channel + vector * LANES, lanes - vector * LANES, sums[vector])


@kernel
def _backward(
    start: int,
    stop: int,
    indptr: Int64s,
    indices: Int32s,
    attr: FloatRows,
    x: FloatRows,
    weight: FloatRows,
    grad: FloatRows,
    grad_x: Out[FloatRows],
    grad_weight: Out[FloatRows],
) -> None:
    width, features, zero = x.shape[1], attr.shape[1], splat(np.float32(0))
    passed = registers(np.float32(0), _VECTORS)
    for row in range(len(grad)):
        for entry in range(indptr[row], indptr[row + 1]):
            target, upcoming = indices[entry] * width, indices[min(entry + _AHEAD, len(indices) - 1)] * width
            for channel in range(start, stop, _VECTORS * LANES):
                lanes = stop - channel
                _message(indices, attr, x, weight, entry, channel, lanes, passed)
                for vector in range(_VECTORS):
                    at, count = channel + vector * LANES, lanes - vector * LANES
                    prefetch(grad_x, upcoming + at)
                    passed[vector] = where(
                        greater(passed[vector], zero), load(grad, row * width + at, count), zero
                    )
                    store(grad_x, target + at, count, add(load(grad_x, target + at, count), passed[vector]))
                for feature in range(features + 1):
                    factor = splat(attr[np.uint64(entry), feature] if feature < features else np.float32(1))
                    for vector in range(_VECTORS):
                        at, count = feature * width + channel + vector * LANES, lanes - vector * LANES
                        held = load(grad_weight, at, count)
                        store(grad_weight, at, count, multiply_add(factor, passed[vector], held))


class _SumMessages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: Csr, attr: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(*csr, attr, x, weight)
        inputs = [array_of(tensor) for tensor in (*csr, attr, x, weight)]
        out = new_tensor((csr.num_rows, x.shape[1]))
        over_rows(_forward, inputs[0], weight.numel(), *inputs, out.numpy())
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor, Tensor]:
        *_, attr, x, weight = inputs = ctx.saved_tensors
        grad_x, grad_weight = (new_tensor(like.shape).zero_() for like in (x, weight))
        arrays = map(array_of, (*inputs, grad, grad_x, grad_weight))
        over_columns(_backward, x.shape[1], len(attr) * len(weight), *arrays)
        return None, None, grad_x, grad_weight


def sum_messages_plain(csr: Csr, attr: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The same in plain torch, for any device. It holds a row for each edge."""
    messages = (x.index_select(0, csr.indices) + torch.addmm(bias, attr, weight)).relu_()
    messages = messages.to(torch.promote_types(messages.dtype, torch.float32))
    return messages.new_zeros(csr.num_rows, x.shape[1]).index_add_(0, csr.row_of_entries(), messages)


def sum_messages(csr: Csr, attr: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Row i is the sum of `ReLU(x[indices[e]] + attr[e] @ weight + bias)` over its entries."""
    if attr.requires_grad or not runs_compiled(x):
        return sum_messages_plain(csr, attr, x, weight, bias)
    return _SumMessages.apply(csr, attr, x, torch.cat([weight, bias[None]]))
