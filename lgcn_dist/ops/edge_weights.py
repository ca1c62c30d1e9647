"""A weight for each edge that is a product of one number for its row and one for its column."""

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.jit import Floats, Int32s, Int64s, Out, kernel


@kernel
def _products(indptr: Int64s, indices: Int32s, of_rows: Floats, of_columns: Floats, out: Out[Floats]) -> None:
    for row in range(len(of_rows)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            out[entry] = of_rows[row] * (
                of_columns[np.uint32(indices[entry])] if len(of_columns) else np.float32(1)
            )


def edge_weights_plain(csr: Csr, of_rows: Tensor, of_columns: Tensor | None) -> Tensor:
    weights = of_rows.repeat_interleave(csr.indptr.diff(), output_size=len(csr.indices))
    return weights if of_columns is None else weights * of_columns.index_select(0, csr.indices)


def edge_weights(csr: Csr, of_rows: Tensor, of_columns: Tensor | None = None) -> Tensor:
    """Neither factor gets a gradient."""
    if not runs_compiled(of_rows):
        return edge_weights_plain(csr, of_rows, of_columns)
    out = new_tensor(csr.indices.shape)
    _products(*map(array_of, (*csr, of_rows, torch.empty(0) if of_columns is None else of_columns, out)))
    return out
