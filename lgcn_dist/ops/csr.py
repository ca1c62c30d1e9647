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
        return self.indptr.shape[0] - 1

    def row_of_entries(self) -> Tensor:
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.indices))


def runs_compiled(x: Tensor) -> bool:
    """Whether the numba kernels take `x`. What neither they nor Triton's take goes to plain torch."""
    return x.is_cpu and x.dtype != torch.float64


def array_of(x: Tensor) -> np.ndarray:
    """The memory of `x` for a kernel; floats of any width are read as float32."""
    if x.dtype.is_floating_point and x.dtype != torch.float32:
        x = x.float()
    return x.contiguous().numpy(force=True)


def new_tensor(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Tensor:
    return torch.from_numpy(aligned_empty(shape, dtype))
