import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import to_undirected

import lgcn_dist
from lgcn_dist import InputError
from lgcn_dist.config import load_config
from tests.graphs import make_tables, matrix_of, neighbors_by_id, prepared, snapshot
from tests.jobs.days import LENIENT
from tests.task_tables import in_split, predicted

SHORT = {"model.name": "gcn", "train.steps": 4, "cluster.threads": 1}
PATH = torch.tensor([[0, 1], [1, 2]])


def as_data(nodes, edges):
    masks = {f"{split}_mask": torch.tensor(in_split(nodes, split)) for split in ("train", "val", "test")}
    edge_index = to_undirected(torch.tensor(np.stack([edges["src"], edges["dst"]])))
    x, y = torch.tensor(matrix_of(nodes["features"])), torch.tensor(np.array(nodes["label"]))
    return Data(x=x, y=y, edge_index=edge_index, **masks)


@pytest.fixture(scope="module")
def from_files(small_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("from_files")
    result = lgcn_dist.train(small_data, SHORT, output=run)
    return run, result, predicted(lgcn_dist.predict(run, output=run / "out")["output"])


@pytest.mark.parametrize("form", ["arrow", "frame", "pyg"])
def test_each_form_gives_what_files_give(form, from_files, tmp_path):
    (run, result, predictions), (nodes, edges) = from_files, make_tables()
    frame = nodes.to_pandas().set_index("id").rename_axis(None).iloc[::-1].astype({"split": "category"})
    data = {
        "arrow": {"nodes": nodes, "edges": edges},
        "frame": {"nodes": frame, "edges": edges.to_pandas().set_index(["src", "dst"])},
        "pyg": as_data(nodes, edges),
    }[form]
    assert lgcn_dist.train(SHORT, data=data, output=tmp_path / "run") == result
    assert lgcn_dist.evaluate(run, data=data)["test"] == result["test"]
    lgcn_dist.predict(run, data=data, output=tmp_path / "out")
    assert predicted(tmp_path / "out") == predictions
    assert not list(run.rglob("_tables/*"))


def test_the_same_content_resumes_and_other_content_changes_nothing(tmp_path):
    nodes, edges = make_tables()
    first = lgcn_dist.train(SHORT, data={"nodes": nodes, "edges": edges}, output=tmp_path)
    before, in_chunks = snapshot(tmp_path), pa.concat_tables([nodes[:7], nodes[7:]])
    assert lgcn_dist.train(SHORT, {"data.nodes": in_chunks, "data.edges": edges}, output=tmp_path) == first
    with pytest.raises(InputError, match=r"the input .* has changed"):
        lgcn_dist.train(SHORT, data={"nodes": nodes, "edges": edges[1:]}, output=tmp_path)
    assert snapshot(tmp_path) == before
    assert lgcn_dist.train(tmp_path / "config.yaml", "train.steps=6")["steps"] == 6


def test_retraining_knows_the_content_and_keeps_no_copy(tmp_path):
    data = as_data(*make_tables())
    rounds = [lgcn_dist.retrain(LENIENT, SHORT, data=data.clone(), output=tmp_path) for _ in range(2)]
    assert [result["status"] for result in rounds] == ["promoted", "unchanged"]
    assert not list(tmp_path.rglob("_tables/*"))


def test_a_search_leaves_a_config_that_finds_its_tables(tmp_path):
    search = lgcn_dist.tune(SHORT, "tune.trials=1", data=as_data(*make_tables()), output=tmp_path)
    assert pq.read_table(load_config(search["config"]).data.nodes).num_rows == 300


def test_direction_and_weights_follow_the_data(tmp_path):
    def graph(*settings, **parts):
        return prepared(
            {"data": Data(num_nodes=3, y=torch.arange(3), **parts), "output": tmp_path}, *settings
        )

    assert neighbors_by_id(graph(edge_index=PATH)) == {0: [], 1: [0], 2: [1]}
    assert not graph("data.directed=false", edge_index=PATH).manifest.directed
    both = graph("data.repeats=keep", edge_index=to_undirected(PATH), edge_weight=torch.ones(4))
    assert both.manifest.weighted and neighbors_by_id(both) == {0: [1], 1: [0, 2], 2: [1]}
    assert graph(edge_index=to_undirected(PATH), edge_weight=torch.arange(4.0)).manifest.directed


def test_a_list_of_graphs_keeps_its_order_and_splits(tmp_path):
    splits = ["train"] * 8 + ["val"] * 4
    graphs = [
        Data(torch.full((3, 2), n % 2.0), PATH, torch.ones(2, 3), torch.tensor([n % 2]), split=split)
        for n, split in enumerate(splits)
    ]
    result = lgcn_dist.train(
        SHORT, "model.name=mpnn", "train.steps=20", task="graph", data=graphs, output=tmp_path
    )
    assert result["val"]["accuracy"] == 1 and result["test"] == {}
    lgcn_dist.predict(
        tmp_path, data=[graph.clone().update({"y": None}) for graph in graphs[1:4]], output=tmp_path / "p"
    )
    assert predicted(tmp_path / "p")["prediction"].to_pylist() == [1, 0, 1]


def small(**parts):
    return Data(**{"x": torch.ones(3, 2), "edge_index": PATH, "y": torch.arange(3)} | parts)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (HeteroData(), "homogeneous"),
        ([], "homogeneous"),
        (small(edge_index=None), "no edge_index"),
        ([small(y=torch.tensor([1]))] * 2, "set task=graph"),
        (small(y=torch.rand(3, 2)), "zeros and ones"),
        (small(train_mask=torch.ones(3, 10)), "holds 10 splits"),
        (small(train_mask=torch.ones(3), val_mask=torch.ones(3)), "overlaps"),
        ({"edges": np.ones((3, 2))}, "is a ndarray"),
        ({"edges": pd.DataFrame({"src": [1, "a"], "dst": [1, 2]})}, "column 'src' cannot be read"),
        ({"edges": pd.DataFrame([[1, 2]], columns=["src", "src"])}, "two columns"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        lgcn_dist.train(data=data, output=tmp_path)
    assert not snapshot(tmp_path)


def test_every_public_name_can_be_imported():
    assert all(getattr(lgcn_dist, name).__name__ == name for name in lgcn_dist.__all__)


def test_arrow_tables_need_neither_pandas_nor_pyg_nor_ray(tmp_path):
    script = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "torch_geometric", "ray", "optuna"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import lgcn_dist, pyarrow as pa
edges = pa.table({"src": [1, 2], "dst": [2, 3]})
print(lgcn_dist.prepare(task="link", data={"edges": edges}, output=sys.argv[1])["nodes"])
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout == "3\n", done.stderr
