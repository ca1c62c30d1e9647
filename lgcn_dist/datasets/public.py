"""Public data sets, through PyG's loaders."""

import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lgcn_dist.errors import InputError, LgcnError
from lgcn_dist.tables.predictions import vectors
from lgcn_dist.tables.splits import SPLITS

PUBLIC = ("cora", "citeseer", "pubmed", "ppi")


def label_lists(flags: np.ndarray) -> pa.Array:
    """For each row of zeros and ones, the numbers of the labels that apply."""
    return pa.array([np.flatnonzero(row) for row in flags], pa.list_(pa.int64()))


def download_failure(name: str, reason: object) -> LgcnError:
    return LgcnError(
        f"Could not download {name}: {reason}\nWith its files at hand, pass their folder as --raw."
    )


def _edges(graph: Any) -> pa.RecordBatch:
    src, dst = graph.edge_index.numpy()
    return pa.record_batch({"src": src[src < dst], "dst": dst[src < dst]})


def _planetoid(name: str, root: Path) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    from torch_geometric.datasets import Planetoid

    graph = Planetoid(str(root), name)[0]
    features = graph.x.numpy()
    masks = np.stack([graph[f"{split}_mask"].numpy() for split in SPLITS])
    # Citeseer has nodes that its files do not describe. PyG gives them zeros and class 0.
    undescribed = ~features.any(axis=1) & ~masks.any(axis=0)
    nodes = {
        "id": np.arange(len(features)),
        "features": vectors(features),
        "label": pa.array(graph.y.numpy(), mask=undescribed),
        "split": pa.array(SPLITS).take(pa.array(masks.argmax(axis=0), mask=~masks.any(axis=0))),
    }
    return pa.record_batch(nodes), _edges(graph)


def _ppi(root: Path) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    from torch_geometric.data import Batch
    from torch_geometric.datasets import PPI

    graphs = [(split, graph) for split in SPLITS for graph in PPI(str(root / "ppi"), split)]
    union = Batch.from_data_list([graph for _, graph in graphs])
    nodes = {
        "id": np.arange(union.num_nodes),
        "features": vectors(union.x.numpy()),
        "label": label_lists(union.y.numpy()),
        "split": pa.array([split for split, _ in graphs]).take(union.batch.numpy()),
        "graph_id": union.batch.numpy(),
    }
    return pa.record_batch(nodes), _edges(union)


def load_public(name: str, raw: str | None) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Nodes and edges. `raw` is a folder with the publisher's files, which spares the download."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        root = Path(folder)
        if raw is not None:
            if not Path(raw).is_dir():
                raise InputError(f"--raw: {raw} is not a folder.")
            shutil.copytree(raw, root / name / "raw")
        try:
            return _ppi(root) if name == "ppi" else _planetoid(name, root)
        except OSError as error:
            raise download_failure(name, error) from None
