"""GAT's attention: for each head, a softmax over a node and its neighbours, and their weighted sum.

Scores and sums are both linear in the rows. So the kernels attend to the rows as they are, and only the sums
go through a head's matrix: one product for each destination, and none for a source or an edge.

In the kernels a row has a slot for each of its entries, and then one for itself.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.ops.csr import Csr, array_of, new_tensor, runs_compiled
from lgcn_dist.ops.jit import FloatRows, Floats, Int32s, Int64s, Out, helper, kernel
from lgcn_dist.ops.matmul import affine, multiply_into
from lgcn_dist.ops.simd import LANES, add, load, multiply_add, prefetch, registers, splat, store, total
from lgcn_dist.ops.threads import over_columns, over_rows

_SLOPE = 0.2  # of the leaky ReLU
_AHEAD = 8


@helper
def _slots(indptr: Any, row: int) -> tuple[int, int]:
    return indptr[row] + row, indptr[row + 1] + row + 1


@helper
def _upcoming(indices: Any, entry: int) -> int:
    return indices[np.uint64(entry + _AHEAD)] if entry + _AHEAD < len(indices) else 0


@helper
def _dots(graph: Any, row: int, vectors: Any, top: int, step: int, sums: Any, heads: int, out: Any) -> None:
    """Each slot's row times each head's vector, which is row `top + head * step` of `vectors`."""
    indptr, indices, x_src, x_dst = graph
    width, (first, last) = x_src.shape[1], _slots(indptr, row)
    for slot in range(first, last):
        x, source = (x_dst, row) if slot == last - 1 else (x_src, indices[np.uint64(slot - row)])
        upcoming = _upcoming(indices, slot - row)
        for head in range(heads):
            sums[head] = splat(np.float32(0))
        for channel in range(0, width, LANES):
            prefetch(x_src, upcoming * width + channel)
            values = load(x, source * width + channel, width - channel)
            for head in range(heads):
                vector = load(vectors, (top + head * step) * width + channel, width - channel)
                sums[head] = multiply_add(values, vector, sums[head])
        for head in range(heads):
            out[np.uint64(slot), head] = total(sums[head])


@helper
def _weigh(graph: Any, row: int, weights: Any, channel: int, lanes: int, sums: Any, heads: int) -> None:
    """For one vector of channels and each head, the weighted sum of the slots' rows."""
    indptr, indices, x_src, x_dst = graph
    width, (first, last) = x_src.shape[1], _slots(indptr, row)
    for head in range(heads):
        sums[head] = splat(np.float32(0))
    for slot in range(first, last):
        x, source = (x_dst, row) if slot == last - 1 else (x_src, indices[np.uint64(slot - row)])
        values = load(x, source * width + channel, lanes)
        for head in range(heads):
            sums[head] = multiply_add(splat(weights[np.uint64(slot), head]), values, sums[head])


