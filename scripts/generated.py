"""Generated tables for the benchmarks. They stay in their folder for the next time."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import COMMAND, measure

from lgcn_dist.tables.predictions import vectors

FEATURES, CLASSES = 100, 47
_NODES_OF_A_TREE = 20


def generated_tables(folder, nodes, edges):
    tables = Path(folder, f"tables-{nodes}-{edges}-{FEATURES}")
    if not (tables / "edges.parquet").exists():
        sizes = ("--nodes", nodes, "--edges", edges, "--features", FEATURES, "--classes", CLASSES)
        measure(*COMMAND, "dataset", "synthetic", tables, *sizes)
    return tables


def kept_tables(folder, make):
    """Writes the tables that `make` returns by name, unless the folder is there."""
    folder = Path(folder)
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        for name, table in make().items():
            pq.write_table(table, partial / f"{name}.parquet", row_group_size=1 << 17)
        partial.rename(folder)
    return folder


def noise(random, rows, width):
    return vectors(random.standard_normal((rows, width), np.float32))


def random_trees(count):
    """Each is labelled by the sign of one feature's sum."""
    random, ids = np.random.default_rng(0), np.arange(count * _NODES_OF_A_TREE)
    graphs, places = np.divmod(ids, _NODES_OF_A_TREE)
    features, children = random.standard_normal((len(ids), 16), np.float32), ids[places > 0]
    parents = children - 1 - random.integers(places[children])
    return {
        "nodes": pa.table({"id": ids, "graph_id": graphs, "features": vectors(features)}),
        "edges": pa.table({"src": parents, "dst": children, "edge_features": noise(random, len(parents), 4)}),
        "graphs": pa.table({"graph_id": np.arange(count), "label": np.bincount(graphs, features[:, 0]) > 0}),
    }
