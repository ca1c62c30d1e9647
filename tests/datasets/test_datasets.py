import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import lgcn_dist
from lgcn_dist import InputError
from tests.graphs import matrix_of, snapshot


def tables(result):
    return pq.read_table(result["nodes"]), pq.read_table(result["edges"])


def pairs(edges):
    return {frozenset(pair) for pair in zip(*edges.to_pydict().values(), strict=True)}


def test_synthetic_follows_its_seed_and_sizes(tmp_path):
    sizes = {"nodes": 5000, "edges": 40_000, "features": 5, "classes": 4}
    first, again, other = (
        tables(lgcn_dist.dataset("synthetic", tmp_path, **sizes, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again != other
    nodes, edges = first
    assert sorted(nodes["id"].to_pylist()) == list(range(5000))
    assert matrix_of(nodes["features"]).shape == (5000, 5)
    assert set(nodes["label"].to_pylist()) == {0, 1, 2, 3}
    degrees = np.bincount(np.concatenate([edges["src"], edges["dst"]]))
    assert degrees.sum() == 80_000
    assert degrees.max() > 10 * np.median(degrees)


def test_neighbours_matter_to_the_synthetic_label(tmp_path):
    settings = {"data": lgcn_dist.dataset("synthetic", tmp_path, nodes=2000, edges=20_000), "train.steps": 60}
    alone = lgcn_dist.train(settings, "model.num_layers=0", "model.embedding=linear", output=tmp_path / "a")
    together = lgcn_dist.train(settings, output=tmp_path / "b")
    assert together["val"]["accuracy"] > alone["val"]["accuracy"] + 0.3


def test_a_users_tables_are_not_overwritten(tmp_path):
    (tmp_path / "edges.parquet").write_bytes(b"mine")
    with pytest.raises(InputError, match="already exists"):
        lgcn_dist.dataset("synthetic", tmp_path)
    assert list(snapshot(tmp_path).values()) == [b"mine"]


def test_cora_from_its_original_files(tmp_path, real_data):
    nodes, edges = tables(lgcn_dist.dataset("cora", tmp_path, raw=real_data / "planetoid_raw"))
    assert nodes.to_pydict() == pq.read_table(real_data / "cora" / "nodes.parquet").to_pydict()
    assert pairs(edges) == pairs(pq.read_table(real_data / "cora" / "edges.parquet"))


def test_ppi_from_files_in_its_original_layout(tmp_path):
    links = [{"source": 0, "target": 1}, {"source": 1, "target": 0}]
    graph = {
        "directed": False,
        "multigraph": False,
        "graph": {},
        "nodes": [{"id": 0}, {"id": 1}],
        "links": links,
    }
    for number, split in enumerate(("train", "valid", "test")):
        (tmp_path / f"{split}_graph.json").write_text(json.dumps(graph))
        np.save(tmp_path / f"{split}_feats.npy", np.full((2, 4), float(number)))
        np.save(tmp_path / f"{split}_labels.npy", np.array([[1, 0, 1], [0, 0, 0]]))
        np.save(tmp_path / f"{split}_graph_id.npy", np.full(2, number))
    nodes, edges = tables(lgcn_dist.dataset("ppi", tmp_path / "out", raw=tmp_path))
    assert nodes["label"].to_pylist() == [[0, 2], []] * 3
    assert nodes["split"].to_pylist() == ["train", "train", "val", "val", "test", "test"]
    assert edges.to_pydict() == {"src": [0, 2, 4], "dst": [1, 3, 5]}
