"""Takes each task through prepare, 100 steps and predict on large generated tables, and times each command.

    python scripts/benchmark_task_speed.py FOLDER [--only NAME ...] [KEY=VALUE ...]

The tables stay in FOLDER for the next time. `cluster.*` settings go to all three commands.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from generated import kept_tables, random_trees
from measure import COMMAND, measure

from lgcn_dist.datasets.synthetic import SyntheticGraph

EDGES_OF_A_NODE = 5
LABELS = 32

LARGE = ("data.nodes=large/nodes.parquet", "data.edges=large/edges.parquet")
SMALL = ("data.nodes=small/nodes.parquet", "data.edges=small/edges.parquet")
MANY = tuple(f"data.{table}=many/{table}.parquet" for table in ("nodes", "edges", "graphs"))
CASES = {  # the settings, and the options of predict
    "binary": ((*LARGE, "data.columns.label=flag"), ()),
    "multi-label": ((*LARGE, "data.columns.label=tags"), ()),
    "regression": ((*LARGE, "data.columns.label=amount"), ()),
    "link-pairs": ((*LARGE, "task=link"), ("--pairs", "large/pairs.parquet")),
    "link-featureless": ((LARGE[1], "task=link"), ("--embeddings",)),
    "link-top-k": ((*SMALL, "task=link"), ("--top-k", 10)),
    "graph": ((*MANY, "task=graph", "model.name=mpnn"), ()),
}


def one_graph(nodes: int) -> dict[str, pa.Table]:
    graph, random = SyntheticGraph(nodes, EDGES_OF_A_NODE * nodes), np.random.default_rng(0)
    table = pa.Table.from_batches(graph.node_batches())
    classes = table["label"].to_numpy()
    tags = np.column_stack([classes, random.integers(graph.classes, LABELS, size=nodes)])
    labels = {
        "flag": classes == 0,
        "tags": pa.ListArray.from_arrays(np.arange(nodes + 1) * tags.shape[1], tags.ravel()),
        "amount": classes + random.standard_normal(nodes),
    }
    return {
        "nodes": pa.table({name: table[name] for name in ("id", "features", "split")} | labels),
        "edges": pa.Table.from_batches(graph.edge_batches()),
        "pairs": pa.table({end: random.integers(nodes, size=nodes) for end in ("src", "dst")}),
    }


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def timed(*arguments: object) -> tuple[str, float]:
    """Wall and CPU seconds as a cell, and the peak memory."""
    before, measured = children_cpu_seconds(), measure(*COMMAND, *arguments)
    return f"{measured.seconds:.1f} ({children_cpu_seconds() - before:.1f})", measured.memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    args = parser.parse_intermixed_args()
    (folder := args.folder / f"tasks-{args.nodes}").mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    kept_tables("large", lambda: one_graph(args.nodes))
    kept_tables("small", lambda: one_graph(args.nodes // 10))
    kept_tables("many", lambda: random_trees(args.nodes // 10))

    cluster = [setting for setting in args.settings if setting.startswith("cluster.")]
    print("| Task | prepare | train | predict | Peak memory, GB |\n|---|---|---|---|---|")
    for name in args.only:
        own, options = CASES[name]
        with tempfile.TemporaryDirectory(dir=".") as run:
            settings = (*own, f"output={run}", "train.steps=100", "train.eval_every=100", *args.settings)
            cells, memory = zip(
                timed("prepare", *settings),
                timed("train", *settings),
                timed("predict", run, "--output", f"{run}/predictions", *options, *cluster),
                strict=True,
            )
        print(f"| {name} | {' | '.join(cells)} | {max(memory):.2f} |", flush=True)


if __name__ == "__main__":
    main()
