"""The first script of a PyG user: Kipf and Welling's GCN on the whole graph, for 200 epochs.

PYTHON -m speed.peers.plain_gcn TABLES
"""

import sys

import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch.nn.functional import cross_entropy, dropout, normalize
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_undirected


def main(tables):
    nodes, edges = (pq.read_table(f"{tables}/{name}.parquet") for name in ("nodes", "edges"))
    x = torch.tensor(nodes["features"].combine_chunks().flatten().to_numpy()).view(len(nodes), -1)
    x, y = normalize(x, 1), torch.tensor(nodes["label"].to_numpy())
    train, val, test = (
        torch.tensor(pc.equal(nodes["split"], name).fill_null(False).to_numpy())
        for name in ("train", "val", "test")
    )
    edge_index = to_undirected(torch.stack([torch.tensor(edges[end].to_numpy()) for end in ("src", "dst")]))
    first, second = GCNConv(x.shape[1], 16, cached=True), GCNConv(16, int(y.max()) + 1, cached=True)
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.01, weight_decay=5e-4)

    def logits(training):
        hidden = first(dropout(x, 0.5, training), edge_index).relu()
        return second(dropout(hidden, 0.5, training), edge_index)

    best = 0, 0
    for _ in range(200):
        optimizer.zero_grad()
        cross_entropy(logits(True)[train], y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            is_right = (logits(False).argmax(1) == y).float()
        if is_right[val].mean() > best[1]:
            best = float(is_right[test].mean()), float(is_right[val].mean())
    print(*best)


if __name__ == "__main__":
    main(*sys.argv[1:])
