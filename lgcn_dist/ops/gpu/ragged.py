"""Rows of unequal length in plain torch, on any device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Spans(NamedTuple):
    """Rows laid end to end."""

    indptr: Tensor
    rows: Tensor  # for each entry, its row
    slots: Tensor  # and its place in that row


def indptr_of(lengths: Tensor) -> Tensor:
    return pad(lengths.cumsum(0), (1, 0))


def spans_of(lengths: Tensor) -> Spans:
    """Waits for the device, to learn the number of entries."""
    indptr = indptr_of(lengths)
    rows = torch.repeat_interleave(lengths, output_size=int(indptr[-1]))
    return Spans(indptr, rows, torch.arange(len(rows), device=rows.device) - indptr[rows])


def joined_indptr(indptrs: Sequence[Tensor]) -> Tensor:
    return indptr_of(torch.cat([indptr.diff() for indptr in indptrs]))
