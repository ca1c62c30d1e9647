import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import lgcn_dist
from lgcn_dist.graph.build import numbering
from lgcn_dist.jobs.inspection.text import as_text
from tests.graphs import with_column
from tests.task_tables import graph_tables, in_split, link_tables, node_tables, written


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    monkeypatch.setattr(numbering, "_CHUNK", 64)

    def run(tables, *settings, **changed):
        result = lgcn_dist.inspect(written(tmp_path, tables, **changed), *settings, output=tmp_path)
        assert json.loads(json.dumps(result, allow_nan=False)) == result
        assert "Problems" in as_text(result)
        return result

    return run


def ends(edges, directed=False):
    src, dst = np.array(edges["src"]), np.array(edges["dst"])
    return (src, dst) if directed else (np.concatenate([src, dst]), np.concatenate([dst, src]))


def training_ends(tables, directed=False):
    (src, dst), is_train = ends(tables["edges"], directed), in_split(tables["nodes"], "train")
    return src[is_train[src] & is_train[dst]], dst[is_train[src] & is_train[dst]]


def kinds(result):
    return {problem["kind"]: problem["message"] for problem in result["problems"]}


@pytest.mark.parametrize(("directed", "partitions"), [(False, 1), (True, 3)])
def test_structure_and_homophily_match_scipy(inspect, directed, partitions):
    tables = node_tables(edges=260)
    result = inspect(tables, f"data.directed={directed}", f"data.partitions={partitions}")
    src, dst = ends(tables["edges"], directed)
    degrees = np.bincount(dst, minlength=300)
    quantiles = np.quantile(degrees, [0, 0.5, 0.99, 1], method="inverted_cdf")
    assert [result["degrees"][name] for name in ("least", "median", "p99", "most")] == quantiles.tolist()
    assert sum(each["count"] for each in result["degrees"]["bins"]) == 300
    for each in result["degrees"]["bins"]:
        assert each["count"] == np.sum((each["least"] <= degrees) & (degrees <= each["most"]))

    matrix = coo_array((np.ones(len(src)), (src, dst)), shape=(300, 300))
    sizes = np.bincount(connected_components(matrix, directed=False)[1])
    found = result["components"]["count"], result["components"]["most"], result["isolated"]
    assert found == (len(sizes), sizes.max(), np.sum(sizes == 1))

    first, second = np.array(tables["nodes"]["label"])[np.stack(training_ends(tables, directed))]
    assert result["homophily"]["same"] == pytest.approx(np.mean(first == second))
    assert result["homophily"]["chance"] == pytest.approx(np.mean(first[:, None] == second))


def test_homophily_of_quantities_and_of_several_labels(inspect):
    tables = node_tables("regression")
    pairs = np.array(tables["nodes"]["label"])[np.stack(training_ends(tables))]
    assert inspect(tables)["homophily"]["adjusted"] == pytest.approx(np.corrcoef(pairs)[0, 1])

    tables = node_tables("multilabel")
    labels, (src, dst) = list(map(set, tables["nodes"]["label"].to_pylist())), training_ends(tables)
    shared = sum(len(labels[a] & labels[b]) for a, b in zip(src, dst, strict=True))
    found = inspect(tables, "data.partitions=2")["homophily"]
    assert found["same"] == pytest.approx(shared / sum(len(labels[node]) for node in dst))
    assert found["edges"] == len(src) / 2


@pytest.mark.parametrize("target", ["classes", "regression"])
def test_nothing_but_counts_depends_on_held_out_labels(inspect, target):
    tables = node_tables(target)
    labels, held_out = tables["nodes"]["label"].to_numpy().copy(), ~in_split(tables["nodes"], "train")
    labels[held_out] = labels[held_out][::-1] * (1 if target == "classes" else 7)
    before, after = inspect(tables), inspect(tables, nodes=with_column(tables["nodes"], "label", labels))
    assert {key for key in before if before[key] != after[key]} <= {"graph", "counts"}


def test_a_link_task_shows_only_the_edges_that_training_sees(inspect):
    tables = link_tables()
    result, is_train = inspect(tables, "task=link", nodes=None), in_split(tables["edges"], "train")
    assert result["splits"]["train"] == is_train.sum()
    assert result["degrees"]["mean"] == pytest.approx(2 * is_train.sum() / 200)
    assert result["needs"]["checkpoint_disk"] > 0


def test_a_graph_task_shows_the_sizes_of_its_graphs(inspect):
    tables = graph_tables()
    result, sizes = (
        inspect(tables, "task=graph", "data.partitions=2"),
        np.bincount(tables["nodes"]["graph_id"]),
    )
    assert result["graph_sizes"] == result["components"]  # each graph is a ring
    assert (result["graph_sizes"]["count"], result["graph_sizes"]["most"]) == (len(sizes), sizes.max())


def test_problems_are_named_with_their_columns(inspect):
    tables, random = node_tables(nodes=2000, edges=1500), np.random.default_rng(0)
    nodes, labels = tables["nodes"], tables["nodes"]["label"].to_numpy().copy()
    assert kinds(inspect(tables)).keys() <= {"isolated", "low_homophily"}
    labels[np.argmax(in_split(nodes, "test"))], labels[np.argmax(in_split(nodes, "train"))] = 8, 9
    columns = {
        "constant": np.full(2000, 0.1),
        "mostly_null": pa.array(random.random(2000), mask=random.random(2000) < 0.8),
        "outliers": np.append(random.random(1999), 1e6),
        "many_categories": [f"user {node}" for node in range(2000)],
        "leak": labels.astype(str),
    }
    for name, values in (columns | {"label": labels}).items():
        nodes = with_column(nodes, name, values)
    found = kinds(
        inspect(
            tables,
            {"data.columns.features": ["features", *columns]},
            "data.columns.categorical=many_categories",
            nodes=nodes,
        )
    )
    assert all(f": '{name}'." in found[name] for name in columns)
    assert found["untrained_classes"].endswith(": 8.") and found["rare_classes"].endswith(": 9.")


def test_labels_that_training_refuses_are_a_finding_and_a_misnamed_column_is_not(inspect):
    tables = node_tables()
    result = inspect(
        tables, nodes=with_column(tables["nodes"], "label", np.array(tables["nodes"]["label"]) - 1)
    )
    assert "If -1 means unknown" in kinds(result)["cannot_train"]
    assert result["needs"] is None
    with pytest.raises(lgcn_dist.InputError, match="lable"):
        inspect(tables, "data.columns.label=lable")


def test_training_reuses_the_graph_and_takes_the_disk_that_was_foreseen(inspect, tmp_path, monkeypatch):
    result, asked = inspect(node_tables()), []
    monkeypatch.setattr("lgcn_dist.storage.scratch.require_disk", lambda _, size, *why: asked.append(size))
    lgcn_dist.train(written(tmp_path, node_tables()), "train.steps=1", output=tmp_path)
    (graph,) = tmp_path.glob("graphs/*")
    assert result["needs"]["graph_disk"] == sum(file.stat().st_size for file in graph.glob("shard-*/*"))
    assert result["needs"]["scratch_disk"] == pytest.approx(max(asked), rel=0.1)


def test_the_command_describes_bare_edges_without_torch(tmp_path, small_data):
    (tmp_path / "torch.py").write_text("raise ImportError('torch is not wanted')")
    command = [sys.executable, "-m", "lgcn_dist", "inspect", f"data.edges={small_data['data.edges']}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "300 nodes" in done.stdout and "There are no labels" in done.stdout
