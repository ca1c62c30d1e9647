"""Prints the tables of docs/results.md.

    python scripts/benchmark_accuracy.py DATA FOLDER [--graphs cora ...] [--tables examples ...]

DATA holds a folder for each graph, with nodes.parquet and edges.parquet. The runs go to FOLDER, where a
second call finds the finished ones.
"""

import argparse
import logging
import statistics
from pathlib import Path

import lgcn_dist

EXAMPLES = Path(__file__).parents[1] / "examples"
CITATIONS = ("cora", "citeseer", "pubmed")
GRAPHS = (*CITATIONS, "amazon_photo", "tolokers")
CONFIGS = {name: EXAMPLES / f"{name}.yaml" for name in GRAPHS} | {"tolokers": EXAMPLES / "tolokers_lgcn.yaml"}
METRICS = {"tolokers": "roc_auc"}
# Smaller batches take more steps, and their weights are averaged over more.
A_TENTH = {
    "pubmed": "",  # as its example has it
    "amazon_photo": "sampler.max_nodes=765 sampler.batch_size=64 train.steps=1000 "
    "train.eval_every=20 train.patience=400",
    "tolokers": "sampler.max_nodes=1175 sampler.batch_size=256 model.dropout=0.1 train.lr=0.01 "
    "train.averaging=0.995 train.steps=5000 train.eval_every=250 train.patience=null",
}
# For each table, its graphs and its columns. A column is the settings that it adds to the graph's example.
TABLES = {
    "examples": (CITATIONS, {"LGCN": "", "No LGCL": "model.num_layers=0", "GCN": "model.name=gcn"}),
    "many-labels": (("amazon_photo", "tolokers"), {"LGCN": "", "No LGCL": "model.num_layers=0"}),
    "replaced": (("tolokers",), {"GCN layers for the LGCLs": "model.num_layers=0 model.hops=4"}),
    "k": (("pubmed",), {f"k = {k}": f"model.k={k}" * (k != 4) for k in (2, 4, 8, 16)}),
    "depth": (("pubmed",), {f"{n} LGCLs": f"model.num_layers={n}" * (n != 1) for n in (0, 1, 2, 4, 8)}),
    "sub-graphs": (tuple(A_TENTH), {"Whole graph": {"pubmed": "sampler.max_nodes=null"}, "A tenth": A_TENTH}),
}


def run(args, graph, settings, seed):
    """Returns the test score in percent."""
    data = {table: args.data / graph / f"{table}.parquet" for table in ("nodes", "edges")}
    sources = [CONFIGS[graph], *settings.split()]
    output = args.folder / graph / f"example {settings}" / str(seed)
    result = lgcn_dist.train(
        *sources, "cluster.threads=1", data=data | {"store": args.folder / "graphs"}, seed=seed, output=output
    )
    return 100 * result["test"][METRICS.get(graph, "accuracy")]


def cell(args, graph, settings):
    settings = settings.get(graph, "") if isinstance(settings, dict) else settings
    scores = [run(args, graph, settings, seed) for seed in range(args.seeds)]
    return f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    args = parser.parse_args()
    logging.getLogger("lgcn_dist").setLevel(logging.WARNING)
    for graphs, columns in map(TABLES.get, args.tables):
        print(f"\n| Graph | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
        for graph in (name for name in graphs if name in args.graphs):
            cells = (cell(args, graph, settings) for settings in columns.values())
            print(f"| {graph} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
