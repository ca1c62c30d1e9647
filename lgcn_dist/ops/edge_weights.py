"""A weight for each edge that is a product of one number for its row and one for its column."""

import numpy as np
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.jit import Floats, Int32s, Int64s, Out, kernel


@kernel
def _products(indptr: Int64s, indices: Int32s, of_rows: Floats, degrees: Floats, out: Out[Floats]) -> None:
    for row in range(len(of_rows)):
        out[indptr[row] : indptr[row + 1]] = of_rows[row]
    for entry in range(len(out) if len(degrees) else 0):
        out[entry] /= np.sqrt(degrees[np.uint32(indices[entry])] + np.float32(1))


def edge_weights_plain(csr: Csr, of_rows: Tensor, degrees: Tensor | None) -> Tensor:
    weights = of_rows.repeat_interleave(csr.indptr.diff(), output_size=len(csr.indices))
    return weights if degrees is None else weights / degrees.index_select(0, csr.indices).add_(1).sqrt_()


def edge_weights(csr: Csr, of_rows: Tensor, degrees: Tensor | None = None) -> Tensor:
    """`of_rows[row]` ÷ √(`degrees[column]` + 1). Neither gets a gradient."""
    if not runs_compiled(of_rows):
        return edge_weights_plain(csr, of_rows, degrees)
    out, of_columns = (
        new_tensor(csr.indices.shape),
        np.empty(0, np.float32) if degrees is None else array_of(degrees),
    )
    _products(array_of(csr.indptr), array_of(csr.indices), array_of(of_rows), of_columns, out.numpy())
    return out
