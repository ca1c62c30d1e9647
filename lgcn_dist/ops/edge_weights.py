"""A weight for each edge that is a product of one number for its row and one for its column."""

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.jit import Floats, Int32s, Int64s, Out, kernel


@kernel
def _products(indptr: Int64s, indices: Int32s, of_rows: Floats, degrees: Floats, out: Out[Floats]) -> None:
    for entry in range(len(out)):
        out[entry] = degrees[np.uint32(indices[entry])] if len(degrees) else np.float32(0)
    for entry in range(len(out)):  # on its own, this loop is vectorised
        out[entry] = np.float32(1) / np.sqrt(out[entry] + np.float32(1))
    for row in range(len(of_rows)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            out[entry] *= of_rows[row]


def edge_weights_plain(csr: Csr, of_rows: Tensor, degrees: Tensor | None) -> Tensor:
    weights = of_rows.repeat_interleave(csr.indptr.diff(), output_size=len(csr.indices))
    return weights if degrees is None else weights / degrees.index_select(0, csr.indices).add_(1).sqrt_()


def edge_weights(csr: Csr, of_rows: Tensor, degrees: Tensor | None = None) -> Tensor:
    """`of_rows[row]` ÷ √(`degrees[column]` + 1). Neither gets a gradient."""
    if not runs_compiled(of_rows):
        return edge_weights_plain(csr, of_rows, degrees)
    out = new_tensor(csr.indices.shape)
    _products(*map(array_of, (*csr, of_rows, torch.empty(0) if degrees is None else degrees, out)))
    return out
