"""Adds one entry to each row of a sparse matrix, so that one product covers a node and its neighbours."""

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.jit import Floats, Int32s, Int64s, Out, kernel


@kernel
def _interleave(
    indptr: Int64s,
    indices: Int32s,
    weights: Floats,
    own: Int32s,
    own_weights: Floats,
    new_indices: Out[Int32s],
    new_weights: Out[Floats],
) -> None:
    for row in range(len(own)):
        new_indices[indptr[row] + row], new_weights[indptr[row] + row] = own[row], own_weights[row]
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            place = entry + np.uint64(row + 1)
            new_indices[place], new_weights[place] = indices[entry], weights[entry]


def with_self_loops(csr: Csr, weights: Tensor, own: Tensor, own_weights: Tensor) -> tuple[Csr, Tensor]:
    """Row i then begins with column `own[i]`."""
    size, device = len(weights) + len(own), weights.device
    indptr = csr.indptr + torch.arange(len(own) + 1, device=device)
    if runs_compiled(weights):
        indices, joined = new_tensor((size,), np.int32), new_tensor((size,))
        _interleave(*map(array_of, (*csr, weights, own, own_weights, indices, joined)))
    else:
        indices, joined = own.new_empty(size), weights.new_empty(size)
        places = torch.arange(1, len(weights) + 1, device=device) + csr.row_of_entries()
        indices[places], joined[places] = csr.indices, weights
        indices[indptr[:-1]], joined[indptr[:-1]] = own, own_weights.to(joined.dtype)
    return Csr(indptr, indices), joined
