"""Kernels over a matrix of scores with a row for each query and a column for each candidate."""

import numpy as np

from lgcn_dist.ops.jit import FloatRows, Floats, Int32Rows, Int32s, Out, kernel

_TIE = 1e-5  # equal vectors get scores this far apart from a matrix product and from a dot product
_RUN = 64


@kernel
def ranks_among(scores: FloatRows, own: Floats) -> np.ndarray:
    """Each row's rank for its own score, from 1. It stands in the middle of those that tie with it."""
    ranks = np.empty(len(own))
    for row in range(len(own)):
        margin = np.float32(_TIE) * max(np.float32(1), abs(own[row]))
        low, high, halves = own[row] - margin, own[row] + margin, 0
        for column in range(scores.shape[1]):
            halves += int(scores[row, column] >= low) + int(scores[row, column] > high)
        ranks[row] = 1 + halves / 2
    return ranks


@kernel
def keep_best(scores: FloatRows, names: Int32s, best: Out[FloatRows], best_names: Out[Int32Rows]) -> None:
    """Merges each row into the same row of `best`, which is in descending order."""
    last = best.shape[1] - 1
    for row in range(len(scores)):
        for start in range(0, len(names), _RUN):
            stop, bar, better = min(start + _RUN, len(names)), best[row, last], False
            for column in range(
                np.uint64(start), np.uint64(stop)
            ):  # most runs hold nothing, and this loop is vectorised
                better |= scores[row, column] > bar
            for column in range(start, stop if better else start):
                score, place = scores[row, column], last
                if score > best[row, last]:
                    while place and best[row, place - 1] < score:
                        best[row, place], best_names[row, place] = (
                            best[row, place - 1],
                            best_names[row, place - 1],
                        )
                        place -= 1
                    best[row, place], best_names[row, place] = score, names[column]
