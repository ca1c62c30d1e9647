"""How the entries of a CSR matrix are shared among programs, without the host looking at them.

The entries are cut into spans of equal length, and a hub is a row longer than a span. A row's program
takes the whole row or, of a hub, the part before the first cut. The rest of a hub falls into pieces, one
from each cut, and each piece has a program of its own. With spans of 4:

    entries of rows a, b, c   |a a b b|b b b b|b b b c|c c
    row programs               a a b b               c c c
    pieces                     (none)  b b b b b b b   (none)

So the number of programs follows from the sizes alone. A program is one warp on one block of channels.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from lgcn_dist.ops.csr import Csr

_MIN_SPAN_BITS = 7
_OPTIONS = {
    "num_warps": 1,
    "maxnreg": 255,  # without a stated limit, ptxas spills to fit more warps
    "enable_fp_fusion": True,  # Triton's default differs between releases, and 3.9 warns of that
}


def cut(csr: Csr) -> tuple[int, int]:
    """The number of pieces, and log2 of the span.

    A span near the square root of the entries keeps both a piece and the list of a hub's pieces short.
    """
    entries = len(csr.indices)
    span_bits = max(_MIN_SPAN_BITS, entries.bit_length() // 2 - 1)
    has_room_for_hub = csr.num_rows > 0 and entries > 1 << span_bits
    return triton.cdiv(entries, 1 << span_bits) if has_room_for_hub else 0, span_bits


def kernel(*unspecialised: str) -> Any:
    """`triton.jit`, but blind to the matrix's sizes and addresses, and to those of the named arguments.

    Triton would otherwise compile again whenever one of them is 1 or a multiple of 16.
    """
    return triton.jit(do_not_specialize=["indptr", "indices", "num_rows", "span_bits", *unspecialised])


def launch(function: Any, tasks: int, *args: Any, width: int, block: int, **constants: int) -> None:
    """Starts a program for each task and block of channels. The first argument names the device."""
    if programs := tasks * triton.cdiv(width, block):
        with torch.cuda.device_of(args[0]):
            function[(programs,)](*args, width=width, block=block, **constants, **_OPTIONS)


@triton.jit
def task_and_channels(width: tl.constexpr, block: tl.constexpr) -> tl.tuple:
    """The task is int64, and with it every offset computed from it."""
    blocks: tl.constexpr = (width + block - 1) // block
    program = tl.program_id(0).to(tl.int64)
    return program // blocks, program % blocks * block + tl.arange(0, block)


@triton.jit
def row_bounds(indptr: tl.tensor, row: tl.tensor, span_bits: tl.tensor) -> tl.tuple:
    """The row's first entry, the end of its own program's share, and its end."""
    first, end = tl.load(indptr + row), tl.load(indptr + row + 1)
    first_cut = _cuts_before(first, span_bits) << span_bits
    return first, tl.where(end - first > (1 << span_bits), first_cut, end), end


@triton.jit
def pieces_between(split: tl.tensor, end: tl.tensor, span_bits: tl.tensor) -> tl.tuple:
    """The range of pieces that holds the rest of a row. It is empty unless the row is a hub."""
    return _cuts_before(split, span_bits), _cuts_before(end, span_bits)


@triton.jit
def piece_bounds(indptr: tl.tensor, num_rows: tl.tensor, piece: tl.tensor, span_bits: tl.tensor) -> tl.tuple:
    """The piece's row and its range of entries."""
    start = piece << span_bits
    row, beyond = tl.full((), 0, tl.int64), num_rows.to(tl.int64)
    while beyond - row > 1:  # bisects for the last row that begins at or before the cut
        middle = (row + beyond) >> 1
        reached = tl.load(indptr + middle) <= start
        row, beyond = tl.where(reached, middle, row), tl.where(reached, beyond, middle)
    _, split, end = row_bounds(indptr, row, span_bits)
    return row, start, tl.where(start >= split, tl.minimum((piece + 1) << span_bits, end), start)


@triton.jit
def _cuts_before(entry: tl.tensor, span_bits: tl.tensor) -> tl.tensor:
    return (entry + (1 << span_bits) - 1) >> span_bits
