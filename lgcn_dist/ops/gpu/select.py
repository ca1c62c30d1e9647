"""k-largest selection in Triton.

A thread owns one channel and keeps its k largest values, and the nodes they came from, in registers: two
tuples of k vectors. Threads never talk to each other. Candidates arrive in the order of the row and only
a greater one displaces another, so ties fall as they do on the CPU, also across a hub's pieces.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.gpu.programs import (
    cut,
    kernel,
    launch,
    piece_bounds,
    pieces_between,
    row_bounds,
    task_and_channels,
)

_BLOCK = 32  # a channel for each thread of a warp
_LOADS = tl.constexpr(4)  # issued together, so that their latencies overlap
_PADDING = tl.constexpr(-1)  # in place of a node


@triton.jit
def _new_lists(zeros: tl.tensor, k: tl.constexpr, block: tl.constexpr) -> tl.tuple:
    """The zeros that fill up a short row are there from the start."""
    top: tl.tuple = ()
    top_nodes: tl.tuple = ()
    for rank in tl.static_range(k):
        top += (tl.where(rank < zeros, tl.full((block,), 0, tl.float32), float("-inf")),)
        top_nodes += (tl.full((block,), _PADDING, tl.int32),)
    return top, top_nodes


@triton.jit
def _insert(
    top: tl.tuple, top_nodes: tl.tuple, value: tl.tensor, node: tl.tensor, k: tl.constexpr
) -> tl.tuple:
    new: tl.tuple = ()
    new_nodes: tl.tuple = ()
    carried = value
    for rank in tl.static_range(k):
        displaced = value > top[rank]
        new += (tl.where(displaced, carried, top[rank]),)
        new_nodes += (tl.where(displaced, node, top_nodes[rank]),)
        carried, node = tl.where(displaced, top[rank], carried), tl.where(displaced, top_nodes[rank], node)
    return new, new_nodes


@triton.jit
def _scan(
    top: tl.tuple,
    top_nodes: tl.tuple,
    values: tl.tensor,
    nodes: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    channels: tl.tensor,
    width: tl.constexpr,
    k: tl.constexpr,
    from_pieces: tl.constexpr,
) -> tl.tuple:
    """Inserts a range of neighbours or, from pieces, of finalists, which have a node for each channel."""
    while start < stop:
        loaded: tl.tuple = ()
        loaded_nodes: tl.tuple = ()
        for step in tl.static_range(_LOADS):
            at = start + step
            present = channels < tl.where(at < stop, width, 0)  # the interpreter mistypes scalar & vector
            if from_pieces:
                node = tl.load(nodes + at * width + channels, present)
            else:
                node = tl.load(nodes + at, at < stop)
                at = node.to(tl.int64)
            value = tl.load(values + at * width + channels, present).to(tl.float32)
            loaded += (tl.where(present, value, float("-inf")),)
            loaded_nodes += (node,)
        for step in tl.static_range(_LOADS):
            top, top_nodes = _insert(top, top_nodes, loaded[step], loaded_nodes[step], k)
        start += _LOADS
    return top, top_nodes


@triton.jit
def _store(
    target: tl.tensor, rows: tl.tuple, channels: tl.tensor, width: tl.constexpr, k: tl.constexpr
) -> None:
    for rank in tl.static_range(k):
        tl.store(target + rank * width + channels, rows[rank], channels < width)


@kernel("x_src")
def _select_in_pieces(
    indptr: tl.tensor,
    indices: tl.tensor,
    num_rows: tl.tensor,
    span_bits: tl.tensor,
    x_src: tl.tensor,
    finalists: tl.tensor,
    finalist_nodes: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
    k: tl.constexpr,
) -> None:
    piece, channels = task_and_channels(width, block)
    _, start, stop = piece_bounds(indptr, num_rows, piece, span_bits)
    if start < stop:
        top, top_nodes = _new_lists(0, k, block)
        top, top_nodes = _scan(top, top_nodes, x_src, indices, start, stop, channels, width, k, False)
        _store(finalists + piece * k * width, top, channels, width, k)
        _store(finalist_nodes + piece * k * width, top_nodes, channels, width, k)


@kernel("x_src", "x_dst")
def _select_in_rows(
    indptr: tl.tensor,
    indices: tl.tensor,
    span_bits: tl.tensor,
    x_src: tl.tensor,
    x_dst: tl.tensor,
    finalists: tl.tensor,
    finalist_nodes: tl.tensor,
    grid: tl.tensor,
    nodes: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
    k: tl.constexpr,
    needs_grad: tl.constexpr,
) -> None:
    row, channels = task_and_channels(width, block)
    first, split, end = row_bounds(indptr, row, span_bits)
    top, top_nodes = _new_lists(k - (end - first), k, block)
    top, top_nodes = _scan(top, top_nodes, x_src, indices, first, split, channels, width, k, False)
    start, stop = pieces_between(split, end, span_bits)
    top, top_nodes = _scan(
        top, top_nodes, finalists, finalist_nodes, start * k, stop * k, channels, width, k, True
    )

    own = grid + row * (k + 1) * width
    tl.store(own + channels, tl.load(x_dst + row * width + channels, channels < width), channels < width)
    _store(own + width, top, channels, width, k)
    if needs_grad:
        _store(nodes + row * k * width, top_nodes, channels, width, k)


@kernel("grad")
def _scatter(
    nodes: tl.tensor,
    grad: tl.tensor,
    grad_src: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
    k: tl.constexpr,
) -> None:
    """Every row has k values to send back, so hubs need no care."""
    row, channels = task_and_channels(width, block)
    chosen: tl.tuple = ()
    shares: tl.tuple = ()
    for rank in tl.static_range(k):  # all loads first, since none could move past an atomic
        chosen += (tl.load(nodes + (row * k + rank) * width + channels, channels < width, _PADDING),)
        shares += (tl.load(grad + (row * (k + 1) + rank + 1) * width + channels, channels < width),)
    for rank in tl.static_range(k):
        target = grad_src + chosen[rank].to(tl.int64) * width + channels
        tl.atomic_add(target, shares[rank].to(tl.float32), chosen[rank] != _PADDING, sem="relaxed")


def forward(x_src: Tensor, x_dst: Tensor, csr: Csr, k: int, needs_grad: bool) -> tuple[Tensor, Tensor]:
    """The grids, in the type of the inputs, and the node that each selected value came from."""
    rows, width = x_dst.shape
    pieces, span_bits = cut(csr)
    matrix, x_src = [part.contiguous() for part in csr], x_src.contiguous()
    sizes = {"width": width, "block": _BLOCK, "k": k}

    finalists = [x_src.new_empty(pieces, k, width, dtype=dtype) for dtype in (torch.float32, torch.int32)]
    launch(_select_in_pieces, pieces, *matrix, rows, span_bits, x_src, *finalists, **sizes)

    grid = x_src.new_empty(rows, k + 1, width, dtype=torch.promote_types(x_src.dtype, x_dst.dtype))
    nodes = x_src.new_empty(rows if needs_grad else 0, k, width, dtype=torch.int32)
    args = (*matrix, span_bits, x_src, x_dst.contiguous(), *finalists, grid, nodes)
    launch(_select_in_rows, rows, *args, **sizes, needs_grad=needs_grad)
    return grid, nodes


def backward(csr: Csr, nodes: Tensor, grad: Tensor, num_src: int) -> Tensor:
    """Sums in float32: bfloat16 would lose small shares, and sm_80 has no atomic addition for it."""
    rows, k, width = nodes.shape
    grad_src = grad.new_zeros(num_src, width, dtype=torch.float32)
    launch(_scatter, rows, nodes, grad.contiguous(), grad_src, width=width, block=_BLOCK, k=k)
    return grad_src
