"""Our architectures, as plain torch and PyG layers on blocks."""

from itertools import pairwise

import torch
from torch import nn

from speed.work import DROPOUT, FRAMED, HEADS, K

_COST_OF_AN_EDGE = 10  # for each channel, in a matrix product's multiplications


class MeanLayer(nn.Module):
    """GCN's cost with no degrees to look up, or with `root`, GraphSAGE."""

    def __init__(self, inputs, outputs, root):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.root = nn.Linear(inputs, outputs, bias=False) if root else None

    def narrows_first(self, rows, sources, edges):
        outputs, inputs = self.linear.weight.shape
        return (sources - rows) * inputs * outputs < _COST_OF_AN_EDGE * edges * (inputs - outputs)

    def finish(self, mean, x_dst, is_narrowed):
        out = mean if is_narrowed else self.linear(mean)
        return out.add_(self.root(x_dst)) if self.root else out

    def forward(self, x, block):
        if self.narrows_first(block.rows, block.sources, block.edges):
            mean = block.mean(x @ self.linear.weight.T) + self.linear.bias
            return self.finish(mean, x[: block.rows], True)
        return self.finish(block.mean(x), x[: block.rows], False)


class MeanStack(nn.Module):
    def __init__(self, work, inputs, outputs):
        super().__init__()
        sizes = [inputs, *[work.width] * (len(work.fanouts) - 1), outputs]
        self.layers = nn.ModuleList(MeanLayer(*pair, work.model == "sage") for pair in pairwise(sizes))
        self.between = nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(DROPOUT))

    def forward(self, x, blocks):
        for layer, block in zip(self.layers[:-1], blocks, strict=False):
            x = self.between(layer(x, block))
        return self.layers[-1](x, blocks[-1])


class Lgcn(nn.Module):
    """A GCN embedding and one LGCL. A fanout bounds the degrees, so neighbourhoods fit one padded tensor."""

    def __init__(self, work, inputs, outputs):
        super().__init__()
        self.embedding, self.last = MeanLayer(inputs, work.width, False), nn.Linear(2 * work.width, outputs)
        self.first, self.second = (nn.Linear((K // 2 + 1) * work.width, work.width) for _ in range(2))
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x, blocks):
        x, block = self.embedding(x, blocks[0]), blocks[1]
        indptr, x_dst = block.indptr, x[: block.rows]
        degree = indptr.diff()[:, None]
        slots = torch.arange(max(K, int(degree.max())))
        neighbors = block.indices[(indptr[:-1, None] + slots).clamp(max=block.edges - 1)]
        rows = x.index_select(0, neighbors.flatten()).view(block.rows, len(slots), -1)
        padding = torch.where(slots < K, 0, -torch.inf)[None, :, None]
        top = torch.where((slots < degree)[..., None], rows, padding).topk(K, 1).values
        grid = self.dropout(torch.cat([x_dst[:, None], top], 1))
        windows = grid.flatten(1).unfold(1, self.first.in_features, grid.shape[2])
        added = self.second(self.dropout(self.first(windows)).flatten(1))
        return self.last(self.dropout(torch.cat([x_dst, added], 1)))


class Framed(nn.Module):
    """GAT or GINE."""

    def __init__(self, work, inputs, outputs, edge_channels):
        from torch_geometric.nn import GATConv, GINEConv

        super().__init__()
        width, self.is_gat = work.width, work.model == "gat"

        def conv():
            if self.is_gat:
                return GATConv(width, width // HEADS, HEADS, add_self_loops=False)
            update = nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, width))
            return GINEConv(update, edge_dim=edge_channels)

        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.convs = nn.ModuleList(conv() for _ in work.fanouts)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in work.fanouts)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x, blocks):
        x = self.dropout(self.first(x))
        for conv, norm, block in zip(self.convs, self.norms, blocks, strict=True):
            x_dst, edge_index = x[: block.rows], block.edge_index
            if self.is_gat:  # a block has no self-loops, so PyG need not look for them first
                edge_index = torch.cat([edge_index, torch.arange(block.rows).expand(2, -1)], 1)
            out = conv((x, x_dst), edge_index, block.edge_attr, size=(block.sources, block.rows))
            x = x_dst + self.dropout(norm(out).relu_())
        return self.last(x)


def model_of(work, inputs, outputs, edge_channels=None):
    if work.model in FRAMED:
        return Framed(work, inputs, outputs, edge_channels)
    return (Lgcn if work.model == "lgcn" else MeanStack)(work, inputs, outputs)
