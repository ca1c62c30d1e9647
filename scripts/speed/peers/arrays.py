"""A graph's tables as arrays. It relies on ids being the numbers from 0, which spares the peers a join."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse
import torch


def matrix_of(column):
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)


def read_tables(tables, with_edge_features=False):
    """Edges go both ways, without repeats or self-loops, as `prepare` leaves them."""
    nodes = pq.read_table(f"{tables}/nodes.parquet", read_dictionary=["split"])
    edges = pq.read_table(f"{tables}/edges.parquet", columns=["src", "dst"])
    order = np.empty(len(nodes), np.int64)
    order[nodes["id"].to_numpy()] = np.arange(len(nodes))
    src, dst = (edges[end].to_numpy().astype(np.int32) for end in ("src", "dst"))
    kept = src != dst
    src, dst = src[kept], dst[kept]
    one_way = scipy.sparse.csr_array((np.ones(len(src), bool), (src, dst)), (len(nodes), len(nodes)))
    matrix = one_way + one_way.T
    arrays = {
        "indptr": matrix.indptr.astype(np.int64),
        "indices": matrix.indices.astype(np.int64),
        "x": matrix_of(nodes["features"])[order],
    }
    if "label" in nodes.column_names:
        arrays["y"] = nodes["label"].to_numpy()[order]
        arrays |= {
            name: pc.equal(nodes["split"], name).to_numpy()[order] for name in ("train", "val", "test")
        }
    else:  # a graph's nodes are consecutive
        arrays["y"] = pq.read_table(f"{tables}/graphs.parquet")["label"].to_numpy().astype(np.int64)
        arrays["starts"] = np.searchsorted(nodes["graph_id"].to_numpy(), np.arange(len(arrays["y"]) + 1))
    if with_edge_features:  # noise, as in the tables, so it need not be matched to the merged edges
        width = pq.read_schema(f"{tables}/edges.parquet").field("edge_features").type.list_size
        arrays["edge_attr"] = np.random.default_rng(0).standard_normal((matrix.nnz, width), np.float32)
    return arrays


def write_arrays(tables):
    """What a peer would keep on disk between runs."""
    folder = Path(tables, "peer-arrays")
    if not folder.exists():
        (partial := folder.with_suffix(".partial")).mkdir(exist_ok=True)
        has_features = "edge_features" in pq.read_schema(f"{tables}/edges.parquet").names
        for name, array in read_tables(tables, has_features).items():
            np.save(partial / name, array)
        partial.rename(folder)


def load(tables, *names):
    return [torch.from_numpy(np.load(f"{tables}/peer-arrays/{name}.npy")) for name in names]
