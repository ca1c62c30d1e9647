"""The other side of benchmark_speed.py. It runs in the peer's own environment, and prints one number.

    PYTHON speed_peers.py dgl|pyg WORK ARRAYS MODEL WIDTH FANOUTS STEPS

Both peers sample with their C++ samplers, compute only the rows that the next layer needs, and aggregate with
one sparse product before the dense one.
"""

import os
import sys
import time
from itertools import cycle, pairwise

import numpy as np
import torch
from torch import nn

BATCH, CLASSES, K, WARM_UP = 1024, 47, 8, 3


class PygGraph:
    def __init__(self, indptr, indices):
        import pyg_lib

        self._sample, self.indptr, self.indices = pyg_lib.sampler.neighbor_sample, indptr, indices

    def blocks(self, seeds, fanouts):
        src, dst, nodes, _, by_hop, edges_by_hop = self._sample(
            self.indptr, self.indices, seeds, fanouts, csc=True, return_edge_id=False
        )
        within, edges = np.cumsum(by_hop), np.cumsum(edges_by_hop)
        indptr = torch._convert_indices_from_coo_to_csr(dst, int(within[-2]))
        hops = reversed(range(len(fanouts)))
        return nodes, [
            CsrBlock(indptr[: within[hop] + 1], src[: edges[hop]], within[hop + 1]) for hop in hops
        ]


class CsrBlock:
    def __init__(self, indptr, indices, sources):
        self.indptr, self.indices, self.rows, self.edges = indptr, indices, len(indptr) - 1, len(indices)
        self._shape = self.rows, int(sources)

    def mean(self, x):
        matrix = torch.sparse_csr_tensor(self.indptr, self.indices, torch.ones(self.edges), self._shape)
        return torch.sparse.mm(matrix, x, "mean")


class DglGraph:
    def __init__(self, indptr, indices):
        os.environ["DGLBACKEND"] = "pytorch"
        import dgl

        self._dgl, self.indptr, self.indices = dgl, indptr, indices
        self._graph = dgl.graph(("csc", (indptr, indices, torch.empty(0, dtype=torch.int64))))

    def blocks(self, seeds, fanouts):
        nodes, _, blocks = self._dgl.dataloading.NeighborSampler(fanouts[::-1]).sample(self._graph, seeds)
        return nodes, [DglBlock(self._dgl, block) for block in blocks]


class DglBlock:
    def __init__(self, dgl, block):
        self._dgl, self._block, self.rows, self.edges = dgl, block, block.num_dst_nodes(), block.num_edges()

    def mean(self, x):
        return self._dgl.ops.copy_u_mean(self._block, x)

    @property
    def indptr(self):
        return self._block.adj_tensors("csc")[0]

    @property
    def indices(self):
        return self._block.adj_tensors("csc")[1]


class MeanLayer(nn.Module):
    """GCN's cost with no degrees to look up, or with `root`, GraphSAGE."""

    def __init__(self, inputs, outputs, root):
        super().__init__()
        self.linear, self.root = (
            nn.Linear(inputs, outputs),
            nn.Linear(inputs, outputs, False) if root else None,
        )

    def forward(self, x, x_dst, block):
        out = self.linear(block.mean(x))
        return out + self.root(x_dst) if self.root else out


class Lgcl(nn.Module):
    """A fanout bounds the degrees, so all neighbourhoods fit one padded tensor."""

    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Linear((K // 2 + 1) * width, width) for _ in range(2))
        self.dropout = nn.Dropout(0.5)

    def forward(self, x, x_dst, block):
        indptr, degree = block.indptr, block.indptr.diff()[:, None]
        slots = torch.arange(max(K, int(degree.max())))
        rows = x.index_select(
            0, block.indices[(indptr[:-1, None] + slots).clamp(max=block.edges - 1)].flatten()
        )
        padding = torch.where(slots < K, 0, -torch.inf)[None, :, None]
        top = torch.where((slots < degree)[..., None], rows.view(block.rows, len(slots), -1), padding).topk(
            K, 1
        )
        grid = self.dropout(torch.cat([x_dst[:, None], top.values], 1))
        windows = grid.flatten(1).unfold(1, self.first.in_features, grid.shape[2])
        return torch.cat([x_dst, self.second(self.dropout(self.first(windows)).flatten(1))], 1)


class Model(nn.Module):
    def __init__(self, name, features, width, depth):
        super().__init__()
        sizes = [features, *[width] * (depth - 1), CLASSES]
        self.layers = nn.ModuleList(MeanLayer(*pair, name == "sage") for pair in pairwise(sizes))
        self.between, self.last = nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(0.5)), nn.Identity()
        if name == "lgcn":
            self.layers = nn.ModuleList([MeanLayer(features, width, False), Lgcl(width)])
            self.between, self.last = (
                nn.Identity(),
                nn.Sequential(nn.Dropout(0.5), nn.Linear(2 * width, CLASSES)),
            )

    def layer(self, number, x, x_dst, block):
        after = self.last if number == len(self.layers) - 1 else self.between
        return after(self.layers[number](x, x_dst, block))

    def forward(self, x, blocks):
        for number, block in enumerate(blocks):
            x = self.layer(number, x, x[: block.rows], block)
        return x


def seconds_each(steps, step):
    for _ in range(WARM_UP):
        step()
    began = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - began) / steps


def main(library, work, arrays, name, width, fanouts, steps):
    indptr, indices, x, y = (
        torch.from_numpy(np.load(f"{arrays}/{n}.npy")) for n in ("indptr", "indices", "x", "y")
    )
    graph, fanouts = (
        {"dgl": DglGraph, "pyg": PygGraph}[library](indptr, indices),
        list(map(int, fanouts.split(","))),
    )
    model, batches = (
        Model(name, x.shape[1], int(width), len(fanouts)),
        cycle(torch.randperm(len(x)).split(BATCH)[:-1]),
    )
    optimizer, edges = torch.optim.Adam(model.parameters(), 0.01, foreach=True), []

    def train():
        seeds = next(batches)
        nodes, blocks = graph.blocks(seeds, fanouts)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x.index_select(0, nodes), blocks), y[seeds]).backward()
        optimizer.step()

    if work == "train":
        return seconds_each(int(steps), train)
    torch.set_num_threads(1)
    seconds = seconds_each(int(steps), lambda: edges.append(graph.blocks(next(batches), fanouts)[1][0].edges))
    return 1e6 * seconds / np.mean(edges)  # for a million edges


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
