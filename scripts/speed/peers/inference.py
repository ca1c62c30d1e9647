"""Exact inference, one layer at a time, in two forms.

`through_sampler` is the loop of DGL's and PyG's examples: a batch of nodes, all their neighbours from the
sampler, a gather and the layer. Here it has large batches, no `DataLoader` and one sparse product a batch.
`in_slices` leaves the sampler out, and multiplies slices of the adjacency matrix with the whole input.
"""

import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from speed.peers.arrays import load
from speed.peers.models import model_of
from speed.peers.samplers import GRAPHS
from speed.work import seconds_of_last

ALL_NEIGHBORS = [-1]
_BATCH = 1 << 14  # its rows stay under the size from which glibc maps fresh pages for each tensor


def through_sampler(graph, x, start, stop):
    nodes, (block,), _ = graph.sample(torch.arange(start, stop))
    return block.mean(x.index_select(0, nodes))


def in_slices(graph, x, start, stop):
    indptr = graph.indptr[start : stop + 1]
    return graph.block_of(indptr - indptr[0], graph.indices[indptr[0] : indptr[-1]]).mean(x)


@torch.no_grad()
def logits_of(model, graph, x, mean):
    for layer in model.layers:
        narrows = layer.narrows_first(len(x), len(x), len(graph.indices))
        sources, out = layer.linear(x) if narrows else x, torch.empty(len(x), layer.linear.out_features)
        for start in range(0, len(x), _BATCH):
            stop = min(start + _BATCH, len(x))
            rows = layer.finish(mean(graph, sources, start, stop), x[start:stop], narrows)
            out[start:stop] = rows if layer is model.layers[-1] else rows.relu_()
        x = out
    return x


def inference(library, tables, work, is_sliced):
    """From the arrays on disk to a Parquet file with the columns of `predict`."""

    def predict(folder):
        indptr, indices, x, y = load(folder, "indptr", "indices", "x", "y")
        model = model_of(work, x.shape[1], int(y.max()) + 1)
        graph = GRAPHS[library](indptr, indices, ALL_NEIGHBORS)
        chances = logits_of(model, graph, x, in_slices if is_sliced else through_sampler).softmax(1).numpy()
        columns = {
            "id": torch.arange(len(x)).numpy(),
            "prediction": chances.argmax(1),
            "probabilities": pa.FixedSizeListArray.from_arrays(chances.ravel(), chances.shape[1]),
        }
        pq.write_table(pa.table(columns), output.name, use_dictionary=False, write_statistics=False)

    with tempfile.NamedTemporaryFile() as output:
        return seconds_of_last(predict, *tables)
