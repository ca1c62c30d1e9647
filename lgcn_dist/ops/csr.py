"""Sparse matrices in compressed rows, as the kernels take them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from lgcn_dist.ops.memory import aligned_empty


class Csr(NamedTuple):
    indptr: Tensor  # int64, rows + 1
    indices: Tensor  # int32, a column for each entry

    @property
    def num_rows(self) -> int:
        return len(self.indptr) - 1

    def row_of_entries(self) -> Tensor:
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.indices))


def runs_compiled(x: Tensor) -> bool:
    """Whether the numba kernels take `x`. What neither they nor Triton's take goes to plain torch."""
    return x.device.type == "cpu" and x.dtype != torch.float64


def array_of(x: Tensor) -> np.ndarray:
    """The memory of `x` for a kernel; floats of any width are read as float32."""
    x = x.detach()
    return (x.float() if x.is_floating_point() else x).contiguous().numpy()


def new_tensor(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Tensor:
    return torch.from_numpy(aligned_empty(shape, dtype))
