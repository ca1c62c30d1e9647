"""A training step of each task. A task gives its modules, and an endless series of losses."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, softplus

from speed.peers.arrays import load
from speed.peers.models import model_of
from speed.peers.samplers import GRAPHS, PygBlock
from speed.work import DROPOUT, LEARNING_RATE, NEGATIVES, seconds_each, seconds_of_a_million


def batches(examples, size):
    """Epochs in steps of equal size, as ours are."""
    while True:
        yield from examples[torch.randperm(len(examples))].tensor_split(-(-len(examples) // size))


def stepper(model, losses):
    quickest = {"fused" if torch.__version__ >= "2.4" else "foreach": True}
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, **quickest)

    def step():
        optimizer.zero_grad()
        next(losses).backward()
        optimizer.step()

    return step


def node_losses(model, graph, x, y, seeds_of_steps):
    for seeds in seeds_of_steps:
        nodes, blocks, _ = graph.sample(seeds)
        yield cross_entropy(model(x.index_select(0, nodes), blocks), y[seeds])


def _node_task(library, tables, work):
    indptr, indices, x, y = load(tables, "indptr", "indices", "x", "y")
    edge_attr = load(tables, "edge_attr") if work.model == "mpnn" else []
    graph = GRAPHS[library](indptr, indices, work.fanouts, *edge_attr)
    model = model_of(work, x.shape[1], int(y.max()) + 1, *(attr.shape[1] for attr in edge_attr))
    return model, node_losses(model, graph, x, y, batches(torch.arange(len(x)), work.batch))


def _link_task(library, tables, work):
    """Less work than ours, which also hides a batch's edges and masks negatives that are edges."""
    indptr, indices, x = load(tables, "indptr", "indices", "x")
    graph, model = GRAPHS[library](indptr, indices, work.fanouts), model_of(work, x.shape[1], work.width)

    def losses():
        while True:
            edges = torch.randint(len(indices), (work.batch,))
            ends = torch.searchsorted(indptr, edges, right=True) - 1, indices[edges]
            seeds, places = torch.cat([*ends, torch.randint(len(x), (NEGATIVES,))]).unique(
                return_inverse=True
            )
            nodes, blocks, _ = graph.sample(seeds)
            src, dst, others = (
                model(x.index_select(0, nodes), blocks).index_select(0, places).split(work.batch)
            )
            yield softplus(-(src * dst).sum(1)).mean() + softplus(src @ others.T).mean()

    return model, losses()


def _ranges(starts, stops):
    """All their numbers, and the range of each."""
    sizes = stops - starts
    owners = torch.repeat_interleave(sizes)
    return torch.arange(len(owners)) + (stops - sizes.cumsum(0))[owners], owners


def _graph_task(_library, tables, work):
    """A batch is cut from one large graph, which is several times quicker than PyG's `DataLoader`."""
    from torch_geometric.nn import global_mean_pool

    indptr, indices, x, y, starts, attr = load(tables, "indptr", "indices", "x", "y", "starts", "edge_attr")
    width = work.width
    model = model_of(work, x.shape[1], width, attr.shape[1])
    head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(width, 2))

    def losses():
        for graphs in batches(torch.arange(len(y)), work.batch):
            nodes, owners = _ranges(starts[graphs], starts[graphs + 1])
            edges, rows = _ranges(indptr[nodes], indptr[nodes + 1])
            offsets = torch._convert_indices_from_coo_to_csr(rows, len(nodes))
            block = PygBlock(offsets, indices[edges] - nodes[rows] + rows, len(nodes), attr[edges])
            out = model(x.index_select(0, nodes), [block] * len(work.fanouts))
            yield cross_entropy(head(global_mean_pool(out, owners, len(graphs))), y[graphs])

    return nn.ModuleList([model, head]), losses()


def step(library, tables, work, seconds):
    task = {"node": _node_task, "link": _link_task, "graph": _graph_task}[work.task]
    return seconds_each(stepper(*task(library, tables, work)), seconds)


def sampling(library, tables, work, seconds):
    torch.set_num_threads(1)
    graph = GRAPHS[library](*load(tables, "indptr", "indices"), work.fanouts)
    seeds = batches(torch.arange(len(graph.indptr) - 1), work.batch)
    return seconds_of_a_million(lambda: graph.sample(next(seeds))[2], seconds)
