"""The clean tables that tests vary, and short ways through the public API."""

import itertools
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lgcn_dist
from lgcn_dist.config import load_config
from lgcn_dist.tables.files import read_batches
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.tables.table import Table
from tests.graphs import make_tables, matrix_of, prepared, with_column, write_tables

NODES, EDGES = make_tables()
X = matrix_of(NODES["features"])
ONE_THREAD = {"cluster.workers": 1, "cluster.threads": 1, "cluster.device": "cpu"}
QUICK = {"train.steps": 10, "model.hops": 1, **ONE_THREAD}


def changed(table, name, rows, kind=None):
    """`rows` maps row numbers to their new values."""
    values = [rows.get(row, value) for row, value in enumerate(table[name].to_pylist())]
    return with_column(table, name, pa.array(values, kind))


def renamed_ids(ids, nodes=NODES, edges=EDGES):
    """Node n becomes ids[n]."""
    for name in ("src", "dst"):
        edges = with_column(edges, name, ids.take(edges[name]))
    return with_column(nodes, "id", ids.take(nodes["id"])), edges


def write(table, file, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file, **options)
    return str(file)


def column_by_id(table, name):
    return dict(zip(table["id"].to_pylist(), table[name].to_pylist(), strict=True))


def probabilities(predictions):
    return np.array(predictions.sort_by("id")["probabilities"].to_pylist())


class Jobs:
    """Each call writes its tables and results to a new folder. `settings` may name other tables."""

    def __init__(self, folder):
        self._folders = (folder / f"job-{number}" for number in itertools.count())

    def _settings(self, nodes, edges, settings):
        folder = next(self._folders)
        return [write_tables(folder, nodes, edges), {"output": folder / "run"}, *settings], folder / "run"

    def graph(self, *settings, nodes=NODES, edges=EDGES):
        return prepared(*self._settings(nodes, edges, settings)[0])

    def shards(self, *settings, **tables):
        """Holds the checksum of every stored array."""
        return self.graph(*settings, **tables).manifest.shards

    def train(self, *settings, nodes=NODES, edges=EDGES):
        settings, run = self._settings(nodes, edges, settings)
        return run, lgcn_dist.train(QUICK, *settings)

    def predict(self, run, *settings, nodes=None, edges=EDGES):
        folder = next(self._folders)
        tables = {} if nodes is None else write_tables(folder, nodes, edges)
        lgcn_dist.predict(run, ONE_THREAD, tables, *settings, output=folder / "predictions")
        return pq.read_table(folder / "predictions")

    def refusal(self, *settings, nodes=NODES, edges=EDGES):
        """The message with which `train` refuses, leaving no graph and no model."""
        settings, run = self._settings(nodes, edges, settings)
        with pytest.raises(lgcn_dist.InputError) as error:
            lgcn_dist.train(QUICK, *settings)
        assert [path for name in ("graphs/*", "model", "result.json") for path in run.glob(name)] == []
        print(error.value)
        return str(error.value)


def table_at(url, setting="data.edges"):
    return Table([url], setting, False)


def values(table):
    names = list(table.files[0].types)
    for name in names:
        table.types(name, "features")
    spans = pickle.loads(pickle.dumps([span for piece in table.pieces(10) for span in piece]))
    batches = [pa.record_batch(batch.columns) for batch in read_batches(spans, names, 100)]
    return pa.Table.from_batches(batches).to_pydict()


def inputs_of(*settings, **options):
    return Inputs(load_config(*settings), **options)


def refusal_of(*settings, **options):
    """The message with which the tables are refused before any pass."""
    with pytest.raises(lgcn_dist.InputError) as error:
        inputs_of(*settings, **options)
    return str(error.value)
