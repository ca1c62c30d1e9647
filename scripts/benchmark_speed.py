"""Times training and sampling beside DGL and PyG, and prints the table of docs/performance.md.

    python scripts/benchmark_speed.py FOLDER --dgl-python DGL/bin/python --pyg-python PYG/bin/python

The peers need environments of their own; PyG's must have pyg-lib. The sides alternate, each in a new process.
Ours is the command, and its figures come from the run's metrics.jsonl.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from benchmark_scale import COMMAND, generated_tables
from measure import measure

import lgcn_dist
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.storage import Location

ALLOCATOR = ("env", "MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=100000000000")
BATCH = 1024
WORKLOADS = {  # work, model, width, fanouts, the peer's steps
    "lgcn": ("train", "lgcn", 128, "15,10", 12),
    "gcn": ("train", "gcn", 128, "15,10", 30),
    "sage": ("train", "sage", 128, "15,10", 30),
    "gcn-deep": ("train", "gcn", 256, "15,10,5", 5),
    "sage-deep": ("train", "sage", 256, "15,10,5", 5),
    "sampling": ("sample", "gcn", 128, "15,10", 50),
}
# The same model and the same work in a step as the peers'.
PLAIN = {
    "model": {"dropout": 0.5, "input_dropout": 0, "node_dropout": 0, "norm": "none", "residual": False},
    "sampler": {"batch_size": BATCH, "max_nodes": None},
    "train": {
        "averaging": 0,
        "consistency": 0,
        "weight_decay": 0,
        "eval_every": 10**9,
        "checkpoint_every": 10**9,
    },
}


def reader_of(graph):
    return closing(GraphReader(GraphAccess(graph, "benchmark", [range(len(graph.manifest.shards))], 0)))


def write_arrays(graph, folder):
    """The prepared graph, as the peers load it."""
    folder.mkdir(exist_ok=True)
    with reader_of(graph) as reader:
        edges, x, y = reader.read(
            ["neighbors", "numbers", "label"], np.arange(graph.manifest.nodes, dtype=np.int32)
        )
    for name, array in {"indptr": edges.offsets, "indices": edges.values, "x": x, "y": y}.items():
        np.save(folder / name, array if name == "x" else array.astype(np.int64))


def our_training(data, model, width, fanouts, steps):
    """Seconds a step, after the first ten."""
    model = {"name": model, "hidden_channels": width, "conv_channels": width, "degree_features": False}
    model["num_layers"] = 1 if model["name"] == "lgcn" else len(fanouts.split(","))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(
            json.dumps(PLAIN | {"data": data, "model": PLAIN["model"] | model})
        )
        settings = f"sampler.fanout={fanouts}", f"train.steps={10 + 4 * steps}", f"output={folder}/run"
        measured = measure(*COMMAND, "train", f"{folder}/config.json", *settings)
        first, *_, last = map(json.loads, Path(folder, "run", "metrics.jsonl").read_text().splitlines())
    return (last["elapsed"] - first["elapsed"]) / (last["step"] - first["step"]), measured.memory


def our_sampling(graph, fanouts, steps):
    """Seconds for a million edges."""
    bounds, order = Bounds(list(map(int, fanouts.split(",")))), np.random.permutation(graph.manifest.nodes)
    batches = order[: len(order) // BATCH * BATCH].astype(np.int32).reshape(-1, BATCH)[:steps]
    with reader_of(graph) as reader:
        for key in (0, 1):  # the first round maps the pages, as the peers' loading does
            began = time.perf_counter()
            edges = sum(len(bfs(reader, seeds, bounds, key).indices) for seeds in batches)
    return 1e6 * (time.perf_counter() - began) / edges, None


def cell(rounds):
    times, memory = [1000 * seconds for seconds, _ in rounds], rounds[0][1]
    return f"{statistics.median(times):.1f} ({min(times):.1f}–{max(times):.1f})" + (
        f", {memory:.1f} GB" if memory else ""
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dgl-python", required=True)
    parser.add_argument("--pyg-python", required=True)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=15_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    args = parser.parse_args()
    tables = generated_tables(args.folder, args.nodes, args.edges)
    data = {
        "nodes": f"{tables}/nodes.parquet",
        "edges": f"{tables}/edges.parquet",
        "store": f"{tables}/graphs",
    }
    graph = PreparedGraph.find(Location.of(lgcn_dist.prepare(data=data)["graph"]))
    write_arrays(graph, arrays := Path(tables, "arrays"))

    def peer(library, prefix, work, *rest):
        python, script = getattr(args, f"{library}_python"), Path(__file__).with_name("speed_peers.py")
        measured = measure(*prefix, python, "-W", "ignore", script, library, work, arrays, *rest)
        return float(measured.stdout.split()[-1]), measured.memory

    peers = [(library, prefix) for prefix in ((), ALLOCATOR) for library in ("dgl", "pyg")]
    print(
        "| ms | lgcn_dist | DGL | PyG | DGL, allocator | PyG, allocator | Ratio | With allocator |\n"
        + "|---" * 8
        + "|"
    )
    for name in args.only:
        work, *rest = WORKLOADS[name]
        found = [[] for _ in range(1 + len(peers))]
        for _ in range(args.rounds):
            found[0].append(our_training(data, *rest) if work == "train" else our_sampling(graph, *rest[2:]))
            for rounds, (library, prefix) in zip(found[1:], peers, strict=True):
                rounds.append(peer(library, prefix, work, *rest))
        ours, *theirs = (statistics.median(seconds for seconds, _ in rounds) for rounds in found)
        ratios = (f"{min(some) / ours:.1f}×" for some in (theirs[:2], theirs))
        print(f"| {' | '.join([name, *map(cell, found), *ratios])} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
