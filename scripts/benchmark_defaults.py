"""Prints the tables of docs/results.md that set the default settings beside the baselines.

    python scripts/benchmark_defaults.py DATA FOLDER [--tables real sweep ...] [--graphs cora ...]

DATA holds a folder for each graph, with nodes.parquet and edges.parquet. The runs go to FOLDER, where a
second call finds the finished ones.
"""

import argparse
import itertools
import logging
import statistics
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import lgcn_dist

HOUSE_COLUMNS = (
    "longitude,latitude,housing_median_age,total_rooms,total_bedrooms,population,households,median_income,"
    "ocean_proximity"
)
FEW = {"data.columns.split": "split_few"}
# For each row, its metric and the settings that say how its tables are read.
GRAPHS = {
    "cora": ("accuracy", {}),
    "citeseer": ("accuracy", {}),
    "pubmed": ("accuracy", {}),
    "amazon_photo": ("accuracy", {}),
    "tolokers": ("roc_auc", {}),
    "flickr": ("accuracy", {}),
    "flickr:few": ("accuracy", FEW),
    "house": (
        "r2",
        {
            "data.columns.features": HOUSE_COLUMNS,
            "data.columns.label": "median_house_value",
            "data.target": "regression",
        },
    ),
    "coauthor_physics": ("accuracy", {}),
    "coauthor_physics:few": ("accuracy", FEW),
    "wiki_chameleon": ("r2", {"data.target": "regression", "data.target_transform": "log"}),
    "deezer_hu": ("micro_f1", {}),
    "twitch": ("roc_auc", {}),
}
BASELINES = ("constant", "own_features", "neighbor_means")
CLASSES, SWEEP_NODES, SWEEP_DEGREE = 5, 5000, 10
HOMOPHILY, LABELS = (0.1, 0.3, 0.6, 0.9), (20, None)  # None labels three fifths of the nodes
# A width, whether the features are sparse words, and the signal among their noise.
FEATURES = {
    "8 dense, clean": (8, False, 0.7),
    "200 dense, noisy": (200, False, 0.08),
    "2,000 sparse, clean": (2000, True, 0.35),
    "300 sparse, noisy": (300, True, 0.12),
}


def train(args, name, settings, seed):
    """Returns the result of a run, and the CPU seconds that it took the first time."""
    output = args.folder / name.replace(":", "-") / str(seed)
    began, seconds = time.process_time(), output.with_suffix(".seconds")
    result = lgcn_dist.train(
        settings, "cluster.threads=1", data={"store": args.folder / "graphs"}, seed=seed, output=output
    )
    if not seconds.exists():
        seconds.write_text(str(time.process_time() - began))
    return result, float(seconds.read_text())


def tables_in(folder):
    return {f"data.{table}": folder / f"{table}.parquet" for table in ("nodes", "edges")}


def mean_of(scores):
    spread = f" ± {100 * statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{100 * statistics.mean(scores):.2f}{spread}"


def row(args, name, settings, metric):
    results, seconds = zip(*(train(args, name, settings, seed) for seed in range(args.seeds)), strict=True)
    plain = [
        train(args, f"{name}-no-lgcl", settings | {"model.num_layers": 0}, seed)[0]["test"][metric]
        for seed in range(args.seeds if args.seeds_without_lgcl is None else args.seeds_without_lgcl)
    ]
    cells = [mean_of([result["test"][metric] for result in results]), mean_of(plain) if plain else ""]
    cells += [f"{100 * results[0]['baselines'][each]['test'][metric]:.2f}" for each in BASELINES]
    print(f"| {name} | {' | '.join(cells)} | {max(seconds):.0f} |", flush=True)


