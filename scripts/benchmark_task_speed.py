"""Takes each task through prepare, 100 steps and predict on large generated tables, and times each command.

    python scripts/benchmark_task_speed.py FOLDER [--only NAME ...] [KEY=VALUE ...]

The tables stay in FOLDER for the next time. `cluster.*` settings go to all three commands.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import measure

from lgcn_dist.datasets.synthetic import SyntheticGraph
from lgcn_dist.tables.predictions import vectors

COMMAND = (sys.executable, "-m", "lgcn_dist")
NODES, TOP_K_NODES, EDGES_OF_A_NODE = 1_000_000, 100_000, 5
GRAPHS, NODES_OF_A_GRAPH = 100_000, 20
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


def many_graphs() -> dict[str, pa.Table]:
    """Random trees, each labelled by the sign of one feature's sum."""
    random, ids = np.random.default_rng(0), np.arange(GRAPHS * NODES_OF_A_GRAPH)
    graphs, places = np.divmod(ids, NODES_OF_A_GRAPH)
    features, children = random.standard_normal((len(ids), 16), np.float32), ids[places > 0]
    parents = children - 1 - random.integers(places[children])
    edge_features = vectors(random.standard_normal((len(children), 4), np.float32))
    return {
        "nodes": pa.table({"id": ids, "graph_id": graphs, "features": vectors(features)}),
        "edges": pa.table({"src": parents, "dst": children, "edge_features": edge_features}),
        "graphs": pa.table({"graph_id": np.arange(GRAPHS), "label": np.bincount(graphs, features[:, 0]) > 0}),
    }


def write_tables() -> None:
    makers = {"large": lambda: one_graph(NODES), "small": lambda: one_graph(TOP_K_NODES), "many": many_graphs}
    for folder, make in makers.items():
        if not os.path.exists(folder):
            partial = tempfile.mkdtemp(dir=".")
            for name, table in make().items():
                pq.write_table(table, f"{partial}/{name}.parquet", row_group_size=1 << 17)
            os.rename(partial, folder)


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
    args = parser.parse_intermixed_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(args.folder)
    write_tables()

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
