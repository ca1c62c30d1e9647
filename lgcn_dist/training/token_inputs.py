"""From the hashes of words, tags or categories to a bounded number of inputs.

An input's row of the first layer's weights is the vector that the model learns for it.
"""

from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from lgcn_dist.ops.rows import Ragged

_FULL_WEIGHT = 16  # the inputs of a row that has more are scaled down, so that a long text is no louder


class Entries(NamedTuple):
    """Sparse rows, whose `inputs` are columns of the model's whole input."""

    offsets: np.ndarray
    inputs: np.ndarray
    values: np.ndarray


class TokenInputs(BaseModel):
    """Each `known` hash has an input of its own. Rare and new ones share the `buckets` before those."""

    buckets: int
    known: list[int]

    @property
    def width(self) -> int:
        return self.buckets + len(self.known)

    @classmethod
    def fit(cls, sample: np.ndarray, coverage: float, most: int) -> Self:
        """`sample` has the hashes of the share `coverage` of all rows. There are at most `most` inputs."""
        hashes, counts = np.unique(sample, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: min(most // 2, np.count_nonzero(counts > 1))]
        # What occurs once teaches nothing but that it is rare. In a part of the rows, it may yet come again.
        left_out = np.count_nonzero(counts > 1) - len(commonest)
        unmet = np.count_nonzero(counts == 1) * max(0, 1 / coverage - 1)
        return cls(
            buckets=int(min(1 + left_out + unmet, most - len(commonest))), known=hashes[commonest].tolist()
        )


class TokenLookup:
    def __init__(self, fitted: TokenInputs, first_input: int) -> None:
        order = np.argsort(fitted.known)
        self._buckets, self._first = fitted.buckets, first_input
        # A last hash that nothing equals spares a check of the bounds.
        self._hashes = np.append(np.array(fitted.known, np.int32)[order], np.iinfo(np.int32).max).astype(
            np.int32
        )
        self._inputs = np.append(fitted.buckets + order, 0)

    def entries(self, tokens: Ragged) -> Entries:
        """Returns each row's inputs, each once. Without buckets, an unknown hash has none."""
        places = np.searchsorted(self._hashes, tokens.values)
        is_known = self._hashes[places] == tokens.values
        inputs = np.where(is_known, self._inputs[places], tokens.values % max(1, self._buckets))
        entries = np.sort(
            (tokens.row_of_values().astype(np.int64) << 32 | inputs)[is_known | bool(self._buckets)]
        )
        entries = entries[np.diff(entries, prepend=-1) != 0]
        offsets = np.searchsorted(entries >> 32, np.arange(len(tokens.offsets)))
        lengths = np.diff(offsets)
        weights = np.sqrt(_FULL_WEIGHT / lengths.clip(min=_FULL_WEIGHT), dtype=np.float32)
        return Entries(offsets, entries.astype(np.int32) + np.int32(self._first), weights.repeat(lengths))
