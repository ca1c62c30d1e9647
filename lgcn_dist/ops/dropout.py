"""Dropout whose mask is a hash of one key and the position, so it is never drawn or stored."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import array_of, new_tensor, runs_compiled
from lgcn_dist.ops.jit import Floats, Out, kernel
from lgcn_dist.ops.threads import over_tiles

_TILE = 1024


@kernel
def _mask(start: int, stop: int, out: Out[Floats], x: Floats, rate: float, key: int, rectifies: bool) -> None:
    threshold, scale = np.uint32(rate * 2.0**32), np.float32(1 / (1 - rate))
    low, high, floor = np.uint32(key), np.uint32(key >> 32), np.float32(0 if rectifies else -np.inf)
    for index in range(np.uint64(start), np.uint64(stop)):
        # 32-bit arithmetic throughout, which every vector unit has.
        bits = np.uint32(np.uint32(index) * np.uint32(0x9E3779B1) + low)
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16)) ^ high) * np.uint32(0x85EBCA6B))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        out[index] = (floor if x[index] < floor else x[index]) * (
            scale if bits >= threshold else np.float32(0)
        )


@kernel
def _where_passed(start: int, stop: int, out: Out[Floats], grad: Floats, rate: float, passed: Floats) -> None:
    scale = np.float32(1 / (1 - rate))
    for index in range(np.uint64(start), np.uint64(stop)):
        out[index] = grad[index] * (scale if passed[index] > 0 else np.float32(0))


def _flat(x: Tensor) -> np.ndarray:
    return array_of(x).reshape(-1)


def _mapped(function: Callable[..., None], x: Tensor, *args: Any) -> Tensor:
    out = new_tensor(x.shape)
    over_tiles(function, x.numel(), _TILE, 1, _flat(out), _flat(x), *args)
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, rectifies: bool) -> Tensor:
        ctx.rate, ctx.key = rate, int(torch.randint(2**62, ()))
        out = _mapped(_mask, x, rate, ctx.key, rectifies)
        ctx.save_for_backward(out if rectifies else None)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if (passed := ctx.saved_tensors[0]) is None:
            return _mapped(_mask, grad, ctx.rate, ctx.key, False), None, None
        return _mapped(_where_passed, grad, ctx.rate, _flat(passed)), None, None


def dropout(x: Tensor, rate: float, training: bool, rectifies: bool = False) -> Tensor:
    """As torch's, and like it governed by `torch.manual_seed`. With `rectifies`, a ReLU comes first."""
    if training and rate and runs_compiled(x):
        return _Dropout.apply(x, rate, rectifies)
    x = x.relu() if rectifies else x
    return torch.nn.functional.dropout(x, rate) if training and rate else x
