import os
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lgcn_dist
from lgcn_dist import InputError, LgcnError
from lgcn_dist.graph.build import numbering, partition, passes, plan
from lgcn_dist.graph.build.partition import undisturbed
from tests.graphs import make_tables, matrix_of, neighbors_by_id, prepared, reading, write_tables


@pytest.fixture
def tiny_buckets(monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_BUCKET", 4096)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("partitions", [1, 3])
def test_the_graph_holds_exactly_what_the_tables_say(tmp_path, tiny_buckets, directed, partitions):
    nodes, edges = make_tables()
    settings = {"output": tmp_path, "data": {"directed": directed, "partitions": partitions}}
    graph = prepared(write_tables(tmp_path, nodes, edges), settings)

    expected = {node: set() for node in range(len(nodes))}
    for src, dst in zip(*edges.to_pydict().values(), strict=True):
        expected[dst] |= {src} - {dst}
        expected[src] |= set() if directed else {dst} - {src}
    assert neighbors_by_id(graph) == {node: sorted(found) for node, found in expected.items()}
    with reading(graph) as reader:
        everyone = np.arange(len(nodes), dtype=np.int32)
        ids = reader.ids(everyone).to_numpy()
        numbers, labels, degrees = reader.read(["numbers", "label", "degree"], everyone)
    assert np.array_equal(numbers, matrix_of(nodes["features"])[ids])
    assert np.array_equal(labels, nodes["label"].to_numpy()[ids])
    assert degrees.tolist() == [len(expected[node]) for node in ids]

    shard_of = dict(zip(ids, np.searchsorted(graph.manifest.bounds, everyone, "right"), strict=True))
    crossing = [shard_of[node] != shard_of[other] for node, found in expected.items() for other in found]
    assert graph.manifest.edge_cut == pytest.approx(np.mean(crossing))


def test_the_memory_budget_and_the_row_groups_change_nothing(tmp_path, small_data, monkeypatch):
    roomy = prepared(small_data, {"output": tmp_path / "a", "data.partitions": 3})
    data = {key: tmp_path / f"{key}.parquet" for key in small_data}
    for key, path in data.items():
        pq.write_table(pq.read_table(small_data[key]), path, row_group_size=40)
    monkeypatch.setattr(plan, "_LARGEST_BUCKET", 2048)
    tight = prepared(data, {"output": tmp_path / "b", "data.partitions": 3})
    assert tight.manifest.model_dump(exclude={"fingerprint"}) == roomy.manifest.model_dump(
        exclude={"fingerprint"}
    )


def test_the_same_content_is_prepared_once(tmp_path):
    nodes, edges = make_tables()
    first = lgcn_dist.prepare(write_tables(tmp_path / "a", nodes, edges), output=tmp_path)
    copied = lgcn_dist.prepare(write_tables(tmp_path / "b", nodes, edges), output=tmp_path)
    changed = lgcn_dist.prepare(write_tables(tmp_path / "a", nodes, edges[1:]), output=tmp_path)
    assert [result["reused"] for result in (first, copied, changed)] == [False, True, False]
    assert first["graph"] == copied["graph"] != changed["graph"]


@pytest.mark.parametrize("task", ["scan_edges", "sort_edges", "deal_bucket", "write_shard"])
def test_a_second_attempt_reuses_finished_work(tmp_path, small_data, tiny_buckets, monkeypatch, task):
    settings = {**small_data, "data.partitions": 3}
    real = getattr(passes, task)

    def die_on_the_last(builder, index, *args):
        result = real(builder, index, *args)
        if index == (0 if task == "scan_edges" else 2):
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(passes, task, die_on_the_last)
        lgcn_dist.prepare(settings, output=tmp_path / "a")
    assert not list(tmp_path.rglob("manifest.json"))

    unbroken = prepared(settings, {"output": tmp_path / "b"})
    monkeypatch.setattr(passes, "scan_rows", None)
    assert (
        prepared(settings, {"output": tmp_path / "a"}).manifest.model_dump() == unbroken.manifest.model_dump()
    )
    assert not list(tmp_path.rglob("unfinished"))


def test_a_full_disk_is_seen_before_any_work(tmp_path, small_data, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 1000}))
    with pytest.raises(LgcnError, match=r"GB free.*data\.store"):
        lgcn_dist.prepare(small_data, output=tmp_path)
    assert not list(tmp_path.rglob("nodes"))


def test_input_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch):
    nodes, edges = make_tables()
    data, real = write_tables(tmp_path, nodes, edges), passes.write_index

    def rewrite_the_edges(*args):
        pq.write_table(edges[5:], data["data.edges"])
        return real(*args)

    monkeypatch.setattr(passes, "write_index", rewrite_the_edges)
    with pytest.raises(InputError, match=r"data\.edges changed"):
        lgcn_dist.prepare(data, output=tmp_path)
    assert not os.listdir(tmp_path / "graphs")


def test_a_damaged_shard_is_refused(tmp_path, small_data):
    lgcn_dist.prepare(small_data, output=tmp_path)
    (file,) = tmp_path.rglob("neighbors.values")
    file.write_bytes(b"\x7f" * file.stat().st_size)
    with pytest.raises(InputError, match=r"neighbors\.values is missing or damaged"):
        lgcn_dist.train(small_data, output=tmp_path)


def planted(communities=16, size=250, crossing=0.1):
    random, count = np.random.default_rng(0), communities * size
    src, dst = random.integers(count, size=(2, 8 * count))
    dst = np.where(random.random(len(src)) < crossing, dst, dst - dst % communities + src % communities)
    return make_tables(count, 0)[0], pa.table({"src": src, "dst": dst})


@pytest.mark.parametrize("limits", [{}, {"_MOST_CLUSTERS": 60, "_MOST_CLUSTER_EDGES": 2000, "_CHUNK": 300}])
def test_partitioning_finds_communities_and_is_even(tmp_path, monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(numbering if name == "_CHUNK" else partition, name, value)
    result = lgcn_dist.prepare(write_tables(tmp_path, *planted()), "data.partitions=4", output=tmp_path)
    assert result["edge_cut"] < 0.12  # the planted cut is 0.075, and a hash cuts 0.75
    assert all(least >= 0.9 and most <= 1.1 for least, most in result["balance"].values())


@pytest.mark.parametrize(("name", "metis_cut"), [("pubmed", 0.113), ("amazon_photo", 0.163)])
def test_the_cut_of_real_graphs_is_near_that_of_metis(tmp_path, real_data, name, metis_cut):
    data = {table: real_data / name / f"{table}.parquet" for table in ("nodes", "edges")}
    result = lgcn_dist.prepare("data.partitions=8", data=data, output=tmp_path)
    assert result["edge_cut"] < metis_cut + 0.05
    assert all(0.9 <= share <= 1.1 for share in result["balance"]["nodes"] + result["balance"]["train"])


def test_a_run_of_metis_that_rays_threads_disturb_is_passed_over(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", sys.modules.get("ray"))
    runs = iter([[1, 0, 0], [0, 1, 1], [0, 1, 1]])
    assert undisturbed(lambda: SimpleNamespace(vertex_part=next(runs))) == [0, 1, 1]
