"""Dropout whose mask is a hash of one key and the position, so it is never drawn or stored."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import array_of, new_tensor, runs_compiled
from lgcn_dist.ops.jit import Floats, Out, kernel
from lgcn_dist.ops.threads import over_columns


@kernel
def _mask(start: int, stop: int, x: Floats, rate: float, key: int, out: Out[Floats]) -> None:
    threshold, scale = np.uint32(rate * 2.0**32), np.float32(1 / (1 - rate))
    low, high = np.uint32(key), np.uint32(key >> 32)
    for index in range(np.uint64(start), np.uint64(stop)):
        # 32-bit arithmetic throughout, which every vector unit has.
        bits = np.uint32(np.uint32(index) * np.uint32(0x9E3779B1) + low)
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16)) ^ high) * np.uint32(0x85EBCA6B))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        out[index] = x[index] * (scale if bits >= threshold else np.float32(0))


def _masked(x: Tensor, rate: float, key: int) -> Tensor:
    out = new_tensor(x.shape)
    over_columns(_mask, x.numel(), 1, array_of(x).reshape(-1), rate, key, out.view(-1).numpy())
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        ctx.rate, ctx.key = rate, int(torch.randint(2**62, ()))
        return _masked(x, rate, ctx.key)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _masked(grad, ctx.rate, ctx.key), None


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """As torch's, and like it governed by `torch.manual_seed`."""
    if not training or rate == 0:
        return x
    return _Dropout.apply(x, rate) if runs_compiled(x) else torch.nn.functional.dropout(x, rate)
