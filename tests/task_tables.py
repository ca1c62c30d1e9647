"""Small tables for each task and target. Ids are 0..n-1, and edges are distinct and have no loops."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.graphs import make_tables, matrix_of, vector_column, with_column

CUSTOM = "examples.custom_layer:GatedConv"
MODELS = ["lgcn", "gcn", "sage", "gat", "mpnn", CUSTOM]


def _with_values(src, dst, random):
    pairs = np.unique(np.sort(np.stack([src, dst], 1)[src != dst], axis=1), axis=0)
    values = {
        "weight": random.random(len(pairs)) + 0.5,
        "edge_features": vector_column(random.normal(size=(len(pairs), 3))),
    }
    return pa.table({"src": pairs[:, 0], "dst": pairs[:, 1], **values})


def labels_of(target, signal):
    """From a matrix of at least three columns."""
    if target == "binary":
        return pa.array(signal[:, 0] > np.quantile(signal[:, 0], 0.7))
    if target == "multilabel":
        return pa.array(
            [[name for name, on in zip("abc", row, strict=False) if on] for row in signal > signal.mean(0)]
        )
    if target == "regression":
        return pa.array(1000 + 50 * signal[:, 0].astype(float))
    return pa.array((signal[:, :3] - signal[:, :3].mean(0)).argmax(1))


def node_tables(target="classes", **sizes):
    nodes, edges = make_tables(**sizes)
    edges = _with_values(np.array(edges["src"]), np.array(edges["dst"]), np.random.default_rng(0))
    return {
        "nodes": with_column(nodes, "label", labels_of(target, matrix_of(nodes["features"]))),
        "edges": edges,
    }


def link_tables(nodes=200, edges=1600, groups=10, seed=0):
    """Edges stay within groups, which the features hint at."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(nodes, 8)) + random.normal(size=(groups, 8))[np.arange(nodes) % groups]
    src = random.integers(nodes, size=edges)
    table = _with_values(src, random.integers(nodes // groups, size=edges) * groups + src % groups, random)
    splits = random.choice(["train", "val", "test"], len(table), p=[0.8, 0.1, 0.1])
    return {
        "nodes": pa.table({"id": np.arange(nodes), "features": vector_column(x)}),
        "edges": with_column(table, "split", splits),
    }


def graph_tables(target="classes", graphs=120, seed=0):
    """Rings of 3 to 9 nodes, whose rows are shuffled."""
    random = np.random.default_rng(seed)
    sizes, signal = random.integers(3, 10, graphs), random.normal(size=(graphs, 4))
    owner, starts = np.arange(graphs).repeat(sizes), (sizes.cumsum() - sizes).repeat(sizes)
    ids = np.arange(len(owner))
    x = signal[owner] + 0.3 * random.normal(size=(len(ids), 4))
    nodes = pa.table({"id": ids, "graph_id": owner, "features": vector_column(x)})
    splits = random.choice(["train", "val", "test"], graphs, p=[0.5, 0.25, 0.25])
    return {
        "nodes": nodes.take(random.permutation(len(ids))),
        "edges": _with_values(ids, starts + (ids - starts + 1) % sizes[owner], random),
        "graphs": pa.table(
            {"graph_id": np.arange(graphs), "label": labels_of(target, signal), "split": splits}
        ),
    }


TABLES = {"node": node_tables, "link": link_tables, "graph": graph_tables}


def written(folder, tables, **changed):
    """The `data.*` settings that name them."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    tables = {name: table for name, table in (tables | changed).items() if table is not None}
    for name, table in tables.items():
        pq.write_table(table, f"{folder}/{name}.parquet")
    return {f"data.{name}": f"{folder}/{name}.parquet" for name in tables}


def predicted(folder):
    table = pq.read_table(folder)
    return table.sort_by(table.column_names[0])


def in_split(table, split):
    return np.array(table["split"]) == split
