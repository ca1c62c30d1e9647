"""Ids of any type name the same graph, and come back as they went in."""

import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import lgcn_dist
from lgcn_dist.tables.ids import keys_of, read_ids
from tests.graphs import neighbors_by_id, with_column
from tests.tables.helpers import (
    EDGES,
    NODES,
    ONE_THREAD,
    Jobs,
    column_by_id,
    probabilities,
    renamed_ids,
    write,
)

N = range(len(NODES))
IDS = {
    "sparse": pa.array([n * 1_000_003 for n in N]),
    "negative": pa.array([n - 150 for n in N], pa.int16()),
    "above 2^53": pa.array([2**63 - 1 - n for n in N]),
    "uint64": pa.array([2**64 - 1 - n if n % 2 else n for n in N], pa.uint64()),
    "uint32": pa.array([2**32 - 1 - n for n in N], pa.uint32()),
    "whole floats": pa.array([float(n - 5) for n in N]),
    "decimal": pa.array([Decimal(n * 10**15) for n in N], pa.decimal128(38, 0)),
    "narrow decimal": pa.array([Decimal(n) for n in N], pa.decimal128(10, 2)),
    "strings": pa.array([f"usér/{n}" if n else "" for n in N]),
    "leading zeros": pa.array(["0" * (n % 3) + str(n // 3) for n in N]),
    "letter case and spaces": pa.array([["a", "A", " a"][n % 3] + str(n // 3) for n in N], pa.large_string()),
    "binary": pa.array([b"\xff" + bytes(n) for n in N]),
    "fixed-size binary": pa.array([n.to_bytes(2, "big") for n in N], pa.binary(2)),
    "uuid": pa.array([uuid.UUID(int=n << 100).bytes for n in N], pa.uuid()),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    jobs = Jobs(tmp_path_factory.mktemp("ids"))
    run, _ = jobs.train()
    return run, probabilities(jobs.predict(run))


@pytest.mark.parametrize("kind", IDS)
def test_ids_come_back_as_they_went_in_with_the_same_scores(jobs, model, kind):
    (run, expected), ids = model, IDS[kind]
    nodes, edges = renamed_ids(ids)
    predictions = jobs.predict(run, nodes=nodes, edges=edges)
    assert predictions["id"].type == ids.type
    assert len(predictions) == len(ids)
    scores = column_by_id(predictions, "probabilities")
    np.testing.assert_allclose([scores[node] for node in ids.to_pylist()], expected, atol=1e-5)


@pytest.mark.parametrize(
    "kind", [pa.int32(), pa.uint16(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(20, 0)], ids=str
)
def test_the_tables_need_not_agree_on_a_type_of_integer(jobs, clean, kind):
    assert jobs.shards(edges=EDGES.cast(pa.schema({"src": kind, "dst": pa.int64()}))) == clean
    (shard,) = jobs.shards(nodes=with_column(NODES, "id", NODES["id"].cast(kind)))
    assert all(array.checksum == clean[0].arrays[name].checksum for name, array in shard.arrays.items())


@pytest.mark.parametrize(
    "encode",
    [pa.Array.dictionary_encode, lambda ids: ids.cast(pa.large_string()), lambda ids: ids.cast(pa.binary())],
    ids=["dictionary", "large", "binary"],
)
def test_the_encoding_of_string_ids_does_not_matter(jobs, encode):
    nodes, edges = renamed_ids(IDS["strings"])
    encoded_nodes, encoded_edges = renamed_ids(encode(IDS["strings"]))
    plain = jobs.shards(nodes=nodes, edges=edges)
    assert jobs.shards(nodes=encoded_nodes, edges=edges) == plain
    assert jobs.shards(nodes=nodes, edges=encoded_edges) == plain


def test_minus_one_is_not_the_largest_uint64(jobs):
    nodes, _ = renamed_ids(IDS["negative"])
    edges = pa.table({"src": pa.array([2**64 - 1], pa.uint64()), "dst": [0]})
    assert f"unknown nodes in 1 row ({2**64 - 1})" in jobs.refusal(nodes=nodes, edges=edges)


def test_one_very_long_id_costs_only_its_own_length(jobs):
    long = "x" * 1_000_000
    nodes, edges = renamed_ids(pa.array([long, *map(str, N[1:])]), edges=pa.table({"src": [0], "dst": [1]}))
    graph = jobs.graph(nodes=nodes, edges=edges)
    assert neighbors_by_id(graph)["1"] == [long]
    assert sum(array.nbytes for array in graph.manifest.shards[0].arrays.values()) < 1_100_000


def test_an_id_has_one_key_as_an_integer_and_as_its_digits():
    for numbers in (pa.array([0, 7, -7, -(2**63)]), pa.array([2**64 - 1], pa.uint64())):
        digits = read_ids(pa.array(map(str, numbers.to_pylist())), "id")
        np.testing.assert_array_equal(keys_of(digits, "integers"), keys_of(numbers))
        np.testing.assert_array_equal(keys_of(numbers, "strings"), keys_of(digits))
    words = read_ids(pa.array(["007", "+7", "-0", "7.0", "7\n", "", "guest", str(2**64)]), "id")
    np.testing.assert_array_equal(keys_of(words, "integers"), keys_of(words))


@pytest.mark.parametrize("trained_with_word", [False, True])
def test_a_word_among_the_ids_changes_no_other_node(jobs, save, tmp_path, trained_with_word):
    """Neither its learned vector nor its side of the split, whether the word comes or goes."""
    rows = "".join(f"{node},{label}\n" for node, label in column_by_id(NODES, "label").items())
    plain = {"data.nodes": write(NODES.select(["id", "label"]), tmp_path / "nodes.parquet")}
    with_word = {"data.nodes": save(f"id,label\n{rows}guest,\n")}
    first, later = (with_word, plain) if trained_with_word else (plain, with_word)
    run, result = jobs.train(first, "model.node_embedding=4", "model.scaling=none")
    before, after = (
        {str(node): row for node, row in column_by_id(jobs.predict(run, tables), "probabilities").items()}
        for tables in (first, later)
    )
    np.testing.assert_allclose(*([its[str(n)] for n in N] for its in (before, after)), atol=1e-6)
    scores = lgcn_dist.evaluate(run, ONE_THREAD, later)
    assert scores["test"]["loss"] == pytest.approx(result["test"]["loss"], rel=1e-5)
