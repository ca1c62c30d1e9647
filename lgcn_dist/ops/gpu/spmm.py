"""A sparse matrix times a dense one in Triton.

torch's CSR tensors, its way to cuSPARSE, need sorted and distinct columns in each row. Ours are neither,
and merging repeated entries would make the host wait for their number.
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

_TILE = tl.constexpr(8)  # entries in flight at once
_MIN_BLOCK, _MAX_BLOCK = 4, 128  # channels; from one element of a tile for each thread, up to 32


@triton.jit
def _tile(
    indices: tl.tensor,
    weights: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    channels: tl.tensor,
    width: tl.constexpr,
) -> tl.tuple:
    """For the next entries and each channel: the offset in the dense matrix, the weight and a mask."""
    entries = start + tl.arange(0, _TILE)[:, None]
    columns = tl.load(indices + entries, entries < stop, 0).to(tl.int64)
    weight = tl.load(weights + entries, entries < stop, 0.0).to(tl.float32)
    return columns * width + channels[None, :], weight, (entries < stop) & (channels[None, :] < width)


@triton.jit
def _weighted_sum(
    indices: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    channels: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> tl.tensor:
    sums = tl.zeros((_TILE, block), tl.float32)
    while start < stop:
        offsets, weight, present = _tile(indices, weights, start, stop, channels, width)
        sums += weight * tl.load(x + offsets, present, 0.0).to(tl.float32)
        start += _TILE
    return tl.sum(sums, 0)


@kernel("weights")
def _sum_pieces(
    indptr: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    num_rows: tl.tensor,
    span_bits: tl.tensor,
    x: tl.tensor,
    subtotals: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    piece, channels = task_and_channels(width, block)
    _, start, stop = piece_bounds(indptr, num_rows, piece, span_bits)
    subtotal = _weighted_sum(indices, weights, x, start, stop, channels, width, block)
    tl.store(subtotals + piece * width + channels, subtotal, channels < width)


@kernel("weights")
def _sum_rows(
    indptr: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    span_bits: tl.tensor,
    x: tl.tensor,
    subtotals: tl.tensor,
    out: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, channels = task_and_channels(width, block)
    first, split, end = row_bounds(indptr, row, span_bits)
    total = _weighted_sum(indices, weights, x, first, split, channels, width, block)
    piece, stop = pieces_between(split, end, span_bits)
    while piece < stop:
        pieces = piece + tl.arange(0, _TILE)[:, None]
        present = (pieces < stop) & (channels[None, :] < width)
        total += tl.sum(tl.load(subtotals + pieces * width + channels[None, :], present, 0.0), 0)
        piece += _TILE
    tl.store(out + row * width + channels, total, channels < width)


@kernel("weights", "num_pieces")
def _spread(
    indptr: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    num_rows: tl.tensor,
    num_pieces: tl.tensor,
    span_bits: tl.tensor,
    grad: tl.tensor,
    grad_x: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Pieces and rows are independent here, and share a launch. Pieces, the longest tasks, come first."""
    task, channels = task_and_channels(width, block)
    if task < num_pieces:
        row, start, stop = piece_bounds(indptr, num_rows, task, span_bits)
    else:
        row = task - num_pieces
        start, stop, _ = row_bounds(indptr, row, span_bits)
    share = tl.load(grad + row * width + channels[None, :], channels[None, :] < width).to(tl.float32)
    while start < stop:
        offsets, weight, present = _tile(indices, weights, start, stop, channels, width)
        tl.atomic_add(grad_x + offsets, weight * share, present, sem="relaxed")
        start += _TILE


def _sizes(width: int) -> dict[str, int]:
    return {"width": width, "block": min(max(triton.next_power_of_2(width), _MIN_BLOCK), _MAX_BLOCK)}


def forward(csr: Csr, weights: Tensor, x: Tensor) -> Tensor:
    rows, width = csr.num_rows, x.shape[1]
    pieces, span_bits = cut(csr)
    matrix, x = [part.contiguous() for part in (*csr, weights)], x.contiguous()
    subtotals, out = (x.new_empty(length, width, dtype=torch.float32) for length in (pieces, rows))
    launch(_sum_pieces, pieces, *matrix, rows, span_bits, x, subtotals, **_sizes(width))
    launch(_sum_rows, rows, *matrix, span_bits, x, subtotals, out, **_sizes(width))
    return out


def backward(csr: Csr, weights: Tensor, grad: Tensor, num_columns: int) -> Tensor:
    rows, width = grad.shape
    pieces, span_bits = cut(csr)
    matrix = [part.contiguous() for part in (*csr, weights)]
    grad_x = grad.new_zeros(num_columns, width, dtype=torch.float32)
    args = (*matrix, rows, pieces, span_bits, grad.contiguous(), grad_x)
    launch(_spread, pieces + rows, *args, **_sizes(width))
    return grad_x
