"""Files of apache/parquet-testing, whose columns stand in for ids and features."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from lgcn_dist.tables.features import describe_features, read_numbers
from lgcn_dist.tables.files import read_batches
from lgcn_dist.tables.table import Table
from tests.graphs import neighbors_by_id, reading, with_column
from tests.tables.helpers import EDGES, NODES, X, column_by_id, write

NO_EDGES = EDGES.slice(0, 0)


@pytest.fixture
def files(real_data):
    return real_data / "parquet_testing"


def beside(file, folder):
    """A copy in `key=value` folders, which give it the columns that it lacks."""
    folder.mkdir(parents=True)
    return shutil.copy(file, folder)


def stored_numbers(graph):
    with reading(graph) as reader:
        nodes = np.arange(graph.manifest.nodes, dtype=np.int32)
        return reader.read_array("numbers", nodes)[np.argsort(reader.ids(nodes))]


def test_impala_s_plain_types_train_and_predict(jobs, files):
    file = files / "alltypes_plain.parquet"
    features = ["bool_col", "tinyint_col", "bigint_col", "float_col", "double_col", "date_string_col"]
    settings = {"data.nodes": file, "data.columns": {"features": features, "label": "string_col"}}
    graph = jobs.graph(settings, edges=NO_EDGES)
    np.testing.assert_allclose(stored_numbers(graph), [[1, 0, 0, 0, 0], [0, 1, 10, 1.1, 10.1]] * 4, rtol=1e-6)
    assert graph.manifest.features.vocabularies == [["01/01/09", "02/01/09", "03/01/09", "04/01/09"]]
    run, _ = jobs.train(settings, "train.steps=30", "train.eval_every=30", edges=NO_EDGES)
    assert column_by_id(jobs.predict(run), "prediction") == {node: str(node % 2) for node in range(8)}


def test_delta_packed_integers_are_ids_features_and_edges(jobs, files):
    file = files / "delta_binary_packed.parquet"
    table = pq.read_table(file)
    columns = {"id": "bitwidth64", "features": ["bitwidth3", "bitwidth20"], "label": "bitwidth0"}
    graph = jobs.graph({"data.nodes": file, "data.columns": columns}, edges=NO_EDGES)
    by_id = table.sort_by("bitwidth64")
    np.testing.assert_array_equal(stored_numbers(graph).T, [by_id["bitwidth3"], by_id["bitwidth20"]])

    ends = {"src": "bitwidth63", "dst": "bitwidth64"}
    graph = jobs.graph({"data.edges": file, "data.columns": ends}, "data.unknown_nodes=add")
    pairs = list(zip(table["bitwidth63"].to_pylist(), table["bitwidth64"].to_pylist(), strict=True))
    found = {(node, other) for node, others in neighbors_by_id(graph).items() for other in others}
    assert found == {pair for a, b in pairs if a != b for pair in ((a, b), (b, a))}


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("byte_stream_split.zstd", "f32"),
        ("byte_stream_split.zstd", "f64"),
        ("float16_nonzeros_and_nans", "x"),
        ("int32_with_null_pages", "int32_field"),
    ],
)
def test_encoded_numbers_are_read_as_features(files, name, column):
    """These files have no column that could be an id, so the feature reader is called alone."""
    file = files / f"{name}.parquet"
    table = Table([str(file)], "data.nodes", False)
    layout = describe_features(table, [column])
    batches = read_batches(table.pieces(table.rows)[0], [column], 100)
    numbers = np.vstack([read_numbers(batch.columns, layout, np.inf) for batch in batches])
    np.testing.assert_array_equal(
        numbers[:, 0], np.array(pq.read_table(file)[column].to_pylist(), np.float32)
    )


def test_byte_stream_split_features_give_the_clean_graph(jobs, clean, tmp_path):
    names, nodes = [f"x{place}" for place in range(8)], NODES
    for name, values in zip(names, X.T, strict=True):
        nodes = with_column(nodes, name, values)
    file = write(nodes, tmp_path / "nodes.parquet", use_dictionary=False, use_byte_stream_split=names)
    assert jobs.shards({"data.nodes": file, "data.columns.features": names}) == clean


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("int32_with_null_pages", "int32_field", "null ids in 275 rows"),
        ("float16_nonzeros_and_nans", "x", "null ids in 2 rows (such as row 0, row 3)"),
        ("byte_stream_split.zstd", "f64", "fractions in 300 rows"),
        ("alltypes_plain", "timestamp_col", "type timestamp"),
    ],
)
def test_columns_that_cannot_be_ids_are_refused(jobs, files, tmp_path, name, column, reason):
    file = beside(files / f"{name}.parquet", tmp_path / "dst=0")
    message = jobs.refusal({"data.edges": file, "data.columns.src": column})
    assert f"{name}.parquet: column '{column}' has {reason}" in message


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("list_columns", "int64_list", "ragged vectors"),
        ("old_list_structure", "a", "type list"),
        ("repeated_primitive_no_list", "Int32_list", "ragged vectors, whose length is not 4, in 2 rows"),
        ("repeated_primitive_no_list", "group_of_lists", "type struct"),
    ],
)
def test_lists_that_are_not_vectors_are_refused(jobs, files, tmp_path, name, column, reason):
    file = beside(files / f"{name}.parquet", tmp_path / "id=0" / "label=0")
    message = jobs.refusal({"data.nodes": file, "data.columns.features": column})
    assert f"{name}.parquet: column '{column}" in message
    assert reason in message
