"""A PyG `Data`, or several, as tables. Nodes and graphs are numbered in their order."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset
from torch_geometric.utils import is_undirected

from lgcn_dist.errors import InputError
from lgcn_dist.tables.predictions import vectors
from lgcn_dist.tables.splits import SPLITS


def _joined(source: Any) -> Data:
    if isinstance(source, Data):
        return source
    graphs = list(source) if isinstance(source, list | tuple | Dataset) else []
    if not graphs or not all(isinstance(graph, Data) for graph in graphs):
        raise InputError(
            f"data is a {type(source).__name__}. Give a homogeneous PyG Data, a list or data set of them, or "
            "tables as data={'nodes': ..., 'edges': ...}."
        )
    if any(set(graph.keys()) != set(graphs[0].keys()) for graph in graphs):
        raise InputError("data: the graphs do not all have the same attributes.")
    return Batch.from_data_list(graphs)


class PygTables:
    def __init__(self, source: Any) -> None:
        self._graph = graph = _joined(source)
        if graph.edge_index is None:
            raise InputError("data has no edge_index.")
        self._nodes, self._edges = graph.num_nodes, graph.edge_index.shape[1]
        self._edge_values = {
            column: torch.from_numpy(self._matrix(name, self._edges, "edges"))
            for column, name in (("edge_features", "edge_attr"), ("weight", "edge_weight"))
            if name in graph
        }
        self.is_weighted = "weight" in self._edge_values
        values = list(self._edge_values.values())
        self.is_symmetric = bool(is_undirected(graph.edge_index.cpu(), values, self._nodes))

    def _matrix(self, name: str, rows: int, noun: str, hint: str = "") -> np.ndarray:
        values: Tensor = torch.as_tensor(self._graph[name]).detach().cpu().to_dense()
        if values.dim() not in (1, 2) or len(values) != rows:
            raise InputError(
                f"data.{name} has the shape {tuple(values.shape)}, and there are {rows} {noun}. "
                f"It needs a value or a row for each.{hint}"
            )
        values = values.float() if values.dtype in (torch.float16, torch.bfloat16) else values
        return (values[:, None] if values.dim() == 1 else values).contiguous().numpy()

    def _labels(self, rows: int, noun: str) -> dict[str, pa.Array]:
        if "y" not in self._graph:
            return {}
        y = self._matrix("y", rows, noun, " For a label on each graph, set task=graph." * (noun == "nodes"))
        if y.shape[1] == 1:
            return {"label": pa.array(y[:, 0], from_pandas=True)}
        gaps = np.isnan(y)
        if not (np.isin(y, (0, 1)) | gaps).all():
            raise InputError("data.y has several columns, which must then be zeros and ones. Choose one.")
        return {"label": vectors(y if gaps.any() else y.astype(np.int8))}

    def _splits(self, rows: int, noun: str) -> dict[str, pa.Array]:
        if isinstance(names := self._graph.get("split"), list) and len(names) == rows:
            return {"split": pa.array(names, pa.string())}
        codes = np.full(rows, -1)
        masks = {code: name for code, split in enumerate(SPLITS) if (name := f"{split}_mask") in self._graph}
        for code, name in masks.items():
            mask = self._matrix(name, rows, noun).astype(bool)
            if mask.shape[1] > 1:
                raise InputError(f"data.{name} holds {mask.shape[1]} splits. Choose one, as {name}[:, 0].")
            if (codes[mask[:, 0]] >= 0).any():
                raise InputError(f"data.{name} overlaps another mask. Put each of the {noun} in one at most.")
            codes[mask[:, 0]] = code
        return {"split": pa.array(SPLITS).take(pa.array(codes, mask=codes < 0))} if masks else {}

    def _edge_table(self, directed: bool) -> pa.Table:
        src, dst = self._graph.edge_index.cpu().numpy()
        columns = {
            name: vectors(values.numpy()) if name == "edge_features" else values[:, 0].numpy()
            for name, values in self._edge_values.items()
        }
        table = pa.table({"src": src, "dst": dst, **columns})
        # PyG lists an undirected edge both ways, and the second would count as a repeat.
        return table.filter(src <= dst) if self.is_symmetric and not directed else table

    def tables(self, task: str, directed: bool) -> dict[str, pa.Table]:
        graph, count = self._graph, self._nodes
        nodes: dict[str, Any] = {"id": np.arange(count)}
        if "x" in graph:
            nodes["features"] = vectors(self._matrix("x", count, "nodes"))
        tables = {"edges": self._edge_table(directed)}
        if task != "graph":
            nodes |= (self._labels(count, "nodes") if task == "node" else {}) | self._splits(count, "nodes")
        elif isinstance(graph, Batch):
            nodes["graph_id"], count = graph.batch.cpu().numpy(), graph.num_graphs
            columns = self._labels(count, "graphs") | self._splits(count, "graphs")
            tables["graphs"] = pa.table({"graph_id": np.arange(count), **columns})
        else:
            raise InputError("task=graph takes a list or data set of Data. For one graph, give [data].")
        return {"nodes": pa.table(nodes), **tables}
