"""The graphs of the benchmark, each written when a row first needs it.

Where steps are timed, all examples are in the training split, so that no run ends with an evaluation.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from generated import CLASSES, FEATURES, generated_tables, kept_tables, noise, random_trees

REAL = ("cora", "amazon_photo", "cnr_2000")
_TINY = 2000, 20_000
_NODES_FOR_A_TREE = 50


def _for_training(table):
    split = pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int8), ["train"])
    return table.select([name for name in table.column_names if name != "split"]).append_column(
        "split", split
    )


def _read(folder):
    return {name: pq.read_table(folder / f"{name}.parquet") for name in ("nodes", "edges")}


def _random_nodes(count):
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=count)
    return pa.table({"id": np.arange(count), "features": noise(random, count, FEATURES), "label": labels})


class Graphs:
    def __init__(self, folder, data, nodes, edges):
        self._folder, self.data, self._nodes, self._edges = folder, data, nodes, edges

    def is_present(self, name):
        return name not in REAL or (self.data / name).exists()

    @cached_property
    def with_splits(self):
        return generated_tables(self._folder, self._nodes, self._edges)

    @cached_property
    def tiny(self):
        return generated_tables(self._folder, *_TINY)

    def for_scoring(self, name):
        """A real graph is copied, since its prepared form is kept beside its tables."""
        if name == "skewed":
            return self.with_splits
        return kept_tables(self._folder / f"tables-{name}", lambda: _read(self.data / name))

    def for_training(self, name):
        def make():
            return {key: _for_training(table) for key, table in getattr(self, f"_{name}")().items()}

        size = "" if name in REAL else f"-{self._nodes}-{self._edges}"
        return kept_tables(self._folder / f"training-{name}{size}", make)

    def _skewed(self):
        nodes, edges = _read(self.with_splits).values()
        pairs = (edges["src"].to_numpy() + edges["dst"].to_numpy()) % len(nodes)  # repeats must agree
        values = noise(np.random.default_rng(0), len(nodes), 4).take(pairs)
        return {"nodes": nodes, "edges": edges.append_column("edge_features", values)}

    def _even(self):
        src, dst = np.random.default_rng(1).integers(self._nodes, size=(2, self._edges))
        return {"nodes": _random_nodes(self._nodes), "edges": pa.table({"src": src, "dst": dst})}

    def _trees(self):
        return random_trees(self._nodes // _NODES_FOR_A_TREE)

    def _amazon_photo(self):
        return _read(self.data / "amazon_photo")

    def _cnr_2000(self):
        tables = _read(self.data / "cnr_2000")
        return tables | {"nodes": _random_nodes(len(tables["nodes"]))}
