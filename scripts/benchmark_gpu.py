"""The tables that scripts/check_gpu.py prints.

Rivals alternate on the same inputs, and must give the same output. What a peer can work out from the
sub-graph alone (buckets, tables, sorted matrices, weights) is left out of its time, and not out of ours.
"""

import copy
import dataclasses
import itertools
import statistics
import time
from functools import partial
from typing import NamedTuple

import torch
from lone_worker import started_worker
from speed.selection import bucketed_topk, degree_buckets, random_block
from torch.nn.functional import conv1d, cross_entropy

from lgcn_dist.nn import GCNLayer, Layer
from lgcn_dist.ops.select import select_k_largest
from lgcn_dist.ops.spmm import spmm
from tests.ops.gpu_cases import forbidding_synchronisation


class Sizes(NamedTuple):
    graph: dict[str, int]
    batch_size: int
    batches: int  # in a timed round
    rounds: int


FULL = Sizes({"nodes": 2_000_000, "edges": 60_000_000, "features": 100, "classes": 47}, 1024, 20, 5)
TINY = Sizes({"nodes": 2_000, "edges": 20_000, "features": 10, "classes": 4}, 16, 2, 1)
PLAIN = {"residual": False, "norm": "none", "dropout": 0.5, "input_dropout": 0, "degree_features": False}
MODELS = {
    "LGCN": {
        "model": PLAIN | {"name": "lgcn", "hidden_channels": 128, "conv_channels": 128},
        "sampler.fanout": [15, 10],
    },
    "GCN": {"model": PLAIN | {"name": "gcn", "hidden_channels": 128}, "sampler.fanout": [15, 10]},
    "GCN, 3 layers": {
        "model": PLAIN | {"name": "gcn", "hidden_channels": 256, "num_layers": 3},
        "sampler": {"fanout": [15, 10, 5], "max_nodes": None},
    },
}


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def milliseconds(rivals, device, sizes):
    """The median for a call of each. A first round, which compiles, does not count."""
    synchronize, rounds = getattr(torch, device).synchronize, [[] for _ in rivals]
    for _ in range(1 + sizes.rounds):
        for rival, times in zip(rivals, rounds, strict=True):
            synchronize()
            began = time.perf_counter()
            for _ in range(sizes.batches):
                rival()
            synchronize()
            times.append(1000 * (time.perf_counter() - began) / sizes.batches)
    return [statistics.median(times[1:]) for times in rounds]


def forward_and_backward(select, x, grad):
    return torch.autograd.grad(select(), x, grad)


def selection(device, sizes):
    nodes, edges = sizes.graph["nodes"] // 20, sizes.graph["edges"] // 30
    print(f"Selection, forward and backward: {nodes:,} nodes, {edges:,} edges. The aim is 10×.\n")
    print_head("Degrees", "Channels", "k", "Bucketed `torch.topk`, ms", "lgcn_dist, ms", "Ratio")
    for (channels, k), (shape, skew) in itertools.product([(32, 8), (128, 16)], [("even", 1), ("skewed", 2)]):
        with torch.device(device):
            csr = random_block(nodes, edges, skew).csr
            buckets = degree_buckets(csr, k)
            x, grad = torch.randn(nodes, channels, requires_grad=True), torch.randn(nodes, k + 1, channels)
        rivals = partial(bucketed_topk, x, buckets, k), partial(select_k_largest, x, x, csr, k)
        assert torch.equal(rivals[0](), rivals[1]())
        peer, ours = milliseconds([partial(forward_and_backward, r, x, grad) for r in rivals], device, sizes)
        print_row(shape, channels, k, f"{peer:.2f}", f"{ours:.2f}", f"{peer / ours:.1f}×")


