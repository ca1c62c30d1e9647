"""How edges are cleaned, and graphs of unusual shapes."""

import numpy as np
import pyarrow as pa
import pytest

from tests.graphs import neighbors_by_id, reading, vector_column, with_column
from tests.tables.helpers import EDGES, NODES, X, column_by_id, probabilities, renamed_ids

PAIRS = list(zip(EDGES["src"].to_pylist(), EDGES["dst"].to_pylist(), strict=True))
ONCE = sorted({(min(pair), max(pair)) for pair in PAIRS if pair[0] != pair[1]})
BACK = [pair[::-1] for pair in ONCE]


def edge_table(pairs):
    src, dst = np.array(pairs, np.int64).reshape(-1, 2).T
    return pa.table({"src": src, "dst": dst})


def sources_by_node(pairs):
    return {n: sorted({src for src, dst in pairs if dst == n != src}) for n in range(len(NODES))}


@pytest.mark.parametrize(
    ("pairs", "repeats", "loops"),
    [
        (ONCE, 0, 0),
        (ONCE + BACK, len(ONCE), 0),
        (BACK * 3, 2 * len(ONCE), 0),
        ([*ONCE, (4, 4), (4, 4), (9, 9)], 0, 3),
    ],
    ids=["once", "both ways", "repeatedly", "self-loops"],
)
def test_an_undirected_edge_counts_once_however_it_is_listed(jobs, clean, pairs, repeats, loops):
    graph = jobs.graph(edges=edge_table(pairs))
    assert graph.manifest.shards == clean
    assert neighbors_by_id(graph) == sources_by_node(ONCE + BACK)
    assert (graph.manifest.cleaned["repeated_edges"], graph.manifest.cleaned["self_loops"]) == (
        repeats,
        loops,
    )


def test_a_directed_edge_makes_its_source_a_neighbour_of_its_destination(jobs):
    assert neighbors_by_id(jobs.graph("data.directed=true")) == sources_by_node(PAIRS)


def test_messages_flow_only_along_directed_edges(jobs):
    run, result = jobs.train("data.directed=true")
    alone, linked = (
        probabilities(jobs.predict(run, "data.allow_shift=true", nodes=NODES, edges=edge_table(pairs)))
        for pairs in ([], [(0, 1)])
    )
    assert result["test"]["accuracy"] > 0.8
    assert np.flatnonzero((alone != linked).any(axis=1)).tolist() == [1]


@pytest.mark.parametrize("model", ["lgcn", "gcn"])
@pytest.mark.parametrize(
    "edges", [edge_table(ONCE[:20]), edge_table([]), edge_table([(1, 1)])], ids=["few", "none", "a loop"]
)
def test_isolated_nodes_are_learned_from_their_features(jobs, edges, model):
    run, result = jobs.train(f"model.name={model}", "train.steps=30", "data.partitions=2", edges=edges)
    assert result["test"]["accuracy"] > 0.7
    np.testing.assert_allclose(probabilities(jobs.predict(run)).sum(axis=1), np.ones(len(NODES)), rtol=1e-5)


@pytest.mark.parametrize("partitions", [1, 8])
def test_five_nodes_train_even_in_more_shards_than_nodes(jobs, partitions):
    nodes = pa.table(
        {
            "id": list("abcde"),
            "features": [[1, 0], [0, 1], [1, 0], [0, 1], [1, 0]],
            "label": ["x", "y", "x", "y", "x"],
            "split": ["train", "train", "val", "test", "test"],
        }
    )
    edges = pa.table({"src": list("abc"), "dst": list("cde")})
    settings = [f"data.partitions={partitions}", "train.steps=50", "train.eval_every=50"]
    run, result = jobs.train(*settings, nodes=nodes, edges=edges)
    assert result["test"]["accuracy"] == 1
    assert column_by_id(jobs.predict(run), "prediction") == column_by_id(nodes, "label")


def test_a_hub_keeps_its_million_neighbours(jobs):
    ids = np.arange(1_000_001)
    nodes = pa.table(
        {
            "id": ids,
            "features": ids % 2,
            "label": pa.array(ids % 2, mask=ids >= 2000),
        }
    )
    edges = pa.table({"src": ids[1:], "dst": np.zeros(1_000_000, np.int64)})
    small = ["model.hidden_channels=8", "model.k=2", "model.num_layers=1", "sampler.max_nodes=2048"]
    run, result = jobs.train(*small, "train.lr=0.05", nodes=nodes, edges=edges)
    assert result["test"]["accuracy"] == 1
    predictions = jobs.predict(run).sort_by("id")
    np.testing.assert_array_equal(predictions["id"], ids)
    np.testing.assert_array_equal(predictions["prediction"][1:], ids[1:] % 2)
    with reading(jobs.graph({"data.store": run / "graphs"}, nodes=nodes, edges=edges)) as reader:
        assert reader.read_array("degree", ids.astype(np.int32)).max() == 1_000_000


STRAYS = [(0, 300), (300, 301), (301, 301), (300, 0)]


def test_edges_to_unknown_nodes_can_be_dropped(jobs, clean):
    manifest = jobs.graph("data.unknown_nodes=drop", edges=edge_table(PAIRS + STRAYS)).manifest
    assert manifest.shards == clean
    assert manifest.cleaned["dropped_edges"] == 4


@pytest.mark.parametrize("ids", [pa.array(range(302)), pa.array(map(str, range(302)))], ids=["int", "text"])
def test_added_nodes_have_zero_vectors_and_nulls_elsewhere(jobs, ids):
    def padded(values):
        return [*values, None, None]

    full = pa.table(
        {
            "id": range(302),
            "features": vector_column(np.vstack([X, np.zeros((2, 8))])),
            "age": padded(range(300)),
            "city": padded("abc" * 100),
            "label": padded(NODES["label"].to_pylist()),
            "split": padded(NODES["split"].to_pylist()),
        }
    )
    nodes, edges = renamed_ids(ids, full, edge_table(PAIRS + STRAYS))
    features = "data.columns.features=[features,age,city]"
    added = jobs.graph(features, "data.unknown_nodes=add", nodes=nodes.slice(0, 300), edges=edges).manifest
    assert added.shards == jobs.shards(features, nodes=nodes, edges=edges)
    assert added.cleaned["added_nodes"] == 2


def test_added_nodes_are_predicted_under_ids_wider_than_the_nodes_table_s(jobs):

    nodes = with_column(NODES, "id", NODES["id"].cast(pa.int16()))
    run, _ = jobs.train("data.unknown_nodes=add", nodes=nodes, edges=edge_table([*PAIRS, (0, 2**40)]))
    assert sorted(jobs.predict(run)["id"].to_pylist()) == [*range(300), 2**40]
