"""The inputs that a model gets for a table of feature columns."""

import numpy as np
import pyarrow as pa
import torch

from lgcn_dist.config import Config, ModelConfig
from lgcn_dist.nn.features import product
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.model_card import ModelCard
from tests.graphs import prepared, reading, write_tables


class Encoding:
    """`x` has a row for each row of `columns`. With `like`, the preprocessing is that of an earlier table."""

    def __init__(self, folder, columns, *settings, like=None, scaling="robust"):
        rows = len(next(iter(columns.values())))
        self.nodes = pa.table({"id": np.arange(rows), "label": np.arange(rows) % 2} | columns)
        tables = write_tables(folder, self.nodes, pa.table({"src": [0], "dst": [1]}))
        names = {"data.columns.features": [name for name in columns if name not in ("label", "split")]}
        self.graph = prepared(tables, names, {"output": folder}, *settings)
        model = ModelConfig(degree_features=False, node_embedding=0, scaling=scaling)
        self.card = like.card if like else ModelCard.fit(Config(model=model), self.graph)
        with reading(self.graph) as reader:
            nodes = np.arange(rows, dtype=np.int32)
            encoder = Encoder(reader, self.card, torch.device("cpu"))
            self.features = encoder.read(reader, nodes[np.argsort(reader.ids(nodes))]).x
            self.is_in_place = encoder.in_place(reader) is not None

    @property
    def x(self):
        return product(self.features, torch.eye(self.card.in_channels)).numpy()


def unexplained(x, y):
    """The share of the variance of `y` that least squares leaves, on the rows that it was not fitted to."""
    x, fitted = np.column_stack([x, np.ones(len(x))]).astype(np.float64), np.arange(len(x)) % 4 > 0
    weights = np.linalg.solve(x[fitted].T @ x[fitted] + 0.01 * np.eye(x.shape[1]), x[fitted].T @ y[fitted])
    return np.mean((x @ weights - y)[~fitted] ** 2) / np.var(y)
