"""Feature columns of every form, and how they are stored."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tests.graphs import reading, vector_column, with_column
from tests.tables.helpers import EDGES, NODES, X, column_by_id, probabilities, write

BITS = (X > 0).astype(np.float32)
LABELS = NODES["label"].to_numpy()


def with_matrix(matrix):
    return with_column(NODES, "features", vector_column(matrix))


def with_columns(**columns):
    """The setting that names the columns, and the nodes table."""
    nodes = NODES.drop_columns("features")
    for name, values in columns.items():
        nodes = with_column(nodes, name, values)
    return {"data.columns.features": list(columns)}, nodes


@pytest.mark.parametrize("container", [pa.list_, pa.large_list, lambda element: pa.list_(element, 8)])
@pytest.mark.parametrize("element", [pa.float16(), pa.float64(), pa.int8(), pa.uint64(), pa.bool_()], ids=str)
def test_a_vector_is_any_kind_of_list_of_any_kind_of_number(jobs, container, element):
    nodes = with_column(NODES, "features", vector_column(BITS).cast(container(element)))
    assert jobs.shards(nodes=nodes) == jobs.shards(nodes=with_matrix(BITS))


def test_many_columns_and_shorter_vectors_equal_one_vector(jobs, clean):
    setting, nodes = with_columns(
        z=X[:, 0], y=X[:, 1].astype(np.float64), x=vector_column(X[:, 2:7]), w=X[:, 7]
    )
    assert jobs.shards(setting, nodes=nodes) == clean


def test_scalar_columns_may_be_any_kind_of_number(jobs):
    setting, nodes = with_columns(
        a=BITS[:, 0].astype(bool),
        b=BITS[:, 1].astype(np.uint8),
        c=BITS[:, 2].astype(np.float16),
        d=pa.array([Decimal(int(bit)) / 4 for bit in BITS[:, 3]], pa.decimal128(9, 2)),
    )
    assert jobs.shards(setting, nodes=nodes) == jobs.shards(nodes=with_matrix(BITS[:, :4] * [1, 1, 1, 0.25]))


def test_nan_in_a_scalar_column_is_the_same_as_null(jobs):
    gaps = LABELS == 0
    setting, nulls = with_columns(age=pa.array(X[:, 0], mask=gaps))
    manifest = jobs.graph(setting, nodes=with_column(nulls, "age", np.where(gaps, np.nan, X[:, 0]))).manifest
    assert manifest.shards == jobs.shards(setting, nodes=nulls)
    assert manifest.features.missing == [100]
    assert manifest.features.mean == [pytest.approx(X[~gaps, 0].mean())]
    assert manifest.features.deviation == [pytest.approx(X[~gaps, 0].std())]


@pytest.mark.parametrize(
    ("column", "settings"),
    [
        (pa.array(["x", "y", None]).take(LABELS), []),
        (pa.array([10115, 90210, 20095]).take(LABELS), ["data.columns.categorical=only"]),
        (pa.array([1.0, 0.0, None]).take(LABELS), []),
        (1_700_000_000 + LABELS * 10, []),
        (1_700_000_000_000_000_000 + LABELS * 10**9, []),
        (-1e12 - LABELS, ["data.precision=fp16"]),
    ],
    ids=["strings", "categorical integers", "nulls", "seconds", "nanoseconds", "negative in fp16"],
)
def test_a_label_that_one_column_gives_away_is_learned(jobs, column, settings):
    setting, nodes = with_columns(only=column)
    _, result = jobs.train(setting, *settings, "train.steps=40", nodes=nodes, edges=EDGES.slice(0, 0))
    assert result["test"]["accuracy"] == 1


def test_timestamps_are_stored_alike_whichever_rows_come_first(jobs, tmp_path):
    times = pa.array(1_700_000_000 + np.arange(300), mask=np.arange(300) < 100)
    setting, nodes = with_columns(time=times)
    backwards = write(nodes[::-1], tmp_path / "nodes.parquet", row_group_size=50)
    manifest = jobs.graph(setting, nodes=nodes).manifest
    assert manifest.shards == jobs.shards(setting, {"data.nodes": backwards})
    assert manifest.features.deviation == [pytest.approx(np.arange(200).std())]


def test_a_later_graph_may_have_new_nodes_unseen_categories_and_no_labels(jobs):
    cities = pa.array(["Lyon", "Oslo", "Rome"]).take(LABELS)
    setting, nodes = with_columns(x=NODES["features"], city=cities, time=1_700_000_000 + np.arange(300))
    run, _ = jobs.train(setting, nodes=nodes)
    old = nodes.drop_columns(["label", "split"])
    new = {
        "id": [300, 301, 302],
        "x": [X[0]] * 3,
        "city": ["Bern", None, "Lyon"],
        "time": [1_699_999_990] * 3,
    }
    later = probabilities(jobs.predict(run, nodes=pa.concat_tables([pa.table(new, old.schema), old])))
    np.testing.assert_allclose(later[:300], probabilities(jobs.predict(run)), atol=1e-5)
    unseen, null, known = later[300:]
    np.testing.assert_allclose(unseen, null, atol=1e-6)
    assert known[0] > unseen[0]


def test_an_all_null_category_in_a_later_graph_sets_no_flag(jobs):
    setting, nodes = with_columns(x=NODES["features"], city=pa.array(["a", "b", "c"]).take(LABELS))
    run, _ = jobs.train(setting, nodes=nodes)
    nulls, unseen = (
        jobs.predict(run, "data.allow_shift=true", nodes=with_column(nodes, "city", cities))
        for cities in (pa.nulls(300, pa.string()), ["z"] * 300)
    )
    assert column_by_id(nulls, "probabilities") == column_by_id(unseen, "probabilities")


def test_wide_mostly_zero_features_stay_sparse_on_disk(jobs):
    matrix = np.eye(300, 5000)
    manifest = jobs.graph(nodes=with_matrix(matrix)).manifest
    assert manifest.features.sparse
    assert sum(array.nbytes for array in manifest.shards[0].arrays.values()) < matrix.size * 4 / 100


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("sparse", [True, False])
def test_first_rows_unlike_the_rest_do_not_decide_the_stored_form(jobs, monkeypatch, sparse, precision):
    monkeypatch.setattr("lgcn_dist.tables.features._SAMPLE_ROWS", 10)
    matrix = np.random.default_rng(0).random((300, 64))
    matrix[slice(10, None) if sparse else slice(10), 1:] = 0
    nodes, setting = with_matrix(matrix), f"data.precision={precision}"
    misled, guessed_right = (jobs.graph(setting, nodes=table).manifest for table in (nodes, nodes[::-1]))
    assert misled.features.sparse == sparse
    assert (misled.shards, misled.features) == (guessed_right.shards, guessed_right.features)


def test_fp16_halves_the_stored_features_and_barely_moves_the_scores(jobs, clean):
    run, _ = jobs.train()
    assert (
        jobs.shards("data.precision=fp16")[0].arrays["numbers"].nbytes * 2
        == clean[0].arrays["numbers"].nbytes
    )
    full, half = (probabilities(jobs.predict(run, f"data.precision={name}")) for name in ("fp32", "fp16"))
    np.testing.assert_allclose(half, full, atol=2e-3)


@pytest.mark.parametrize("scaling", ["column", "row", "none"])
@pytest.mark.parametrize("trained_sparse", [True, False])
def test_a_model_scores_a_node_alike_in_sparse_and_dense_storage(jobs, trained_sparse, scaling):
    """Isolated nodes that are all ones tip the graph into dense storage, and change no other node's score."""
    sparse = with_matrix(np.hstack([X, np.zeros((300, 56))]))
    extra = {"id": range(300, 600), "label": [None] * 300, "split": [None] * 300}
    dense = pa.concat_tables([sparse, pa.table(extra | {"features": [[1] * 64] * 300}, sparse.schema)])
    assert [jobs.graph(nodes=nodes).manifest.features.sparse for nodes in (sparse, dense)] == [True, False]
    run, _ = jobs.train(f"model.scaling={scaling}", nodes=sparse if trained_sparse else dense)
    on_sparse, on_dense = (
        probabilities(jobs.predict(run, "data.allow_shift=true", nodes=nodes)) for nodes in (sparse, dense)
    )
    np.testing.assert_allclose(on_sparse, on_dense[:300], atol=1e-5)


@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("ns"), pa.timestamp("s", "Europe/Oslo")])
def test_dates_are_days_since_1970(jobs, kind):
    days = pa.array(np.arange(20_000, 20_300, dtype=np.int32), mask=np.arange(300) == 7)
    dates = days.cast(pa.date32()).cast(kind if kind == pa.date32() else pa.timestamp(kind.unit)).cast(kind)
    with reading(
        jobs.graph("data.columns.features=joined,features", nodes=with_column(NODES, "joined", dates))
    ) as graph:
        everyone = np.arange(300, dtype=np.int32)
        stored = graph.read_array("numbers", everyone)[np.argsort(graph.ids(everyone)), 0]
    np.testing.assert_array_equal(stored, days.to_numpy(zero_copy_only=False))
