from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import lgcn_dist
from lgcn_dist.tasks import link
from lgcn_dist.training import loader
from tests.graphs import matrix_of, prepared, reading, with_column
from tests.task_tables import in_split, link_tables, predicted, written
from tests.tasks.oracle import link_protocol

TABLES = link_tables()
LINK = {
    "task": "link",
    "model.name": "gcn",
    "model.hidden_channels": 16,
    "train.steps": 30,
    "data.partitions": 2,
}


def stored_pairs(graph, split):
    with reading(graph) as reader:
        name = f"pairs.{split}"
        pairs = reader.read_array(name, np.arange(reader.bounds_of(name)[-1], dtype=np.int32))
        return list(zip(*(reader.ids(pairs[:, end].copy()).to_pylist() for end in (0, 1)), strict=True))


def graph_of(folder, edges, *settings):
    return prepared(written(folder, {"edges": edges}), LINK, {"output": folder}, *settings)


def sides(graph):
    return {
        split: {frozenset(pair) for pair in stored_pairs(graph, split)} for split in ("train", "val", "test")
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("link")
    lgcn_dist.train(written(folder, TABLES), LINK, output=folder)
    return folder


def vectors_of(run, folder, *settings):
    lgcn_dist.predict(run, *settings, output=folder / "vectors", embeddings=True)
    return matrix_of(predicted(folder / "vectors")["embedding"])


def test_scores_follow_the_protocol_on_training_edges_alone(run, tmp_path, monkeypatch):
    edges, ranked, real = TABLES["edges"], [], link.link_scores
    monkeypatch.setattr(link, "link_scores", lambda *args, **sums: ranked.append(sums) or real(*args, **sums))
    scores = lgcn_dist.evaluate(run)
    vectors = vectors_of(run, tmp_path, written(tmp_path, {"edges": edges.filter(in_split(edges, "train"))}))
    graph = prepared(written(tmp_path / "all", TABLES), LINK, {"output": tmp_path})
    for split, found in zip(("val", "test"), ranked, strict=True):
        rank_of = link_protocol(vectors, edges, split)
        ranks = np.array([rank_of[pair] for pair in stored_pairs(graph, split)])
        truth = np.r_[np.ones(len(found["positives"])), np.zeros(len(found["negatives"]))]
        values = np.r_[found["positives"], found["negatives"]]
        expected = {"mrr": np.mean(1 / ranks), "hits@10": np.mean(ranks <= 10)}
        expected |= {
            "roc_auc": roc_auc_score(truth, values),
            "average_precision": average_precision_score(truth, values),
        }
        assert len(ranks) == in_split(edges, split).sum()
        assert {name: scores[split][name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert lgcn_dist.evaluate(run, "data.partitions=5")["test"] == pytest.approx(scores["test"], rel=1e-5)


@pytest.mark.parametrize("directed", [False, True])
def test_top_k_gives_the_best_new_neighbours(tmp_path, monkeypatch, directed):
    for name, size in (("_TILE_ROWS", 48), ("_TILE_COLUMNS", 70), ("_FLOATS_OF_QUERIES", 5000)):
        monkeypatch.setattr(link, name, size)
    lgcn_dist.train(written(tmp_path, TABLES), LINK, {"data.directed": directed}, output=tmp_path)
    lgcn_dist.predict(tmp_path, output=tmp_path / "top", top_k=5, embeddings=True)
    top, edges = predicted(tmp_path / "top"), TABLES["edges"]
    vectors = matrix_of(top["embedding"])
    scores = vectors[:, :16] @ vectors[:, -16:].T
    scores[np.eye(200, dtype=bool)] = scores[edges["src"], edges["dst"]] = -np.inf
    if not directed:
        scores[edges["dst"], edges["src"]] = -np.inf
    found = np.take_along_axis(scores, np.array(top["neighbors"].to_pylist()), axis=1)
    np.testing.assert_allclose(found, -np.sort(-scores, axis=1)[:, :5], atol=1e-4)


def test_a_node_with_few_strangers_gets_a_shorter_list(run, tmp_path):
    lgcn_dist.predict(run, output=tmp_path, top_k=500)
    degrees = np.bincount(np.r_[TABLES["edges"]["src"], TABLES["edges"]["dst"]], minlength=200)
    assert list(map(len, predicted(tmp_path)["scores"].to_pylist())) == (199 - degrees).tolist()


def test_given_pairs_are_scored_like_the_top_k(run, tmp_path):
    lgcn_dist.predict(run, output=tmp_path / "top")
    top = predicted(tmp_path / "top").to_pylist()
    pq.write_table(
        pa.table({"src": range(200), "dst": [row["neighbors"][3] for row in top]}), tmp_path / "pairs"
    )
    assert lgcn_dist.predict(run, output=tmp_path / "out", pairs=tmp_path / "pairs")["rows"] == 200
    assert predicted(tmp_path / "out")["score"].to_pylist() == pytest.approx(
        [row["scores"][3] for row in top], abs=1e-5
    )


def test_pairs_of_unknown_nodes_are_refused_before_older_predictions_are_lost(run, tmp_path):
    pq.write_table(pa.table({"src": [1, 2], "dst": [3, 999]}), pairs := tmp_path / "pairs")
    lgcn_dist.predict(run, output=tmp_path / "out")
    with pytest.raises(lgcn_dist.InputError, match=r"column 'dst' has ids of unknown nodes in 1 row \(999\)"):
        lgcn_dist.predict(run, output=tmp_path / "out", pairs=pairs, overwrite=True)
    assert len(predicted(tmp_path / "out")) == 200
    assert (
        lgcn_dist.predict(run, "data.unknown_nodes=drop", output=tmp_path / "known", pairs=pairs)["rows"] == 1
    )


def test_a_hash_split_keeps_a_pair_whole_and_on_its_side_as_the_graph_grows(tmp_path):
    src, dst = (np.array(TABLES["edges"][end]) for end in ("src", "dst"))
    early = sides(graph_of(tmp_path / "early", pa.table({"src": src[:500], "dst": dst[:500]})))
    messy = pa.table({"src": np.r_[dst, src, src], "dst": np.r_[src, dst, dst]})
    late = sides(graph_of(tmp_path / "late", messy, "data.directed=true"))
    assert sum(map(len, late.values())) == len(src)
    assert all(early[split] and early[split] < late[split] for split in late)


def test_a_pair_that_a_column_puts_on_two_sides_is_scored_on_the_first(tmp_path):
    edges = pa.table(
        {"src": [1, 2, 1, 3, 4], "dst": [2, 1, 3, 1, 1], "split": ["train", "test", "val", "test", None]}
    )
    graph = graph_of(tmp_path, edges)
    assert sides(graph) == {"train": {frozenset((1, 2))}, "val": {frozenset((1, 3))}, "test": set()}
    assert (graph.manifest.cleaned["held_out_repeats"], graph.manifest.stored_edges) == (2, 4)


DAYS = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in range(10)]


@pytest.mark.parametrize(
    "times",
    [DAYS, [day.date() for day in DAYS], [str(day) for day in DAYS], [day.timestamp() for day in DAYS]],
    ids=["timestamps", "dates", "text", "numbers"],
)
@pytest.mark.parametrize("cuts", [None, "2026-01-09,2026-01-10"])
def test_a_time_split_hides_only_later_events(tmp_path, times, cuts):
    edges = pa.table({"src": [0] * 10, "dst": [1, 2, 3, 4, 5, 6, 7, 8, 9, 1], "at": times})
    found = sides(graph_of(tmp_path, edges, {"data.columns.timestamp": "at", "data.cuts": cuts}))
    assert found["train"] == {frozenset((0, dst)) for dst in range(1, 9)}
    assert (found["val"], found["test"]) == ({frozenset((0, 9))}, {frozenset((0, 1))})


@pytest.mark.parametrize("inductive", [False, True])
def test_a_batch_sees_neither_its_own_edges_nor_held_out_ones(tmp_path, monkeypatch, inductive):
    batches, real = [], loader.Batcher.batch

    def record(self, seeds, subgraph):
        batch = real(self, seeds, subgraph)
        batches.append((np.array(self._graph.ids(batch.nodes)), batch))
        return batch

    monkeypatch.setattr(loader.Batcher, "batch", record)
    nodes, edges = (
        with_column(TABLES["nodes"], "split", ["train"] * 150 + ["val", "test"] * 25),
        TABLES["edges"],
    )
    settings = {"data.columns.weight": "weight", "data.inductive": inductive, "train.steps": 3}
    lgcn_dist.train(written(tmp_path, TABLES, nodes=nodes), LINK, settings, output=tmp_path)
    edges = edges.filter(in_split(edges, "train") & (np.array(edges["dst"]) < (150 if inductive else 200)))
    for ids, batch in (found for found in batches if len(found[0])):
        weights = np.zeros((200, 200), np.float32)
        weights[edges["src"], edges["dst"]] = weights[edges["dst"], edges["src"]] = edges["weight"]
        src, dst, negatives = (ids[places] for places in batch.head_inputs)
        assert weights[src, dst].all() and ids.max() < (150 if inductive else 200)
        np.testing.assert_array_equal(
            batch.targets, (weights[src][:, negatives] == 0) & (src[:, None] != negatives)
        )
        weights[src, dst] = weights[dst, src] = 0
        block, seen = batch.blocks[0], np.zeros_like(weights)
        seen[tuple(ids[block.edge_index.flip(0)])] = block.edge_weight
        np.testing.assert_array_equal(seen[ids[: block.num_dst]], weights[ids[: block.num_dst]])
        np.testing.assert_allclose(block.src_degree, weights.sum(1)[ids], atol=1e-4)
        np.testing.assert_array_equal(block.dst_count, (weights > 0).sum(1)[ids[: block.num_dst]])


def test_a_graph_with_no_nodes_table_learns_vectors_and_takes_new_nodes(tmp_path):
    result = lgcn_dist.train(written(tmp_path, TABLES, nodes=None), LINK, "train.steps=60", output=tmp_path)
    assert result["test"]["roc_auc"] > 0.9
    newcomer = pa.table({"src": [500] * 3, "dst": [3, 13, 23]})
    later = written(
        tmp_path / "later", {"edges": pa.concat_tables([TABLES["edges"].select(["src", "dst"]), newcomer])}
    )
    lgcn_dist.predict(tmp_path, later, output=tmp_path / "top", top_k=5)
    assert {other % 10 for other in predicted(tmp_path / "top")["neighbors"][-1].as_py()} == {3}
