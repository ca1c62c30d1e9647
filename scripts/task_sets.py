"""The data sets of benchmark_tasks.py as arrays, and the one evaluator that scores every contender."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp
from sklearn import metrics

from lgcn_dist.config import Config
from lgcn_dist.tables.ids import keys_of, pair_keys
from lgcn_dist.tables.splits import SPLITS, hashed_splits
from lgcn_dist.tasks.scores import THRESHOLDS

Scores = dict[str, float]

NEGATIVES = 100  # for each scored pair


def matrix_of(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)


def _splits_of(table: pa.Table) -> np.ndarray:
    return np.array(table["split"].to_pylist())


def _log_loss(labels: np.ndarray, chances: np.ndarray) -> float:
    """Of a node, summed over its labels."""
    return -np.log(np.where(labels, chances, 1 - chances).clip(min=1e-12)).sum(dtype=float) / len(labels)


class Tables:
    """The ids of nodes and graphs must be their row numbers."""

    def __init__(self, folder: Path, config: Config) -> None:
        self.folder, self.config = folder, config
        self.edges = pq.read_table(folder / "edges.parquet")
        self.ends = np.stack([self.edges[end].to_numpy() for end in ("src", "dst")])
        self.nodes = pq.read_metadata(folder / "nodes.parquet").num_rows
        assert (self.column("nodes", "id").to_numpy() == np.arange(self.nodes)).all()

    def column(self, table: str, name: str) -> pa.ChunkedArray:
        return pq.read_table(self.folder / f"{table}.parquet", columns=[name])[name]

    @cached_property
    def features(self) -> sp.csr_array:
        file = pq.ParquetFile(self.folder / "nodes.parquet")
        if "features" not in file.schema_arrow.names:
            return sp.csr_array((self.nodes, 0), dtype=np.float32)
        batches = file.iter_batches(1024, columns=["features"])
        return sp.vstack([sp.csr_array(matrix_of(pa.chunked_array([b["features"]]))) for b in batches])


class LabelledSet(Tables):
    """An output has a row for each example: the chance of class 1, that of each label, or a value."""

    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(folder, config)
        table = pq.read_table(folder / f"{config.task}s.parquet", columns=["label", "split"])
        self.splits, labels = _splits_of(table), table["label"].combine_chunks()
        if pa.types.is_list(labels.type):
            self.kind = "multilabel"
            names, columns = np.unique(labels.flatten(), return_inverse=True)
            self.names, self.labels = names, np.zeros((len(labels), len(names)))
            self.labels[labels.value_parent_indices().to_numpy(), columns] = 1
        else:
            self.kind = "regression" if pa.types.is_floating(labels.type) else "binary"
            self.labels = self.transformed(labels.to_numpy().astype(float))[:, None]

    def transformed(self, values: np.ndarray) -> np.ndarray:
        return np.log(values) if self.config.data.target_transform else values

    def trivial(self, split: str) -> tuple[str, Scores]:
        """A name and the scores of the best answer that is the same for every example."""
        mean = np.broadcast_to(self.labels[self.splits == "train"].mean(axis=0), self.labels.shape)
        return "constant", self.scores(mean, split)

    def scores(self, output: np.ndarray, split: str) -> Scores:
        val = self.labels[self.splits == "val"], output[self.splits == "val"]
        labels, output = self.labels[self.splits == split], output[self.splits == split]
        if self.kind == "regression":
            rmse = metrics.root_mean_squared_error(labels, output)
            return {"rmse": rmse, "r2": metrics.r2_score(labels, output)}
        if self.kind == "multilabel":
            # Each side gets the threshold that suits it on validation.
            threshold = max(
                THRESHOLDS, key=lambda t: val[0][val[1] > t].sum() / (val[0].sum() + (val[1] > t).sum())
            )
            return {
                "micro_f1": metrics.f1_score(labels.ravel(), output.ravel() > threshold),
                "loss": _log_loss(labels, output),
            }
        accuracy = metrics.accuracy_score(labels, output > 0.5)
        return {"roc_auc": metrics.roc_auc_score(labels, output), "accuracy": accuracy}


class LinkSet(Tables):
    """An output has the shape of `pairs[split][0]`: a row for each edge, with its negatives after it."""

    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(folder, config)
        if "split" in self.edges.column_names:
            self.splits = _splits_of(self.edges)
        else:
            keys = (keys_of(pa.array(end))[:, 0].copy() for end in self.ends)
            self.splits = np.array(SPLITS)[hashed_splits(pair_keys(*keys))]
        self.pairs = {"val": self._pairs("val", SPLITS[:2]), "test": self._pairs("test", SPLITS)}

    def edges_of(self, *splits: str) -> np.ndarray:
        """Each pair once, in both directions unless the graph is directed."""
        ends = self.ends[:, np.isin(self.splits, splits)]
        return np.unique(ends if self.config.data.directed else np.hstack([ends, ends[::-1]]), axis=1)

    def _pairs(self, split: str, known: tuple[str, ...]) -> np.ndarray:
        """A negative keeps the source, and draws a destination that it has no edge to by then."""
        random, (src, dst) = np.random.default_rng(0), self.edges_of(split)
        is_taken = np.eye(self.nodes, dtype=bool)
        is_taken[*self.edges_of(*known)] = True
        sources = src[:, None].repeat(NEGATIVES, axis=1)
        others = sources.copy()
        while (again := is_taken[sources, others]).any():
            others[again] = random.integers(self.nodes, size=again.sum())
        return np.stack([np.column_stack([src, sources]), np.column_stack([dst, others])])

    def trivial(self, split: str) -> tuple[str, Scores]:
        on_val = {name: self.scores(output, "val") for name, output in self._heuristics("val").items()}
        best = max(on_val, key=lambda name: on_val[name]["roc_auc"])
        return best, self.scores(self._heuristics(split)[best], split)

    def _heuristics(self, split: str) -> dict[str, np.ndarray]:
        adjacency = np.zeros((self.nodes, self.nodes), np.float32)
        adjacency[*self.edges_of("train")] = 1
        either, (src, dst) = sp.csr_array(np.maximum(adjacency, adjacency.T)), self.pairs[split]
        degree = either.sum(axis=1)
        return {
            "common neighbours": (either @ either).toarray()[src, dst],
            "degree product": degree[src] * degree[dst],
        }

    def scores(self, output: np.ndarray, split: str) -> Scores:
        own, others = output[:, :1], output[:, 1:]
        ranks = 1 + (others > own).sum(axis=1) + (others == own).sum(axis=1) / 2
        first = output[:, :11]  # ten negatives for each edge settle the area, and keep validation cheap
        is_edge = np.broadcast_to(np.arange(first.shape[1]) == 0, first.shape)
        return {"roc_auc": metrics.roc_auc_score(is_edge.ravel(), first.ravel()), "mrr": (1 / ranks).mean()}
