"""Input features that stay sparse up to the first layer, and the two modules that take them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.dropout import dropout
from lgcn_dist.ops.matmul import affine
from lgcn_dist.ops.spmm import spmm


class SparseRows(NamedTuple):
    csr: Csr
    values: Tensor  # csr.indices are columns of the whole input


@dataclass(frozen=True)
class SparseFeatures:
    """The sum of the sparse parts, plus `dense` in the first columns and `tail` in the last."""

    dense: Tensor | None
    sparse: tuple[SparseRows, ...]
    tail: Tensor | None = None


Features = Tensor | SparseFeatures


def append_columns(x: Features | None, columns: Tensor) -> Features:
    if isinstance(x, SparseFeatures):
        return SparseFeatures(
            x.dense, x.sparse, columns if x.tail is None else torch.cat([x.tail, columns], 1)
        )
    return columns if x is None else torch.cat([x, columns], 1)


def product(x: Features, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if isinstance(x, Tensor):
        return affine(x, weight, bias)
    terms = [spmm(part.csr, part.values, weight) for part in x.sparse]
    if x.dense is not None:
        terms.append(affine(x.dense, weight[: x.dense.shape[1]]))
    if x.tail is not None:
        terms.append(affine(x.tail, weight[-x.tail.shape[1] :]))
    if bias is not None:
        terms.append(bias)
    return sum(terms[1:], terms[0])


class Linear(nn.Module):
    """x W + b, with Xavier initialisation."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Features) -> Tensor:
        return product(x, self.weight, self.bias)


class OutputLinear(Linear):
    """Starts small. After residual sums or a sum readout, Xavier's outputs take many steps to unlearn."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.weight.detach().mul_(0.1)


class Dropout(nn.Module):
    """Drops single values at `rate`, and whole rows at `row_rate`."""

    def __init__(self, rate: float, row_rate: float = 0.0) -> None:
        super().__init__()
        if not (0 <= rate < 1 and 0 <= row_rate < 1):
            raise ValueError(f"dropout must be at least 0 and under 1, not {rate} and {row_rate}")
        self.rate, self.row_rate = float(rate), float(row_rate)

    @property
    def is_idle(self) -> bool:
        return not (self.rate or self.row_rate)

    def forward(self, x: Features) -> Features:
        if self.is_idle or not self.training:
            return x
        kept = None
        if self.row_rate:
            rows = x if isinstance(x, Tensor) else x.sparse[0].csr.indptr[1:]
            kept = dropout(torch.ones(len(rows), device=rows.device), self.row_rate, True)

        def of_dense(part: Tensor) -> Tensor:
            return dropout(part if kept is None else part * kept[:, None], self.rate, True)

        def of_sparse(part: SparseRows) -> SparseRows:
            values = part.values if kept is None else part.values * kept[part.csr.row_of_entries()]
            return SparseRows(part.csr, dropout(values, self.rate, True))

        if isinstance(x, Tensor):
            return of_dense(x)
        dense, tail = (None if part is None else of_dense(part) for part in (x.dense, x.tail))
        return SparseFeatures(dense, tuple(map(of_sparse, x.sparse)), tail)


class ReluDropout(Dropout):
    """Both in one pass over the memory."""

    def forward(self, x: Features) -> Tensor:
        assert isinstance(x, Tensor)
        return dropout(x, self.rate, self.training, rectifies=True)
