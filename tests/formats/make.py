"""Writes a fixture of what this version stores: `python -m tests.formats.make NAME [FOLDER]...`.

Without folders it holds them all. A fixture is never written again. Later versions must open it as it is.
"""

import contextlib
import json
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lgcn_dist
from lgcn_dist.jobs.run_folder import MetricsLog
from tests.graphs import matrix_of, vector_column, with_column
from tests.task_tables import graph_tables, link_tables, node_tables, written

SMALL = {"model.hidden_channels": 4, "train.steps": 4, "train.eval_every": 2, "cluster.threads": 1}
WORK = "/tmp/lgcn-fixture"  # stored settings name their folders, which must not exist when a test runs
SIZES = {"nodes": 40, "edges": 100}


def mixed_nodes():
    tables = node_tables(**SIZES)
    nodes, x = tables["nodes"], np.tile(matrix_of(tables["nodes"]["features"]), 8)
    nodes = with_column(nodes, "features", vector_column(x * (x > 1.5)))
    nodes = with_column(with_column(nodes, "city", ["Lyon", "Oslo"] * 20), "age", [None, 30, 41, 52] * 10)
    return tables | {"nodes": nodes}


def dates(days):
    return pa.array(np.datetime64("2024-01-01") + days.astype("timedelta64[D]"))


def dated_tables(nodes=40, cities=("Lyon", "Oslo"), seed=0):
    tables, random = node_tables(nodes=nodes, edges=100, seed=seed), np.random.default_rng(seed)
    columns = {
        "city": random.choice(cities, nodes),
        "joined": dates(random.integers(300, size=nodes) + 20 * seed),
        "visits": pa.array(np.exp(random.normal(2, 2, nodes)).round(), mask=random.random(nodes) < 0.1),
        "last_seen": 1_700_000_000 + random.integers(1000, size=nodes),
    }
    for name, values in columns.items():
        tables["nodes"] = with_column(tables["nodes"], name, values)
    since = dates(random.integers(300, size=len(tables["edges"])))
    return tables | {"edges": with_column(tables["edges"], "since", since)}


def worded_tables():
    """Text, tags, and numbers that are written as strings."""
    tables, random = dated_tables(), np.random.default_rng(0)
    words = [random.choice(["red", "green", "blue", "small", "large"], 2).tolist() for _ in range(40)]
    columns = {
        "bio": list(map(" ".join, words)),
        "tags": words,
        "price": random.random(40).round(2).astype(str),
    }
    for name, values in columns.items():
        tables["nodes"] = with_column(tables["nodes"], name, values)
    return tables


def relabelled(labels):
    tables = node_tables(nodes=len(labels), edges=2 * len(labels))
    return tables | {"nodes": with_column(tables["nodes"], "label", labels)}


def timed_links():
    tables = link_tables(40, 150, 4)
    days = np.random.default_rng(0).integers(300, size=len(tables["edges"]))
    return tables | {"edges": with_column(tables["edges"].drop_columns("split"), "time", dates(days))}


def repeated_edges():
    """Some edges come twice, and some in both directions."""
    tables = node_tables(**SIZES)
    edges = tables["edges"]
    reverse = edges[20:40].rename_columns({"src": "dst", "dst": "src"}).select(edges.column_names)
    return tables | {"edges": pa.concat_tables([edges, edges[:30], reverse])}


def runs():
    """Between them they use every array, model and target."""
    mixed = {"data.columns.features": ["features", "city", "age"], "data.partitions": 2}
    dated = {
        "data.columns.features": ["features", "city", "joined", "visits", "last_seen"],
        "data.columns.edge_features": ["edge_features", "since"],
    }
    weighted = {"data.columns.weight": "weight"}
    worded = {"data.columns.features": ["joined", "visits", "tags", "price"], "data.columns.text": ["bio"]}
    random = np.random.default_rng(0)
    flags = vector_column(random.choice([0, 1, np.nan], (40, 3), p=[0.45, 0.45, 0.1]))
    return {
        "lgcn": (mixed_nodes(), mixed | {"model.conv_channels": 2, "model.k": 2}),
        "smoothed": (
            node_tables("binary", **SIZES),
            {"model.residual": False, "model.norm": "none", "model.hops": 2, "model.conv_channels": 2},
        ),
        "sage": (node_tables("multilabel", **SIZES), {"model.name": "sage", "data.inductive": True}),
        "gat": (node_tables("binary", **SIZES), {"model.name": "gat", "data.precision": "fp16"}),
        "links": (
            link_tables(40, 150, 4) | {"nodes": None},
            weighted | {"task": "link", "model.name": "gcn", "model.node_embedding": 2},
        ),
        "graphs": (graph_tables("regression", 12), {"task": "graph", "model.name": "mpnn"}),
        "timed": (timed_links(), {"task": "link", "data.columns.timestamp": "time"}),
        "directed": (repeated_edges(), {"data.directed": True}),
        "summed": (repeated_edges(), weighted | {"model.name": "gcn", "data.repeats": "sum"}),
        "kept": (repeated_edges(), {"model.name": "mpnn", "data.repeats": "keep"}),
        "dated": (dated_tables(), dated | {"model.name": "mpnn"}),
        "worded": (worded_tables(), worded),
        "blended": (node_tables(nodes=200, edges=400), {"model.conv_channels": 2, "model.k": 2}),
        "gaps": (relabelled(flags), {"model.name": "gcn"}),
        "skewed": (relabelled(np.exp(2 * random.normal(size=300))), {"model.name": "mlp"}),
    }