@functools.cache
def _kernels(heads: int) -> tuple[Callable[..., None], ...]:
    """With `heads` a constant, a vector for each stays in a register."""

    @kernel
    def forward(
        start: int,
        stop: int,
        indptr: Int64s,
        indices: Int32s,
        x_src: FloatRows,
        x_dst: FloatRows,
        probes: FloatRows,
        row_scores: FloatRows,
        scores: Out[FloatRows],
        shares: Out[FloatRows],
        out: Out[Floats],
    ) -> None:
        graph, (rows, width) = (indptr, indices, x_src, x_dst), x_dst.shape
        sums = registers(np.float32(0), heads)
        for row in range(start, stop):
            first, last = _slots(indptr, row)
            _dots(graph, row, probes, 0, 1, sums, heads, scores)
            for head in range(heads):
                highest, whole = np.float32(-np.inf), 0.0
                for at in range(np.uint64(first), np.uint64(last)):
                    score = scores[at, head] + row_scores[row, head]
                    scores[at, head] = max(score, np.float32(_SLOPE) * score)
                    highest = max(highest, scores[at, head])
                for at in range(np.uint64(first), np.uint64(last)):
                    shares[at, head] = np.exp(scores[at, head] - highest)
                    whole += shares[at, head]
                for at in range(np.uint64(first), np.uint64(last)):
                    shares[at, head] *= np.float32(1 / whole)
            for channel in range(0, width, LANES):
                _weigh(graph, row, shares, channel, width - channel, sums, heads)
                for head in range(heads):
                    store(out, (head * rows + row) * width + channel, width - channel, sums[head])

    @kernel
    def to_scores(
        start: int,
        stop: int,
        indptr: Int64s,
        indices: Int32s,
        x_src: FloatRows,
        x_dst: FloatRows,
        scores: FloatRows,
        shares: FloatRows,
        grad: FloatRows,
        grad_scores: Out[FloatRows],
        grad_row_scores: Out[FloatRows],
    ) -> None:
        sums = registers(np.float32(0), heads)
        for row in range(start, stop):
            first, last = _slots(indptr, row)
            _dots((indptr, indices, x_src, x_dst), row, grad, row, len(x_dst), sums, heads, grad_scores)
            for head in range(heads):
                mean = of_row = np.float32(0)
                for at in range(np.uint64(first), np.uint64(last)):
                    mean += shares[at, head] * grad_scores[at, head]
                for at in range(np.uint64(first), np.uint64(last)):
                    slope = np.float32(1 if scores[at, head] > 0 else _SLOPE)
                    grad_scores[at, head] = (grad_scores[at, head] - mean) * shares[at, head] * slope
                    of_row += grad_scores[at, head]
                grad_row_scores[row, head] = of_row

    @kernel
    def to_rows(
        start: int,
        stop: int,
        indptr: Int64s,
        indices: Int32s,
        x_src: FloatRows,
        x_dst: FloatRows,
        probes: FloatRows,
        shares: FloatRows,
        grad: FloatRows,
        grad_scores: FloatRows,
        grad_src: Out[FloatRows],
        grad_dst: Out[FloatRows],
        grad_probes: Out[FloatRows],
    ) -> None:
        graph, (rows, width) = (indptr, indices, x_src, x_dst), x_dst.shape
        sums = registers(np.float32(0), heads)
        for row in range(rows):
            first, last = _slots(indptr, row)
            for slot in range(first, last):
                is_own, at, upcoming = slot == last - 1, np.uint64(slot), _upcoming(indices, slot - row)
                out, target = (grad_dst, row) if is_own else (grad_src, indices[np.uint64(slot - row)])
                for channel in range(start, stop, LANES):
                    prefetch(x_src, upcoming * width + channel)
                    prefetch(grad_src, upcoming * width + channel)
                    lanes = stop - channel
                    held = load(out, target * width + channel, lanes)
                    for head in range(heads):
                        of_sum = load(grad, (head * rows + row) * width + channel, lanes)
                        probe = load(probes, head * width + channel, lanes)
                        held = multiply_add(splat(shares[at, head]), of_sum, held)
                        held = multiply_add(splat(grad_scores[at, head]), probe, held)
                    store(out, target * width + channel, lanes, held)
            for channel in range(start, stop, LANES):
                _weigh(graph, row, grad_scores, channel, stop - channel, sums, heads)
                for head in range(heads):
                    place, lanes = head * width + channel, stop - channel
                    store(grad_probes, place, lanes, add(load(grad_probes, place, lanes), sums[head]))

    return forward, to_scores, to_rows


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, csr: Csr, x_src: Tensor, x_dst: Tensor, weight: Tensor, probes: Tensor, row_scores: Tensor
    ) -> Tensor:
        (heads, channels, width), rows = weight.shape, csr.num_rows
        graph = [array_of(tensor) for tensor in (*csr, x_src, x_dst)]
        scores, shares = (new_tensor((len(csr.indices) + rows, heads)) for _ in range(2))
        sums, out = new_tensor((heads, rows, width)), new_tensor((rows, heads * channels))
        arrays = map(array_of, (probes, row_scores, scores, shares, sums.view(-1)))
        over_rows(_kernels(heads)[0], graph[0], heads * width, *graph, *arrays)
        for head, columns in enumerate(out.split(channels, 1)):
            multiply_into(columns, sums[head], weight[head].T)
        ctx.save_for_backward(*csr, x_src, x_dst, weight, probes, scores, shares, sums)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, weight, probes, scores, shares, sums = ctx.saved_tensors
        graph, (heads, channels, width) = list(map(array_of, inputs)), weight.shape
        grad_sums, grad_weight = new_tensor(sums.shape), new_tensor(weight.shape)
        for head, columns in enumerate(grad.split(channels, 1)):
            multiply_into(grad_sums[head], columns, weight[head])
            multiply_into(grad_weight[head], columns.T, sums[head])

        _, to_scores, to_rows = _kernels(heads)
        grad_scores, grad_row_scores = new_tensor(scores.shape), new_tensor((len(grad), heads))
        shared = shares, grad_sums.flatten(0, 1), grad_scores
        arrays = map(array_of, (scores, *shared, grad_row_scores))
        over_rows(to_scores, graph[0], heads * width, *graph, *arrays)
        grad_src, grad_dst, grad_probes = (new_tensor(like.shape).zero_() for like in (*inputs[2:], probes))
        arrays = map(array_of, (probes, *shared, grad_src, grad_dst, grad_probes))
        over_columns(to_rows, width, scores.numel(), *graph, *arrays)
        return None, grad_src, grad_dst, grad_weight, grad_probes, grad_row_scores


