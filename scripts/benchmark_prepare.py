"""Times `prepare` against DGL's `partition_graph` on the same generated graph, with 4 parts each.

    python scripts/benchmark_prepare.py FOLDER --dgl-python DGL/bin/python

DGL needs an environment of its own, with pyarrow. Its time is that of the one call, with the graph
already in memory; ours is that of the whole command, reading Parquet included.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from generated import generated_tables
from measure import COMMAND, measure, table_settings

PARTS = 4
PEER = """
import os, sys, time
os.environ["DGLBACKEND"] = "pytorch"
import dgl, pyarrow.parquet as pq, torch

tables, output, parts = sys.argv[1:]
nodes, edges = (pq.read_table(f"{tables}/{name}.parquet") for name in ("nodes", "edges"))
ends = tuple(torch.tensor(edges[end].to_numpy()) for end in ("src", "dst"))
graph = dgl.remove_self_loop(dgl.to_bidirected(dgl.graph(ends, num_nodes=len(nodes))))
nodes = nodes.sort_by("id")
graph.ndata["x"] = torch.tensor(nodes["features"].combine_chunks().flatten().to_numpy()).view(len(nodes), -1)
graph.ndata["y"] = torch.tensor(nodes["label"].to_numpy())
del nodes, edges, ends
began = time.monotonic()
dgl.distributed.partition_graph(graph, "graph", int(parts), output, part_method="metis")
print(time.monotonic() - began)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--dgl-python", required=True)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=15_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tables = generated_tables(args.folder, args.nodes, args.edges)
    data = table_settings(tables)

    rounds = {"DGL": [], "lgcn_dist": []}
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory(dir=args.folder) as output:
            peer = measure(args.dgl_python, "-c", PEER, tables, Path(output, "dgl"), PARTS)
            rounds["DGL"].append(peer._replace(seconds=float(peer.stdout.split()[-1])))
            ours = measure(
                *COMMAND, "prepare", *data, f"data.partitions={PARTS}", f"output={output}", "--json"
            )
            rounds["lgcn_dist"].append(ours)

    print("| | Seconds | Peak memory, GB | With mapped files, GB |\n|---|---|---|---|")
    medians = [[statistics.median(one[i] for one in found) for i in range(3)] for found in rounds.values()]
    ratios = [theirs / own for theirs, own in zip(*medians, strict=True)]
    for name, figures in zip([*rounds, "Ratio"], [*medians, ratios], strict=True):
        print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")
    print("\nlgcn_dist:", {key: json.loads(ours.stdout)[key] for key in ("edge_cut", "balance")})


if __name__ == "__main__":
    main()
