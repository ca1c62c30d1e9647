"""Times k-largest selection, forward and backward, against `torch.topk` on degree buckets.

    python scripts/benchmark_selection.py

The two alternate on the same graph and threads. The peer's buckets are built outside the timing.
"""

import statistics
import time

import torch

from lgcn_dist.nn import Block
from lgcn_dist.ops.select import select_k_largest

# nodes, directed edges, channels, k
WORKLOADS = [(2_708, 10_540, 32, 8), (20_000, 400_000, 32, 8), (20_000, 400_000, 128, 16)]
ROUNDS = 7
SECONDS_PER_ROUND = 0.1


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


def compare(nodes, edges, channels, k, skew):
    csr = random_block(nodes, edges, skew).csr
    buckets = degree_buckets(csr, k)
    x, grad = torch.randn(nodes, channels, requires_grad=True), torch.randn(nodes, k + 1, channels)
    rivals = [lambda: bucketed_topk(x, buckets, k), lambda: select_k_largest(x, x, csr, k)]
    assert torch.equal(rivals[0](), rivals[1]())
    seconds = [[], []]
    for _ in range(ROUNDS + 1):
        for rival, times in zip(rivals, seconds, strict=True):
            began, calls = time.perf_counter(), 0
            while time.perf_counter() - began < SECONDS_PER_ROUND:
                torch.autograd.grad(rival(), x, grad)
                calls += 1
            times.append((time.perf_counter() - began) / calls)
    return [1000 * statistics.median(times[1:]) for times in seconds]


def main():
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, median of {ROUNDS}\n")
    print("| Nodes | Edges | Degrees | Channels | k | `torch.topk`, ms | lgcn_dist, ms | Ratio |")
    print("|---|---|---|---|---|---|---|---|")
    for nodes, edges, channels, k in WORKLOADS:
        for shape, skew in (("even", 1), ("skewed", 2)):
            peer, ours = compare(nodes, edges, channels, k, skew)
            workload = f"{nodes:,} | {edges:,} | {shape} | {channels} | {k}"
            print(f"| {workload} | {peer:.1f} | {ours:.2f} | {peer / ours:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