def attend_plain(
    csr: Csr, x_src: Tensor, x_dst: Tensor, weight: Tensor, att_src: Tensor, att_dst: Tensor
) -> Tensor:
    """The same in plain torch, for any device. It holds a row for each edge."""
    sources, own = csr.indices.long(), torch.arange(csr.num_rows, device=x_dst.device)
    if len(x_src) > len(sources):  # inference offers all nodes as sources
        x_src, sources = x_src.index_select(0, sources), torch.arange(len(sources), device=own.device)
    rows, sources = torch.cat([csr.row_of_entries(), own]), torch.cat([sources, own + len(x_src)])
    values = (torch.cat([x_src, x_dst]) @ weight.flatten(0, 1).T).unflatten(1, att_src.shape)
    of_sources, of_rows = (values * att_src).sum(2), (values[len(x_src) :] * att_dst).sum(2)
    scores = of_sources.index_select(0, sources) + of_rows.index_select(0, rows)
    scores = torch.nn.functional.leaky_relu(scores, _SLOPE)
    highest = torch.full_like(of_rows, -torch.inf, dtype=scores.dtype)
    highest.scatter_reduce_(0, rows[:, None].expand_as(scores), scores.detach(), "amax")
    powers = (scores - highest.index_select(0, rows)).exp()
    terms = values.index_select(0, sources) * powers[..., None]
    sums = terms.new_zeros(len(own), *att_src.shape).index_add_(0, rows, terms)
    return (sums / torch.zeros_like(highest).index_add_(0, rows, powers)[..., None]).flatten(1)


def attend(
    csr: Csr, x_src: Tensor, x_dst: Tensor, weight: Tensor, att_src: Tensor, att_dst: Tensor
) -> Tensor:
    """For each head, side by side, Σⱼ softmaxⱼ(LeakyReLU(att_src · W xⱼ + att_dst · W xᵢ)) W xⱼ.

    j is i itself or a neighbour. `weight` is (heads, channels, width of x), and `att_*` (heads, channels).
    """
    if not runs_compiled(x_src):
        return attend_plain(csr, x_src, x_dst, weight, att_src, att_dst)
    probes, row_probes = ((att[..., None] * weight).sum(1) for att in (att_src, att_dst))
    return _Attend.apply(csr, x_src, x_dst, weight, probes, affine(x_dst, row_probes.T))
