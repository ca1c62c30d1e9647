"""On five nodes in the layout of OGB's archives."""

import functools
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pyarrow.parquet as pq
import pytest

import lgcn_dist
from lgcn_dist import InputError
from lgcn_dist.datasets import ogb
from lgcn_dist.errors import LgcnError

EDGES = np.array([[3, 0], [0, 1], [1, 0], [2, 1], [3, 2]])
X = np.arange(10, dtype=np.float32).reshape(5, 2) / 4
NODES = {
    "id": [0, 1, 2, 3, 4],
    "features": X.tolist(),
    "label": [2, 0, 1, 1, 0],
    "split": ["train", "test", "val", "train", None],
}
AS_PUBLISHED = {"src": [3, 0, 1, 2, 3], "dst": [0, 1, 0, 1, 2]}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(ogb, "_NODE_ROWS", 2)
    monkeypatch.setattr(ogb, "_EDGE_ROWS", 3)


def release(folder, split, raw):
    splits = {"train": [3, 0], "valid": [2], "test": [1]}
    for place, files in ((folder / "split" / split, splits), (folder / "raw", raw)):
        place.mkdir(parents=True)
        for name, values in files.items():
            np.savetxt(place / f"{name}.csv.gz", values, "%g", ",")
    return folder


def text_release(folder, split, changes=()):
    raw = {"num-node-list": [5], "num-edge-list": [5], "edge": EDGES, "node-label": NODES["label"]}
    return release(folder, split, raw | {"node-feat": X} | dict(changes))


def converted(name, tmp_path, raw=None):
    result = lgcn_dist.dataset(name, tmp_path / "out", raw=raw)
    return [pq.read_table(result[table]).to_pydict() for table in ("nodes", "edges")]


@pytest.mark.parametrize(("name", "split"), [("arxiv", "time"), ("products", "sales_ranking")])
def test_from_a_folder_or_its_zip_file(tmp_path, name, split):
    folder = text_release(tmp_path / name, split)
    for raw in (folder, shutil.make_archive(folder, "zip", tmp_path, name)):
        assert converted(f"ogbn-{name}", tmp_path, raw) == [NODES, AS_PUBLISHED]


def test_proteins_have_label_lists_and_the_means_of_their_edges(tmp_path):
    flags = [[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1], [0, 0, 1]]
    features = [[3, 0], [0, 3], [6, 0], [0, 6], [1, 1]]
    folder = text_release(tmp_path / "proteins", "species", {"node-label": flags, "edge-feat": features})
    (folder / "raw/node-feat.csv.gz").unlink()
    nodes, edges = converted("ogbn-proteins", tmp_path, folder)
    assert nodes["label"] == [[0, 2], [], [1], [0, 1, 2], [2]]
    assert nodes["features"] == [[3, 1], [2, 3], [0.5, 3.5], [2, 0.5], [0, 0]]
    assert edges == AS_PUBLISHED | {"edge_features": features}


@pytest.mark.parametrize("order", ["C", "F"])
def test_papers100m_from_its_arrays(tmp_path, order):
    folder = release(tmp_path / "papers", "time", {})
    arrays = {"edge_index": np.array(EDGES.T, order=order), "node_feat": np.array(X, order=order)}
    np.savez_compressed(folder / "raw/data.npz", **arrays, num_nodes_list=[5], num_edges_list=[5])
    np.savez_compressed(folder / "raw/node-label.npz", node_label=np.float32([[2], [0], [1], [1], [np.nan]]))
    nodes, edges = converted("ogbn-papers100M", tmp_path, folder)
    assert (nodes, edges) == (NODES | {"label": [2, 0, 1, 1, None]}, AS_PUBLISHED)


def test_the_download(tmp_path, monkeypatch):
    shutil.make_archive(text_release(tmp_path / "arxiv", "time"), "zip", tmp_path, "arxiv")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(ogb, "SITE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert converted("ogbn-arxiv", tmp_path) == [NODES, AS_PUBLISHED]
        with pytest.raises(LgcnError, match=r"(?s)Could not download ogbn-products.*404.*--raw"):
            converted("ogbn-products", tmp_path)
        server.shutdown()


def test_another_set_or_a_part_of_one_is_refused(tmp_path):
    folder = text_release(tmp_path / "arxiv", "time", {"edge": EDGES[:4]})
    with pytest.raises(InputError, match="is not ogbn-products"):
        converted("ogbn-products", tmp_path, folder)
    with pytest.raises(InputError, match="4 edges instead of 5"):
        converted("ogbn-arxiv", tmp_path, folder)
    assert not (tmp_path / "out/edges.parquet").exists()
    (folder / "raw/node-feat.csv.gz").unlink()
    with pytest.raises(InputError, match=r"node-feat\.csv\.gz"):
        converted("ogbn-arxiv", tmp_path, folder)
