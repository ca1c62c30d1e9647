"""Checks of the Triton kernels against plain torch on the CPU. They need neither pytest nor Ray.

    for case in CASES + LARGE_CASES:
        case.check("cuda")

Inputs and gradients are small multiples of a power of two. Their float32 sums are exact in any order, so
results must be equal, and a gradient that reaches the wrong one of two tied neighbours shows.
"""

import os
from collections.abc import Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import torch

from lgcn_dist.ops import gpu
from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.select import select_k_largest, select_plain
from lgcn_dist.ops.spmm import spmm, spmm_plain


@contextmanager
def forbidding_synchronisation(device):
    if torch.device(device).type != "cuda":
        yield
        return
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@dataclass(frozen=True)
class Case:
    """Selection if there is a `k`, and otherwise `spmm`. Columns are unsorted and repeat."""

    name: str
    degrees: Sequence[int]
    width: int
    k: int | None = None
    dtype: torch.dtype = torch.float32
    values: tuple[int, int] = (-100, 100)  # in quarters; a narrow range makes ties
    num_src: int = 40
    min_span_bits: int | None = None  # makes hubs of rows that are short enough for the interpreter
    strided: bool = False
    spare_entries: int = 0  # after the last row

    def __str__(self):
        return f"{'spmm' if self.k is None else 'select'}-{self.name}"

    def inputs(self):
        """The matrix's three parts, the dense inputs, and a gradient for the output."""
        generator = torch.Generator().manual_seed(0)

        def draw(low, high, *shape):
            return torch.randint(low, high + 1, shape, generator=generator)

        def dense(bounds, *shape):
            x = (draw(*bounds, *shape, self.width) / 4).to(self.dtype)
            return x.mT.contiguous().mT if self.strided else x

        rows, entries = len(self.degrees), sum(self.degrees) + self.spare_entries
        indptr = torch.tensor([0, *self.degrees]).cumsum(0)
        matrix = [indptr, draw(0, max(0, self.num_src - 1), entries).int(), draw(-2, 2, entries) / 2]
        if self.k is None:
            return matrix, [dense(self.values, self.num_src)], dense((-8, 8), rows).float()
        xs = [dense(self.values, self.num_src), dense(self.values, rows)]
        return matrix, xs, dense((-8, 8), rows, self.k + 1)

    def run(self, matrix, xs, grad, select=select_k_largest, multiply=spmm):
        """The output, the gradients, and the output when no gradient is wanted."""
        csr, weights = Csr(*matrix[:2]), matrix[2]

        def apply(*xs):
            return multiply(csr, weights, *xs) if self.k is None else select(*xs, csr, self.k)

        leaves = [x.detach().requires_grad_() for x in xs]
        out = apply(*leaves)
        return [out.detach(), *torch.autograd.grad(out, leaves, grad), apply(*xs)]

    def check(self, device):
        from lgcn_dist.ops.gpu import programs

        (indptr, indices, weights), xs, grad = self.inputs()
        used = [indptr, indices[: indptr[-1]], weights[: indptr[-1]]]
        expected = self.run(used, [x.float() for x in xs], grad.float(), select_plain, spmm_plain)

        matrix = [part.to(device) for part in (indptr, indices, weights)]
        xs, grad = [x.to(device) for x in xs], grad.to(device)
        assert gpu.runs_triton(xs[0])
        spans = mock.patch.object(programs, "_MIN_SPAN_BITS", self.min_span_bits or programs._MIN_SPAN_BITS)
        with spans, forbidding_synchronisation(device):
            found = self.run(matrix, xs, grad)
        dtypes = [grad.dtype, *[self.dtype] * len(xs), grad.dtype]
        for tensor, oracle, dtype in zip(found, expected, dtypes, strict=True):
            torch.testing.assert_close(tensor.cpu(), oracle.to(dtype), rtol=0, atol=0)


# With spans of 4: hubs that begin and end on a cut and off it, side by side and beside empty rows, and a
# row of exactly one span that crosses a cut.
_HUBS = [8, 0, 0, 5, 4, 1, 14, 0, 7]


def _for_both(k):
    return [
        Case("short-and-empty-rows", [0, 1, 2, 3, 4, 0, 9, 0], 5, k),
        Case("negative-values", [1, 2, 3, 6], 3, k, values=(-100, -1)),
        Case("hubs", _HUBS, 7, k, min_span_bits=2),
        Case("bf16", [2, 0, 11], 6, k, torch.bfloat16, min_span_bits=2),
        Case("one-channel", [2, 5], 1, k),
        Case("strided", [2, 5], 4, k, strided=True),
        Case("spare-entries", [1, 6], 2, k, min_span_bits=2, spare_entries=9),
        Case("no-rows", [], 5, k),
        Case("no-entries", [0, 0], 5, k, num_src=0),
    ]


CASES = [
    *_for_both(k=3),
    Case("ties-with-the-zeros", [1, 2, 3, 8], 16, 4, values=(-1, 1)),
    Case("ties-across-pieces", [3, 18], 32, 3, values=(0, 2), min_span_bits=2),
    Case("pieces-shorter-than-k", [1, 6, 10], 9, 7, values=(-9, 2), min_span_bits=2),
    Case("several-blocks", [1, 6], 67, 2, min_span_bits=2),
    Case("k-of-1", [0, 1, 140], 3, 1),
    Case("k-of-32", [36, 5], 3, 32, values=(-20, 20), min_span_bits=4),
    *_for_both(k=None),
    Case("several-blocks", [1, 0, 11], 259, min_span_bits=2),
    Case("more-pieces-than-a-tile", [3, 1300, 2], 20),
]

# Too slow for the interpreter. Many programs at once add to the same few rows, so races would show.
_SKEWED = [*[20_000 // rank for rank in range(1, 3000)], *range(40), 0, 30_000]
LARGE_CASES = [
    Case(f"skewed-{width}-{k}-{str(dtype).removeprefix('torch.')}", _SKEWED, width, k, dtype, num_src=3000)
    for width, k in [(32, 8), (47, 5), (128, 16), (40, 32), (7, None), (47, None), (100, None), (256, None)]
    for dtype in (torch.float32, torch.bfloat16)
]


def start_interpreter():
    """Sends CPU tensors to the Triton kernels. Call it in a process that has not imported Triton."""
    os.environ["TRITON_INTERPRET"] = "1"
    gpu._has_triton = lambda device: True
