"""Plain PyG models for benchmark_tasks.py, with the layers, sizes and inputs that a config names.

Nodes and links train on the whole graph at each step, and graphs in shuffled batches.
"""

import copy
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp
import torch
from task_sets import LabelledSet, LinkSet, Tables, matrix_of
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout, mse_loss, softplus
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GATConv, GCNConv, GINConv, GINEConv, SAGEConv
from torch_geometric.nn.resolver import aggregation_resolver
from torch_geometric.utils import degree, subgraph, to_undirected

from lgcn_dist.config import Config, ModelConfig

Outputs = Callable[[str], np.ndarray]  # of a split

_WORDS = 1000  # so many features are a bag of words
_NEGATIVES = 128  # of a step; all its edges share them


class SparseSAGEConv(SAGEConv):
    """The same layer. PyG's `EdgeIndex` keeps the transpose that a sparse tensor makes anew at each step."""

    SUPPORTS_FUSED_EDGE_INDEX = True

    def message_and_aggregate(self, edge_index: EdgeIndex, x: tuple[Tensor, Tensor]) -> Tensor:
        count = edge_index.get_csc()[0][0].diff().clamp(min=1)
        return edge_index.matmul(x[0], transpose=True) / count[:, None]


def _conv(model: ModelConfig, inputs: int, outputs: int, edge_channels: int) -> nn.Module:
    if model.name == "mpnn":
        update = nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Linear(outputs, outputs))
        return GINEConv(update, edge_dim=edge_channels) if edge_channels else GINConv(update)
    if model.name == "gat":
        return GATConv(inputs, outputs // model.heads, model.heads)
    return {"gcn": GCNConv, "sage": SparseSAGEConv}[model.name](inputs, outputs)


class Gnn(nn.Module):
    def __init__(self, model: ModelConfig, graph: Data, outputs: int) -> None:
        super().__init__()
        self.model, hidden, inputs = (
            model,
            model.hidden_channels,
            graph.x.shape[1] + int(model.node_embedding),
        )
        self.learned = nn.Parameter(0.1 * torch.randn(graph.num_nodes, int(model.node_embedding)))
        self.is_framed = model.residual or model.name in ("gat", "mpnn")
        widths = [inputs, *[hidden] * (model.num_layers - 1), outputs]
        if self.is_framed:
            self.first, self.last = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
            widths = [hidden] * len(widths)
        self.convs = nn.ModuleList(
            _conv(model, *sizes, graph.num_edge_features) for sizes in itertools.pairwise(widths)
        )
        self.norms = nn.ModuleList(
            nn.LayerNorm(hidden) if model.norm == "layer" else nn.Identity() for _ in self.convs
        )

    def _drop(self, x: Tensor, rate: float) -> Tensor:
        if x.layout == torch.sparse_csr:
            return torch.sparse_csr_tensor(
                x.crow_indices(), x.col_indices(), self._drop(x.values(), rate), x.shape
            )
        return dropout(x, rate, self.training)

    def forward(self, graph: Data) -> Tensor:
        x = torch.cat([graph.x, self.learned], 1) if self.model.node_embedding else graph.x
        x = self._drop(x, self.model.input_dropout)
        x = self._drop(self.first(x), self.model.dropout) if self.is_framed else x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            out = conv(x, graph.edge_index, *([graph.edge_attr] if "edge_attr" in graph else []))
            if conv is self.convs[-1] and not self.is_framed:
                return out
            out = self._drop(norm(out).relu(), self.model.dropout)
            x = x + out if self.model.residual else out
        return self.last(x)


def _standardised(values: np.ndarray, fitted_on: np.ndarray) -> Tensor:
    spread = fitted_on.std(axis=0)
    return torch.tensor((values - fitted_on.mean(axis=0)) / np.where(spread > 0, spread, 1)).float()


def _inputs(tables: Tables, model: ModelConfig, edge_index: Tensor) -> sp.csr_array:
    """Dense features are standardised. Those that are bags of words stay as they are."""
    x = tables.features
    if 0 < x.shape[1] < _WORDS:
        x = sp.csr_array(_standardised(x.toarray(), x.toarray()).numpy())
    if model.degree_features:
        count = degree(edge_index[1], tables.nodes)[:, None]
        x = sp.hstack([x, torch.cat([count.log1p() / 2, (count + 1).rsqrt()], 1).numpy()], "csr")
    return x


def _sorted(edge_index: Tensor, nodes: int) -> EdgeIndex:
    return EdgeIndex(edge_index.contiguous(), sparse_size=(nodes, nodes)).sort_by("col").values


def _whole_graph(x: sp.csr_array, edge_index: Tensor) -> Data:
    if x.shape[1] < _WORDS:
        rows = torch.from_numpy(x.toarray())
    else:
        rows = torch.sparse_csr_tensor(x.indptr, x.indices, x.data, x.shape)
    return Data(x=rows, edge_index=_sorted(edge_index, len(rows)))


def _fit(network: nn.Module, losses: Iterator[Tensor], outputs: Outputs, tables, config: Config) -> Outputs:
    """Keeps the weights with the best validation score, as `train` does."""
    train, best, best_step = config.train, -np.inf, 0
    optimizer = torch.optim.Adam(network.parameters(), train.lr, weight_decay=train.weight_decay, fused=True)
    metric = "rmse" if train.metric == "loss" and tables.kind == "regression" else train.metric
    outputs = torch.no_grad()(outputs)
    for step in range(1, train.steps + 1):
        network.train()
        optimizer.zero_grad()
        next(losses).backward()
        optimizer.step()
        if step % int(train.eval_every) == 0:
            network.eval()
            merit = tables.scores(outputs("val"), "val")[metric] * (-1 if metric in ("rmse", "loss") else 1)
            if merit > best:
                best, best_step, weights = merit, step, copy.deepcopy(network.state_dict())
            if train.patience is not None and step - best_step >= int(train.patience):
                break
    network.eval().load_state_dict(weights)
    return outputs


class _Target:
    def __init__(self, tables: LabelledSet) -> None:
        self.is_value, self.known = tables.kind == "regression", tables.labels[tables.splits == "train"]
        self.y = (
            _standardised(tables.labels, self.known) if self.is_value else torch.tensor(tables.labels).float()
        )

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return (mse_loss if self.is_value else binary_cross_entropy_with_logits)(output, y) * y.shape[1]

    def decode(self, output: Tensor) -> np.ndarray:
        return (
            output.numpy() * self.known.std() + self.known.mean()
            if self.is_value
            else output.sigmoid().numpy()
        )


def node_peer(tables: LabelledSet, config: Config) -> Outputs:
    edge_index, target = to_undirected(torch.tensor(tables.ends)), _Target(tables)
    x, is_train = _inputs(tables, config.model, edge_index), torch.tensor(tables.splits == "train")
    graph = seen = _whole_graph(x, edge_index)
    if config.data.inductive:
        seen = _whole_graph(x[is_train.numpy()], subgraph(is_train, edge_index, relabel_nodes=True)[0])
    network, rows = (
        Gnn(config.model, graph, target.y.shape[1]),
        slice(None) if config.data.inductive else is_train,
    )
    losses = (target.loss(network(seen)[rows], target.y[is_train]) for _ in itertools.count())
    return _fit(network, losses, lambda _: target.decode(network(graph)), tables, config)


def graph_peer(tables: LabelledSet, config: Config) -> Outputs:
    model, target, edge_index = config.model, _Target(tables), torch.tensor(tables.ends)
    whole = Data(edge_index=torch.cat([edge_index, edge_index.flip(0)], 1))
    whole.x = torch.from_numpy(_inputs(tables, model, whole.edge_index).toarray())
    if (
        model.name == "mpnn"
        and config.data.columns.edge_features
        and "edge_features" in tables.edges.schema.names
    ):
        values = matrix_of(tables.edges["edge_features"])
        whole.edge_attr = _standardised(values, values).repeat(2, 1)
    graph_ids = torch.tensor(tables.column("nodes", "graph_id").to_numpy())
    graphs = [whole.subgraph(graph_ids == row).update({"y": y[None]}) for row, y in enumerate(target.y)]
    rows = {split: np.flatnonzero(tables.splits == split) for split in ("train", "val", "test")}
    batches = {split: Batch.from_data_list([graphs[row] for row in own]) for split, own in rows.items()}

    hidden, pool = model.hidden_channels, aggregation_resolver(model.readout)
    gnn = Gnn(model, whole, hidden)
    head = nn.Sequential(
        nn.Linear(hidden, hidden), nn.ReLU(), nn.Dropout(model.dropout), nn.Linear(hidden, 1)
    )

    def forward(batch: Batch) -> Tensor:
        return head(pool(gnn(batch), batch.batch, dim_size=batch.num_graphs))

    def outputs(split: str) -> np.ndarray:
        output = np.zeros(tables.labels.shape)
        output[rows[split]] = target.decode(forward(batches[split]))
        return output

    loader = DataLoader([graphs[row] for row in rows["train"]], config.sampler.batch_size, shuffle=True)
    losses = (target.loss(forward(batch), batch.y) for _ in itertools.count() for batch in loader)
    return _fit(nn.ModuleList([gnn, head]), losses, outputs, tables, config)


def link_peer(tables: LinkSet, config: Config, hidden_share: float = 0) -> Outputs:
    """With `hidden_share`, a step learns from that share of the edges, and the others pass its messages."""
    edges, width = torch.tensor(tables.edges_of("train")), config.model.hidden_channels
    graph = _whole_graph(_inputs(tables, config.model, edges), edges)
    network = Gnn(config.model, graph, width * (1 + config.data.directed))
    network.bias = nn.Parameter(torch.zeros(1))
    both_ways = edges if config.data.directed else edges.sort(0).values
    pair_of_edge = both_ways.unique(dim=1, return_inverse=True)[1]

    def loss() -> Tensor:
        is_hidden = (torch.rand(len(pair_of_edge)) < hidden_share)[pair_of_edge]
        z = network(Data(x=graph.x, edge_index=_sorted(edges[:, ~is_hidden], tables.nodes)))
        src, dst = edges[:, is_hidden] if hidden_share else edges
        others = torch.randint(tables.nodes, (_NEGATIVES,))
        sources, destinations = z[:, :width].index_select(0, src), z[:, -width:]
        positive = (sources * destinations.index_select(0, dst)).sum(1) + network.bias
        negative = sources @ destinations[others].T + network.bias
        return softplus(-positive).mean() + softplus(negative).mean()

    def outputs(split: str) -> np.ndarray:
        z = network(graph)
        return (z[:, :width] @ z[:, -width:].T).numpy()[*tables.pairs[split]]

    return _fit(network, (loss() for _ in itertools.count()), outputs, tables, config)


PEERS = {"node": node_peer, "graph": graph_peer, "link": link_peer}
