"""Prints the tables of docs/results.md.

    python scripts/benchmark_accuracy.py DATA

DATA holds the folders cora, citeseer, pubmed and amazon_photo, each with nodes.parquet and edges.parquet.
"""

import argparse
import logging
import statistics
import tempfile
from pathlib import Path

import lgcn_dist
from lgcn_dist.config import ClusterConfig
from lgcn_dist.runtime.placement import open_cluster

EXAMPLES = Path(__file__).parents[1] / "examples"
TWO_WORKERS = ("cluster.workers=2", "cluster.threads=1", "data.partitions=2")
FANOUTS = ("null", "15,10", "8,8")


def accuracy(tables, seeds, *settings):
    data = {table: tables / f"{table}.parquet" for table in ("nodes", "edges")}
    scores = []
    with tempfile.TemporaryDirectory() as store:
        for seed in range(seeds):
            result = lgcn_dist.train(
                *settings, f"data.store={store}", data=data, seed=seed, output=f"{store}/{seed}"
            )
            scores.append(100 * result["test"]["accuracy"])
    return f"{statistics.mean(scores):.1f} ({min(scores):.1f}–{max(scores):.1f})"


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    logging.getLogger("lgcn_dist").setLevel(logging.WARNING)

    print_row("Graph", "LGCN", "GCN")
    with open_cluster(ClusterConfig(workers=2)):
        for name in ("cora", "citeseer", "pubmed"):
            settings = (args.data / name, args.seeds, EXAMPLES / f"{name}.yaml", *TWO_WORKERS)
            print_row(name, *(accuracy(*settings, f"model.name={model}") for model in ("lgcn", "gcn")))

    print()
    print_row("amazon_photo", *(f"`sampler.fanout={fanout}`" for fanout in FANOUTS))
    for model in ("lgcn", "gcn"):
        settings = (args.data / "amazon_photo", args.seeds, f"model.name={model}", "train.steps=200")
        print_row(model.upper(), *(accuracy(*settings, f"sampler.fanout={fanout}") for fanout in FANOUTS))


if __name__ == "__main__":
    main()
