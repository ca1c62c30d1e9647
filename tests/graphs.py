"""Small graphs for tests, and ways to look into what the product made of them."""

from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lgcn_dist
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.storage import Location
from lgcn_dist.training.checkpoints import Checkpoint, SavedModel


def make_tables(nodes=300, edges=1500, features=8, classes=3, seed=0):
    """Nodes 0..n-1 whose features and neighbours both hint at the label. Edges repeat and loop."""
    random = np.random.default_rng(seed)
    labels = np.arange(nodes) % classes
    x = random.normal(size=(nodes, features)) + 0.8 * random.normal(size=(classes, features))[labels]
    src, dst = random.integers(nodes, size=edges), (random.random(edges) ** 2 * nodes).astype(int)
    alike = np.minimum(dst - dst % classes + labels[src], nodes - 1)
    node_table = {
        "id": np.arange(nodes),
        "features": vector_column(x),
        "label": labels,
        "split": random.choice(["train", "val", "test"], nodes, p=[0.5, 0.25, 0.25]),
    }
    return pa.table(node_table), pa.table(
        {"src": src, "dst": np.where(random.random(edges) < 0.7, alike, dst)}
    )


def vector_column(matrix):
    return pa.FixedSizeListArray.from_arrays(np.asarray(matrix, np.float32).ravel(), matrix.shape[1])


def matrix_of(column):
    return np.array(column.to_pylist(), np.float32)


def with_column(table, name, values):
    kept = table.drop_columns([name]) if name in table.column_names else table
    return kept.append_column(
        name, values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    )


def write_tables(folder, nodes, edges):
    """Returns the `data.*` settings that name them."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    pq.write_table(nodes, f"{folder}/nodes.parquet")
    pq.write_table(edges, f"{folder}/edges.parquet")
    return {"data.nodes": f"{folder}/nodes.parquet", "data.edges": f"{folder}/edges.parquet"}


def prepared(*settings):
    return PreparedGraph.find(Location.of(lgcn_dist.prepare(*settings)["graph"]))


@contextmanager
def reading(graph):
    access = GraphAccess(graph, "test", [range(len(graph.manifest.shards))], 0)
    with closing(GraphReader(access)) as reader:
        yield reader


def neighbors_by_id(graph):
    """{id: the sorted ids of its neighbours}"""
    with reading(graph) as reader:
        nodes = np.arange(graph.manifest.nodes, dtype=np.int32)
        ids, ((offsets, values),) = reader.ids(nodes).to_pylist(), reader.read(["neighbors"], nodes)
    return {ids[n]: sorted(ids[other] for other in values[offsets[n] : offsets[n + 1]]) for n in nodes}


def read_predictions(folder):
    return pq.read_table(folder).sort_by("id")


def best_weights(run):
    return SavedModel.latest(Location.of(run) / "model").weights


def last_checkpoint(run):
    return Checkpoint.latest(Location.of(run) / "checkpoints")


def snapshot(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
