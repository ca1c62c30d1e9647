"""Compares the cut and balance of `prepare` with METIS on the whole graph, with shuffled ids.

    python scripts/benchmark_partition.py TABLES [TABLES ...]

Each folder holds edges.parquet and nodes.parquet with ids from 0. METIS balances nodes alone.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pymetis
import scipy.sparse

import lgcn_dist


def metis(src, dst, nodes, shards):
    src, dst = src[src != dst], dst[src != dst]
    ends = np.concatenate([src, dst]), np.concatenate([dst, src])
    matrix = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (nodes, nodes))
    found = pymetis.part_graph(shards, pymetis.CSRAdjacency(matrix.indptr, matrix.indices))
    edges = np.bincount(found.vertex_part, np.diff(matrix.indptr))
    return 2 * found.edge_cuts / matrix.nnz, edges.max() / edges.mean()


def compare(tables, shards, seed):
    nodes, edges = pq.read_table(tables / "nodes.parquet"), pq.read_table(tables / "edges.parquet")
    shuffled = np.random.default_rng(seed).permutation(len(nodes))
    src, dst = (shuffled[edges[end].to_numpy()] for end in ("src", "dst"))
    columns = {"id": shuffled[nodes["id"].to_numpy()], "features": np.ones(len(nodes))}
    with tempfile.TemporaryDirectory() as folder:
        data = {"nodes": f"{folder}/nodes", "edges": f"{folder}/edges", "partitions": shards}
        pq.write_table(pa.table(columns | {name: nodes[name] for name in ("label", "split")}), data["nodes"])
        pq.write_table(pa.table({"src": src, "dst": dst}), data["edges"])
        ours = lgcn_dist.prepare(data=data, output=folder)
    cut, edge_balance = metis(src, dst, len(nodes), shards)
    balance = " / ".join(f"{least:.2f}–{most:.2f}" for least, most in ours["balance"].values())
    return f"| {tables.name} | {cut:.1%} | {edge_balance:.2f} | {ours['edge_cut']:.1%} | {balance} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.getLogger("lgcn_dist").setLevel(logging.WARNING)
    print("| Graph | METIS: cut | Fullest shard: edges | Ours: cut | Nodes / edges / seeds |")
    print("|---|---|---|---|---|")
    for tables in args.tables:
        print(compare(tables, args.shards, args.seed), flush=True)


if __name__ == "__main__":
    main()
