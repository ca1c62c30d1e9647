"""Labels and splits."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import lgcn_dist
from lgcn_dist.tables.splits import NO_SPLIT
from tests.graphs import make_tables, reading, with_column
from tests.tables.helpers import NODES, changed, column_by_id, probabilities, write

SPLITS = NODES["split"].to_pylist()


def labelled(classes, codes=NODES["label"]):
    return with_column(NODES, "label", classes.take(codes))


def splits_by_id(graph):
    with reading(graph) as reader:
        nodes = np.arange(graph.manifest.nodes, dtype=np.int32)
        return dict(zip(reader.ids(nodes).to_pylist(), reader.read_array("split", nodes), strict=True))


@pytest.mark.parametrize(
    "classes",
    [
        pa.array(["007", "7a", "été"]),
        pa.array(["a", "b", "c"], pa.large_string()),
        pa.array(["a", "b", "c"]).dictionary_encode(),
        pa.array([False, True]),
        pa.array([-1, 1], pa.int8()),
        pa.array([-2, -1, 0]),
        pa.array([2, 10, 2**62], pa.uint64()),
        pa.array([0.0, 1.0, 2.0]),
        pa.array([Decimal(1), Decimal(2), Decimal(3)], pa.decimal128(5, 0)),
    ],
    ids=lambda classes: str(classes.type),
)
def test_labels_come_back_as_they_went_in(jobs, classes):
    codes = pa.array(np.minimum(NODES["label"], len(classes) - 1))
    plain_run, plain = jobs.train(nodes=with_column(NODES, "label", codes))
    run, result = jobs.train(nodes=labelled(classes, codes))
    assert result == plain | {"classes": classes.to_pylist()}
    expected = classes.take(jobs.predict(plain_run)["prediction"]).cast(
        getattr(classes.type, "value_type", classes.type)
    )
    assert jobs.predict(run)["prediction"] == expected


@pytest.mark.parametrize(
    "classes",
    [pa.array([0.0, 1.0, np.nan]), pa.array(["a", "b", ""]), pa.array([False, True, None])],
    ids=str,
)
def test_nan_and_empty_text_are_unknown_labels(jobs, classes):
    assert jobs.shards(nodes=labelled(classes)) == jobs.shards(nodes=labelled(pa.array([0, 1, None])))


def test_a_part_whose_labels_are_all_null_needs_no_type(jobs, tmp_path):
    write(NODES.slice(0, 200), tmp_path / "nodes" / "a.parquet")
    rest = with_column(with_column(NODES.slice(200), "label", pa.nulls(100)), "split", pa.nulls(100))
    write(rest, tmp_path / "nodes" / "b.parquet")
    whole = changed(NODES, "label", dict.fromkeys(range(200, 300)))
    assert jobs.shards(f"data.nodes={tmp_path}/nodes") == jobs.shards(nodes=whole)


@pytest.mark.parametrize(
    "spellings",
    [("Train", "valid", " TEST "), ("training", "Validation", "testing"), ("TRAIN", "dev", "Test")],
)
def test_splits_may_be_spelled_in_many_ways(jobs, clean, spellings):
    spelled = dict(zip(("train", "val", "test"), spellings, strict=True))
    splits = pa.array([spelled[split] for split in SPLITS]).dictionary_encode()
    assert jobs.shards(nodes=with_column(NODES, "split", splits)) == clean


@pytest.mark.parametrize("column", ["label", "split"])
def test_a_null_label_or_split_takes_a_node_out_of_every_split(jobs, column):
    graph = jobs.graph(nodes=changed(NODES, column, dict.fromkeys(range(50))))
    assert {split: graph.manifest.split_size(split) for split in set(SPLITS)} == Counter(SPLITS[50:])
    assert {node for node, split in splits_by_id(graph).items() if split == NO_SPLIT} == set(range(50))


@pytest.mark.parametrize("absent", [{"val"}, {"test"}, {"val", "test"}], ids=sorted)
def test_a_split_may_be_absent(jobs, absent):
    splits = [None if split in absent else split for split in SPLITS]
    run, result = jobs.train(nodes=with_column(NODES, "split", splits))
    predicted = column_by_id(jobs.predict(run), "prediction")
    for name in ("val", "test"):
        hits = [predicted[node] == node % 3 for node, split in enumerate(splits) if split == name]
        assert result[name].get("accuracy") == (pytest.approx(np.mean(hits)) if hits else None)
    assert result["best_step"] == 10


@pytest.mark.parametrize("kind", [pa.int64(), pa.string()], ids=str)
def test_without_a_split_column_a_node_keeps_its_side_as_the_graph_grows(jobs, kind):
    def hashed(count, *settings):
        nodes, edges = make_tables(nodes=count)
        nodes = with_column(nodes.drop_columns("split"), "id", nodes["id"].cast(kind))
        edges = edges.cast(pa.schema({"src": kind, "dst": kind}))
        return splits_by_id(jobs.graph(*settings, nodes=nodes, edges=edges))

    small, large = hashed(300), hashed(10_000, "seed=7", "data.partitions=3")
    assert small.items() <= large.items()
    np.testing.assert_allclose(np.bincount(list(large.values())) / 10_000, [0.8, 0.1, 0.1], atol=0.015)


def test_a_class_only_in_test_is_never_predicted_and_counts_as_wrong(jobs):
    tested = [node for node, split in enumerate(SPLITS) if split == "test"]
    plain_run, _ = jobs.train()
    run, result = jobs.train(nodes=changed(NODES, "label", dict.fromkeys(tested[:10], -5)))
    predictions = jobs.predict(run)
    predicted = column_by_id(predictions, "prediction")
    assert result["classes"] == [0, 1, 2]
    hits = sum(predicted[node] == node % 3 for node in tested[10:])
    assert result["test"]["accuracy"] == pytest.approx(hits / len(tested))
    np.testing.assert_array_equal(probabilities(predictions), probabilities(jobs.predict(plain_run)))


@pytest.mark.parametrize("labels", [[-1, 0, 1] * 100, range(300)], ids=["-1", "distinct"])
def test_data_target_settles_unclear_labels(jobs, labels):
    nodes = with_column(NODES, "label", list(labels))
    _, result = jobs.train("data.target=classes", nodes=nodes)
    assert result["classes"] == sorted(set(nodes.filter(pc.field("split") == "train")["label"].to_pylist()))


def test_another_graph_is_scored_by_the_names_of_its_classes(jobs, tmp_path):
    nodes = labelled(pa.array(["a", "b", "c"]))
    run, _ = jobs.train(nodes=nodes)
    predicted = column_by_id(jobs.predict(run), "prediction")
    later = write(labelled(pa.array([None, "b", "c"])), tmp_path / "later.parquet")
    hits = [predicted[n] == "abc"[n % 3] for n, split in enumerate(SPLITS) if split == "test" and n % 3]
    assert lgcn_dist.evaluate(run, {"data.nodes": later})["test"]["accuracy"] == pytest.approx(np.mean(hits))
