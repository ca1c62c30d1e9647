"""Writes a fixture of everything that this version stores: `python -m tests.formats.make NAME`.

A fixture is never written again. Later versions must open it as it is.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import lgcn_dist
from tests.graphs import matrix_of, vector_column, with_column
from tests.task_tables import graph_tables, link_tables, node_tables, written

SMALL = {"model.hidden_channels": 4, "train.steps": 4, "train.eval_every": 2, "cluster.threads": 1}
WORK = "/tmp/lgcn-fixture"  # stored settings name their folders, which must not exist when a test runs


def mixed_nodes():
    tables = node_tables(nodes=40, edges=100)
    nodes, x = tables["nodes"], np.tile(matrix_of(tables["nodes"]["features"]), 8)
    nodes = with_column(nodes, "features", vector_column(x * (x > 1.5)))
    nodes = with_column(with_column(nodes, "city", ["Lyon", "Oslo"] * 20), "age", [None, 30, 41, 52] * 10)
    return tables | {"nodes": nodes}


def jobs():
    """Between them they use every array, model and target."""
    mixed = {"data.columns.features": ["features", "city", "age"], "data.partitions": 2}
    small = {"nodes": 40, "edges": 100}
    return {
        "lgcn": (mixed_nodes(), mixed | {"model.conv_channels": 2, "model.k": 2}),
        "smoothed": (
            node_tables("binary", **small),
            {"model.residual": False, "model.norm": "none", "model.hops": 2, "model.conv_channels": 2},
        ),
        "sage": (node_tables("multilabel", **small), {"model.name": "sage", "data.inductive": True}),
        "gat": (node_tables("binary", **small), {"model.name": "gat", "data.precision": "fp16"}),
        "links": (
            link_tables(40, 150, 4) | {"nodes": None},
            {"task": "link", "model.name": "gcn", "model.node_embedding": 2, "data.columns.weight": "weight"},
        ),
        "graphs": (graph_tables("regression", 12), {"task": "graph", "model.name": "mpnn"}),
    }


def make():
    expected = {}
    for name, (tables, settings) in jobs().items():
        settings = written(f"tables/{name}", tables) | SMALL | settings
        result = lgcn_dist.train(settings, output=name)
        with tempfile.TemporaryDirectory() as folder:
            lgcn_dist.predict(name, output=folder, embeddings=True)
            pq.write_table(pq.read_table(folder), f"tables/{name}/predictions.parquet")
        expected[name] = {"settings": settings, "result": result}
    settings = expected["lgcn"]["settings"] | {"retrain.min_validation": 2, "retrain.tolerance": 9}
    for seed in range(2):
        lgcn_dist.retrain(settings, seed=seed, output="models")
    expected["models"] = {"settings": settings | {"seed": 1}, "result": lgcn_dist.evaluate("models")}
    settings = expected["lgcn"]["settings"] | {"tune.trials": 2, "tune.space": ["train.lr=0.01..0.1"]}
    expected["search"] = {"settings": settings, "result": lgcn_dist.tune(settings, output="search")}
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
            make()
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", WORK)
    finally:
        shutil.rmtree(WORK)