def bandwidth(device, sizes):
    nodes, channels, k = sizes.graph["nodes"], 128, 8
    with torch.device(device):
        csr, x = random_block(nodes, sizes.graph["edges"] // 2, 1).csr, torch.randn(nodes, channels)
        weights = torch.rand(edges := len(csr.indices))
    gathered = edges * 4 * (1 + channels)
    kernels = {  # with the bytes that each must read and write
        "A plain copy": (x.clone, 2 * x.nbytes),
        f"Selection, k = {k}": (partial(select_k_largest, x, x, csr, k), gathered + (k + 2) * x.nbytes),
        "Aggregation": (partial(spmm, csr, weights, x), gathered + weights.nbytes + x.nbytes),
    }
    times = milliseconds([kernel for kernel, _ in kernels.values()], device, sizes)
    rates = [size / ms / 1e6 for (_, size), ms in zip(kernels.values(), times, strict=True)]
    print(f"Memory bandwidth, forward: {nodes:,} nodes, {edges:,} edges, {channels} channels.\n")
    print_head("Kernel", "ms", "GB/s", "Share of the copy's")
    for name, ms, rate in zip(kernels, times, rates, strict=True):
        print_row(name, f"{ms:.2f}", f"{rate:.0f}", f"{rate / rates[0]:.0%}")


class PeerBlock:
    """A block in the forms that PyG takes."""

    def __init__(self, block, k):
        from torch_geometric.utils import to_dense_batch

        (src, dst), rows, sources = block.edge_index, block.num_dst, len(block.src_degree)
        csr, self.weights = block.gcn_matrix
        self.edge_index = torch.stack([csr.indices.long(), csr.row_of_entries()])
        self.size = sources, rows
        matrix = torch.sparse_coo_tensor(self.edge_index.flip(0), self.weights, (rows, sources))
        self.adj_t = matrix.coalesce().to_sparse_csr()
        longest = max(k, int(block.csr.indptr.diff().max()))
        table, is_neighbor = to_dense_batch(src, dst, max_num_nodes=longest, batch_size=rows)
        # Two further rows pad a neighbourhood: with zeros up to k, and with -inf beyond.
        self.table = table.where(is_neighbor, sources + (torch.arange(longest, device=src.device) >= k))


class Peer(torch.nn.Module):
    """Our network's weights, run by PyG's message passing, `torch.topk` and `conv1d` on trimmed blocks."""

    def __init__(self, network, form, order):
        from torch_geometric.nn import SimpleConv

        super().__init__()
        self.stages, self.conv = copy.deepcopy(network.stages), SimpleConv("sum")
        self.form, self.order = form, order

    def aggregate(self, x, block):
        if self.form == "CSR":
            return self.conv((x, None), block.adj_t)
        return self.conv((x, None), block.edge_index, block.weights, block.size)

    def gcn(self, layer, x, block):
        if self.order == "product first":
            return self.aggregate(layer.linear(x), block) + layer.bias
        return torch.addmm(layer.bias, self.aggregate(x, block), layer.linear.weight)

    def lgcl(self, layer, x, block):
        padded = torch.cat([x, x.new_zeros(1, x.shape[1]), x.new_full((1, x.shape[1]), -torch.inf)])
        neighbors = padded.index_select(0, block.table.flatten()).view(*block.table.shape, -1)
        own = x[: len(neighbors)]
        grid = torch.cat([own[:, None], neighbors.topk(layer.k, dim=1).values], 1).mT
        for conv in layer.convs:
            grid = conv1d(layer.dropout(grid), conv.weight.permute(2, 1, 0), conv.bias)
        return torch.cat([own, grid[:, :, 0]], 1)

    def forward(self, x, blocks):
        blocks = iter(blocks)
        for stage in self.stages:
            if isinstance(stage, GCNLayer):
                x = self.gcn(stage, x, next(blocks))
            else:
                x = self.lgcl(stage.conv, x, next(blocks)) if isinstance(stage, Layer) else stage(x)
        return x


def stepper(model, batches, renew=lambda block: block):
    optimizer, turns = torch.optim.Adam(model.train().parameters(), fused=True), itertools.cycle(batches)

    def step():
        batch = next(turns)
        optimizer.zero_grad()
        cross_entropy(model(batch.x, list(map(renew, batch.blocks))), batch.targets).backward()
        optimizer.step()

    return step


def steps(device, sizes, graph):
    print(f"A training step without sampling, fp32, {sizes.batch_size:,} seeds.", end=" ")
    print("The aims are 5× for LGCN and 2× for GCN.\n")
    print_head("Model", "Nodes of a batch", "Best PyG version", "PyG, ms", "lgcn_dist, ms", "Ratio")
    for name, settings in MODELS.items():
        with started_worker(
            graph, settings, {"sampler.batch_size": sizes.batch_size}, device=device
        ) as worker:
            network, batches = worker._network, [next(worker._loader) for _ in range(sizes.batches)]
        k = max((module.k for module in network.modules() if hasattr(module, "k")), default=1)
        theirs = [batch._replace(blocks=[PeerBlock(block, k) for block in batch.blocks]) for batch in batches]
        versions = list(itertools.product(["CSR", "edge_index"], ["product first", "product last"]))
        peers = [Peer(network, *version).eval() for version in versions]
        expected = network.eval()(batches[0].x, batches[0].blocks)
        for peer in peers:  # cuDNN's convolutions round to TF32
            torch.testing.assert_close(peer(theirs[0].x, theirs[0].blocks), expected, rtol=0.02, atol=0.02)

        own_step = stepper(network, batches, dataclasses.replace)  # a copy has no weights worked out yet
        *times, ours = milliseconds([*(stepper(peer, theirs) for peer in peers), own_step], device, sizes)
        best, version = min(zip(times, versions, strict=True))
        nodes = f"{len(batches[0].nodes):,}"
        print_row(name, nodes, ", ".join(version), f"{best:.2f}", f"{ours:.2f}", f"{best / ours:.1f}×")
        with forbidding_synchronisation(device):
            own_step()


def data_wait(device, sizes, graph):
    nodes, edges = graph.manifest.nodes, graph.manifest.edges
    print(f"A worker with its loader: {nodes:,} nodes, {edges:,} edges. The aim is a wait under 10%.\n")
    print_head("Model", "Step, ms", "Waiting for data")
    for name, settings in MODELS.items():
        with started_worker(
            graph, settings, {"sampler.batch_size": sizes.batch_size}, device=device
        ) as worker:
            worker.train(sizes.batches)
            began, count = time.perf_counter(), 2 * sizes.rounds
            waited = sum(worker.train(sizes.batches).data_wait for _ in range(count))
            seconds = time.perf_counter() - began
        print_row(name, f"{1000 * seconds / count / sizes.batches:.2f}", f"{waited / seconds:.0%}")
