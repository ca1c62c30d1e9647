"""What CUDA tensors need. Only `programs` and the kernels, `select` and `spmm`, import Triton.

No kernel waits for the host or is compiled for a number of rows or entries. Forward passes are
reproducible. Backward passes add with float32 atomics, in an order that varies from run to run.
"""

import functools
import warnings

import torch
from torch import Tensor

_MIN_CAPABILITY = (8, 0)  # the oldest that Triton supports


@functools.cache
def _has_triton(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    try:
        if torch.version.hip or torch.cuda.get_device_capability(device) < _MIN_CAPABILITY:
            raise RuntimeError("the kernels need an NVIDIA GPU of compute capability 8.0 or later")
        from triton.runtime import driver

        driver.active.get_current_target()  # builds Triton's C extension, so it fails without a compiler
    except Exception as error:
        warnings.warn(f"Using slower plain torch on {device}, since Triton cannot run: {error}", stacklevel=1)
        return False
    return True


def runs_triton(x: Tensor) -> bool:
    """Whether the Triton kernels take `x`. They compute in float32."""
    return x.dtype != torch.float64 and _has_triton(x.device)