def head(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def real(args):
    head("Graph", "Default", "No LGCL", *BASELINES, "CPU seconds")
    for name in args.graphs:
        metric, settings = GRAPHS[name]
        row(args, name, tables_in(args.data / name.partition(":")[0]) | settings, metric)


def write_graph(folder, x, labels, splits, edges):
    folder.mkdir(parents=True, exist_ok=True)
    features = pa.FixedSizeListArray.from_arrays(x.astype(np.float32).reshape(-1), x.shape[1])
    nodes = {"id": np.arange(len(x)), "features": features, "label": labels, "split": splits}
    pq.write_table(pa.table(nodes), folder / "nodes.parquet")
    pq.write_table(pa.table({"src": edges[0], "dst": edges[1]}), folder / "edges.parquet")
    return tables_in(folder)


def random_splits(random, nodes):
    return random.choice(["train", "val", "test"], nodes, p=[0.6, 0.2, 0.2])


def large(args):
    """The edges are random, and a node's label is the largest of its first 47 features."""
    random = np.random.default_rng(0)
    x = random.standard_normal((args.nodes, 100), np.float32)
    edges = random.integers(args.nodes, size=(2, 15 * args.nodes))
    tables = write_graph(
        args.folder / "large", x, x[:, :47].argmax(1), random_splits(random, args.nodes), edges
    )
    head("Graph", "Default", "No LGCL", *BASELINES, "CPU seconds")
    row(args, "large", tables, "accuracy")


def planted_graph(random, homophily, labelled, width, is_sparse, signal):
    labels = np.arange(SWEEP_NODES) % CLASSES
    src = random.integers(SWEEP_NODES, size=SWEEP_NODES * SWEEP_DEGREE // 2)
    shift = np.where(random.random(len(src)) < homophily, 0, random.integers(1, CLASSES, len(src)))
    dst = random.integers(SWEEP_NODES // CLASSES, size=len(src)) * CLASSES + (labels[src] + shift) % CLASSES
    if is_sparse:  # twenty words, of which `signal` is the share that comes from the class's own
        topics = random.dirichlet(np.full(width, 0.1), CLASSES)
        x = random.multinomial(20, signal * topics[labels] + (1 - signal) / width)
    else:
        x = signal * random.normal(size=(CLASSES, width))[labels] + random.normal(size=(SWEEP_NODES, width))
    splits = random_splits(random, SWEEP_NODES)
    if labelled:
        splits = np.repeat(
            ["train", "val", "test"], [CLASSES * labelled, 500, SWEEP_NODES - 500 - CLASSES * labelled]
        )
    return x, labels, splits, np.stack([src, dst])


def scikit_learn(x, labels, splits, edges):
    """Returns the test accuracy of logistic regression. Validation decides on the neighbours' means."""
    adjacency = scipy.sparse.csr_array((np.ones(edges.shape[1]), edges), (len(x), len(x)))
    own = normalize(scipy.sparse.csr_array(x.astype(float)))
    means = normalize((adjacency + adjacency.T > 0).astype(float), "l1") @ own
    scores = []
    for inputs, strength in itertools.product((own, scipy.sparse.hstack([own, means], "csr")), (3, 30)):
        model = LogisticRegression(alpha=1 / strength, max_iter=300).fit(
            inputs[splits == "train"], labels[splits == "train"]
        )
        scores.append(
            [model.score(inputs[splits == split], labels[splits == split]) for split in ("val", "test")]
        )
    return max(scores)[1]


def sweep(args):
    """Each seed draws a graph. A cell is the default's accuracy, and its lead over the best baseline."""
    head("Features", "Labels", *(f"Homophily {share}" for share in args.homophily))
    for (kind, features), labelled in itertools.product(FEATURES.items(), LABELS):
        cells = []
        for homophily in args.homophily:
            name, scores = f"sweep/{features[0]}-{labelled}-{homophily}", []
            for seed in range(args.seeds):
                graph = planted_graph(np.random.default_rng(seed), homophily, labelled, *features)
                result, _ = train(
                    args, name, write_graph(args.folder / name / f"tables-{seed}", *graph), seed
                )
                baselines = (its["test"]["accuracy"] for its in result["baselines"].values())
                scores.append([result["test"]["accuracy"], *baselines, scikit_learn(*graph)])
            own, *others = 100 * np.mean(scores, axis=0)
            cells.append(f"{own:.1f} ({own - max(others):+.1f})")
        print(
            f"| {kind} | {f'{labelled} a class' if labelled else 'all'} | {' | '.join(cells)} |", flush=True
        )


TABLES = {"real": real, "sweep": sweep, "large": large}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--homophily", nargs="+", type=float, default=HOMOPHILY)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="of the large graph")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seeds-without-lgcl", type=int)
    args = parser.parse_args()
    logging.getLogger("lgcn_dist").setLevel(logging.ERROR)
    for table in args.tables:
        TABLES[table](args)


if __name__ == "__main__":
    main()