def settings_of(run):
    tables, settings = runs()[run]
    return written(f"tables/{run}", tables) | SMALL | settings


def keep_predictions(run, file, *tables):
    with tempfile.TemporaryDirectory() as folder:
        store = {"data.store": f"{folder}/store"} if tables else {}
        lgcn_dist.predict(run, *tables, store, output=f"{folder}/out", embeddings=True)
        pq.write_table(pq.read_table(f"{folder}/out"), file)


def logged_losses(run):
    entries = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return {str(entry["step"]): entry["loss"] for entry in entries}


@contextlib.contextmanager
def interrupted_at(step):
    """Sends Ctrl-C when the step is logged."""
    add = MetricsLog.add

    def add_and_interrupt(log, entry):
        add(log, entry)
        if entry["step"] == step:
            signal.raise_signal(signal.SIGINT)

    with mock.patch.object(MetricsLog, "add", add_and_interrupt), contextlib.suppress(KeyboardInterrupt):
        yield
        raise AssertionError(f"Step {step} was never logged.")


def make_run(name):
    settings = settings_of(name)
    expected = {"settings": settings, "result": lgcn_dist.train(settings, output=name)}
    keep_predictions(name, f"tables/{name}/predictions.parquet")
    if name == "dated":
        expected["changed"] = written("tables/changed", dated_tables(50, ("Lyon", "Oslo", "Riga"), seed=1))
        keep_predictions(name, "tables/changed/predictions.parquet", expected["changed"])
    return expected


def make_interrupted():
    """A run with default settings, stopped shortly before its end."""
    settings = written("tables/interrupted", node_tables(**SIZES)) | {"cluster.threads": 1}
    with tempfile.TemporaryDirectory() as unbroken:
        result, losses = lgcn_dist.train(settings, output=unbroken), logged_losses(unbroken)
        keep_predictions(unbroken, "tables/interrupted/predictions.parquet")
    with interrupted_at(int(list(losses)[-3])):
        lgcn_dist.train(settings, output="interrupted")
    for older in sorted(Path("interrupted/checkpoints").glob("0*"))[:-1]:
        shutil.rmtree(older)  # to keep the fixture small
    return {"settings": settings, "result": result, "losses": losses}


def retrain_settings():
    return settings_of("lgcn") | {"retrain.min_validation": 2, "retrain.tolerance": 9}


def make_models():
    settings = retrain_settings()
    for seed in range(2):
        lgcn_dist.retrain(settings, seed=seed, output="models")
    return {"settings": settings | {"seed": 1}, "result": lgcn_dist.evaluate("models")}


def make_interrupted_round():
    settings = retrain_settings()
    with tempfile.TemporaryDirectory() as unbroken:
        result = lgcn_dist.retrain(settings, output=unbroken)
    with interrupted_at(2):
        lgcn_dist.retrain(settings, output="interrupted-round")
    return {"settings": settings, "result": result}


def make_search():
    settings = settings_of("lgcn") | {"tune.trials": 2, "tune.space": ["train.lr=0.01..0.1"]}
    return {"settings": settings, "result": lgcn_dist.tune(settings, output="search")}


def make_predictions():
    """With the run `directed`."""
    return {"result": lgcn_dist.predict("directed", output="predictions")}


def make(folders):
    makers = {name: partial(make_run, name) for name in runs()} | {
        "interrupted": make_interrupted,
        "models": make_models,
        "interrupted-round": make_interrupted_round,
        "search": make_search,
        "predictions": make_predictions,
    }
    expected = {name: makers[name]() for name in folders or makers}
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    for claim in Path().glob("**/claims/*.json"):
        claim.write_text(json.dumps({"host": "host", "pid": 1, "space": ""}))


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"{sys.argv[1]}.tar.xz").resolve()
    if archive.exists():
        sys.exit(f"{archive} exists. Give the new fixture another name.")
    Path(WORK).mkdir()
    try:
        with contextlib.chdir(WORK):
            make(sys.argv[2:])
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", WORK)
    finally:
        shutil.rmtree(WORK)
