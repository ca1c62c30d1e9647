"""k-largest selection, forward and backward: ours, and `torch.topk` on neighbour lists bucketed by degree."""

import torch

from lgcn_dist.nn import Block
from lgcn_dist.ops.select import select_k_largest
from speed.work import seconds_each


def random_block(nodes, edges, skew):
    """Degrees are even for a skew of 1, and follow a power law for 2."""
    return Block.from_edge_index((torch.rand(2, edges) ** skew * nodes).long().clamp(max=nodes - 1), nodes)


def degree_buckets(csr, k):
    """Neighbour lists padded to powers of two: with a row of zeros up to k, and of -inf beyond."""
    nodes, degrees = csr.num_rows, csr.indptr.diff()
    lengths = (2 ** degrees.clamp(min=k).double().log2().ceil()).long()
    tables, members = [], []
    for length in lengths.unique().tolist():
        rows, slots = (lengths == length).nonzero()[:, 0], torch.arange(length)
        neighbors = csr.indices[(csr.indptr[rows, None] + slots).clamp(max=len(csr.indices) - 1)].long()
        tables.append(torch.where(slots < degrees[rows, None], neighbors, nodes + (slots >= k)))
        members.append(rows)
    return tables, torch.cat(members).argsort()


def bucketed_topk(x, buckets, k):
    tables, restore = buckets
    padded = torch.cat([x, x.new_zeros(1, x.shape[1]), x.new_full((1, x.shape[1]), -torch.inf)])
    tops = [padded.index_select(0, t.flatten()).view(*t.shape, -1).topk(k, dim=1).values for t in tables]
    return torch.cat([x[:, None], torch.cat(tops).index_select(0, restore)], dim=1)


def selection(is_ours, nodes, edges, channels, k, skew, seconds):
    """The buckets are built outside the timing."""
    torch.manual_seed(0)
    csr = random_block(nodes, edges, skew).csr
    x, grad = torch.randn(nodes, channels, requires_grad=True), torch.randn(nodes, k + 1, channels)
    if is_ours:
        return seconds_each(lambda: torch.autograd.grad(select_k_largest(x, x, csr, k), x, grad), seconds)
    buckets = degree_buckets(csr, k)
    assert torch.equal(bucketed_topk(x, buckets, k), select_k_largest(x, x, csr, k))
    return seconds_each(
        lambda: torch.autograd.grad(bucketed_topk(x, buckets, k), x, grad), seconds, warm_up=1
    )
