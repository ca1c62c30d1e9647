"""log(1 + eˣ) for large matrices. torch's spends nine tenths of its time on a CPU in `log1p`."""

from typing import Any

import torch
from torch import Tensor


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.relu().sub_(x.abs().sigmoid_().log_())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * ctx.saved_tensors[0].sigmoid()


def softplus(x: Tensor) -> Tensor:
    """As torch's, but values under about 1e-7 may be 0. The gradient is exact."""
    return _Softplus.apply(x) if x.is_cpu else torch.nn.functional.softplus(x)
