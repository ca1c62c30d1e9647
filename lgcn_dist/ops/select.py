"""k-largest selection: the k largest values of each channel among each node's neighbours."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, runs_compiled
from lgcn_dist.ops.jit import FloatRows, Floats, Int32s, Int64s, Out, helper, kernel
from lgcn_dist.ops.simd import LANES, any_lane, greater, load, prefetch, splat, store, where
from lgcn_dist.ops.threads import over_columns, over_rows

_PADDING = -1
_AHEAD = 12
_CHUNK_ELEMENTS = 1 << 24


@helper
def _insert(top: np.ndarray, top_sources: np.ndarray, filled: int, k: int, values: Any, source: int) -> None:
    """Inserts `values` into 16 descending lists at once. Among equals the earlier one stays ahead."""
    carried, carried_source = values, splat(np.int32(source))
    for offset in range(0, filled * LANES, LANES):
        held, held_source = load(top, offset, LANES), load(top_sources, offset, LANES)
        displaced = greater(values, held)
        store(top, offset, LANES, where(displaced, carried, held))
        store(top_sources, offset, LANES, where(displaced, carried_source, held_source))
        carried = where(displaced, held, carried)
        carried_source = where(displaced, held_source, carried_source)
    if filled < k:
        store(top, filled * LANES, LANES, carried)
        store(top_sources, filled * LANES, LANES, carried_source)


@kernel
def _forward(
    start: int,
    stop: int,
    indptr: Int64s,
    indices: Int32s,
    x_src: FloatRows,
    x_dst: FloatRows,
    k: int,
    grid: Out[Floats],
    sources: Out[Int32s],
) -> None:
    width = x_src.shape[1]
    top, top_sources = np.empty(k * LANES, np.float32), np.empty(k * LANES, np.int32)
    for row in range(start, stop):
        first, degree = indptr[row], indptr[row + 1] - indptr[row]
        for channel in range(0, width, LANES):
            lanes = width - channel
            for seen in range(degree):
                prefetch(x_src, indices[min(first + seen + _AHEAD, len(indices) - 1)] * width + channel)
                source = indices[first + seen]
                values = load(x_src, source * width + channel, lanes)
                # Deep into a long row, few neighbours beat the k-th value in any lane.
                if seen < 16 * k or any_lane(greater(values, load(top, (k - 1) * LANES, LANES))):
                    _insert(top, top_sources, min(seen, k), k, values, source)
            for seen in range(degree, k):
                _insert(top, top_sources, seen, k, splat(np.float32(0)), _PADDING)

            own = row * (k + 1) * width + channel
            store(grid, own, lanes, load(x_dst, row * width + channel, lanes))
            for rank in range(k):
                store(grid, own + (rank + 1) * width, lanes, load(top, rank * LANES, LANES))
                if len(sources):
                    place = (row * k + rank) * width + channel
                    store(sources, place, lanes, load(top_sources, rank * LANES, LANES))


@kernel
def _backward(start: int, stop: int, sources: Int32s, grad: Floats, k: int, grad_src: Out[FloatRows]) -> None:
    width = grad_src.shape[1]
    for row in range(len(sources) // (k * width)):
        for rank in range(k):
            # Unsigned indices spare numba's test for negative ones.
            place = np.uint64((row * k + rank) * width)
            grad_place = np.uint64((row * (k + 1) + rank + 1) * width)
            for channel in range(np.uint64(start), np.uint64(stop)):
                source = sources[place + channel]
                if source != _PADDING:
                    grad_src[np.uint32(source), channel] += grad[grad_place + channel]


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_src: Tensor, x_dst: Tensor, csr: Csr, k: int, needs_grad: bool) -> Tensor:
        rows, width = x_dst.shape
        grid = torch.empty(rows, k + 1, width, dtype=torch.float32)
        sources = torch.empty(rows * k * width if needs_grad else 0, dtype=torch.int32)
        indptr = array_of(csr.indptr)
        inputs = (indptr, array_of(csr.indices), array_of(x_src), array_of(x_dst))
        over_rows(_forward, indptr, width * 4, *inputs, k, grid.view(-1).numpy(), sources.numpy())
        ctx.save_for_backward(sources)
        ctx.src_shape, ctx.k = x_src.shape, k
        return grid

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        grad_src = torch.zeros(ctx.src_shape, dtype=torch.float32)
        args = (ctx.saved_tensors[0].numpy(), array_of(grad).reshape(-1), ctx.k, grad_src.numpy())
        over_columns(_backward, grad.shape[2], len(grad) * ctx.k * 4, *args)
        return grad_src, grad[:, 0], None, None, None


def select_plain(x_src: Tensor, x_dst: Tensor, csr: Csr, k: int) -> Tensor:
    """The same in plain torch, for any device. Rows of like degree are sorted together, in chunks."""
    width, padding = x_src.shape[1], len(x_src)
    padded = torch.cat([x_src, x_src.new_zeros(1, width)])
    indices = torch.cat([csr.indices.long(), csr.indptr.new_tensor([padding])])
    sources = csr.indptr.new_empty(csr.num_rows, k, width)
    degrees = csr.indptr.diff()
    lengths = (2 ** degrees.clamp(min=k).double().log2().ceil()).long()
    for length in lengths.unique().tolist():
        slots = torch.arange(length, device=x_src.device)
        for rows in (lengths == length).nonzero()[:, 0].split(max(1, _CHUNK_ELEMENTS // (length * width))):
            degree = degrees[rows, None]
            neighbors = indices[torch.where(slots < degree, csr.indptr[rows, None] + slots, -1)]
            values = padded.detach()[neighbors]
            values.masked_fill_((slots >= degree.clamp(min=k))[..., None], -torch.inf)
            order = values.argsort(dim=1, descending=True, stable=True)[:, :k]
            sources[rows] = neighbors[..., None].expand_as(values).gather(1, order)
    selected = padded.gather(0, sources.view(-1, width)).view(-1, k, width)
    return torch.cat([x_dst[:, None], selected], dim=1)


def select_k_largest(x_src: Tensor, x_dst: Tensor, csr: Csr, k: int) -> Tensor:
    """Grids of shape (rows, k + 1, channels): a row's own values, then its neighbours' k largest.

    Fewer than k neighbours are filled up with zeros before sorting. A value's gradient goes to the
    neighbour it came from; among equals, to the first in the row.
    """
    if not runs_compiled(x_src):
        return select_plain(x_src, x_dst, csr, k)
    needs_grad = torch.is_grad_enabled() and x_src.requires_grad
    return _Select.apply(x_src, x_dst, csr, k, needs_grad)
