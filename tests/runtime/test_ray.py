"""Jobs on Ray actors with DDP. One embedded Ray serves the whole module."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import lgcn_dist
from lgcn_dist.runtime.cluster import Host
from lgcn_dist.runtime.local_ray import local_ray
from tests.graphs import (
    best_weights,
    last_checkpoint,
    make_tables,
    matrix_of,
    read_predictions,
    with_column,
    write_tables,
)
from tests.task_tables import graph_tables, node_tables, written

EXAMPLES = Path(__file__).parents[2] / "examples"
SAMPLED = {
    "sampler": {"batch_size": 16, "fanout": 4},
    "data.partitions": 3,
    "cluster.threads": 1,
    "train.steps": 20,
}


@pytest.fixture(scope="module", autouse=True)
def ray_session():
    with local_ray(Host("127.0.0.1", cpus=4, gpus=0, memory=8 << 30), workers=4):
        yield


@pytest.fixture(scope="module")
def in_process_run(tmp_path_factory, small_data):
    run = tmp_path_factory.mktemp("in_process")
    lgcn_dist.train(small_data, SAMPLED, output=run)
    return run


def test_ray_and_in_process_placements_agree(in_process_run, small_data, tmp_path):
    lgcn_dist.train(small_data, SAMPLED, "cluster.address=local", "cluster.samplers=2", output=tmp_path)
    for name in ("graphs/*/manifest.json", "result.json"):
        assert next(tmp_path.glob(name)).read_text() == next(in_process_run.glob(name)).read_text()
    assert last_checkpoint(tmp_path).weights == last_checkpoint(in_process_run).weights


def test_predictions_agree_for_one_and_two_workers(in_process_run, tmp_path):
    lgcn_dist.predict(in_process_run, "data.partitions=1", output=tmp_path / "one", embeddings=True)
    lgcn_dist.predict(in_process_run, "cluster.workers=2", output=tmp_path / "two", embeddings=True)
    one, two = read_predictions(tmp_path / "one"), read_predictions(tmp_path / "two")
    assert one["id"] == two["id"]
    for name in ("probabilities", "embedding"):
        np.testing.assert_allclose(matrix_of(one[name]), matrix_of(two[name]), rtol=0, atol=1e-5)


def test_the_entry_script_joins_the_cluster_that_it_runs_in(in_process_run, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", sys.modules["ray"].get_runtime_context().gcs_address)
    command = [sys.executable, EXAMPLES.parent / "cluster" / "submit.py", "evaluate", in_process_run]
    done = subprocess.run([*command, "cluster.workers=5"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs 5 CPUs, and the cluster has 4" in done.stderr


def first_gradient(run):
    """After one step, Adam's running mean is a tenth of the gradient."""
    state = safetensors.numpy.load(last_checkpoint(run).optimizer)
    return np.concatenate([10 * state[key].ravel() for key in sorted(state) if key.endswith("/exp_avg")])


@pytest.mark.parametrize(
    ("workers", "training_nodes"), [(2, 7), (3, 2)], ids=["uneven ranks", "an idle rank"]
)
def test_the_workers_gradient_equals_that_of_one_process(tmp_path, workers, training_nodes):
    nodes, edges = make_tables()
    splits = ["train"] * training_nodes + ["val"] + ["test"] * (299 - training_nodes)
    data = write_tables(tmp_path, with_column(nodes, "split", splits), edges)
    settings = {**data, "data.partitions": 2, "model.dropout": 0, "train.steps": 1, "train.weight_decay": 0}
    alone = lgcn_dist.train(settings, output=tmp_path / "alone")
    together = lgcn_dist.train(settings, f"cluster.workers={workers}", output=tmp_path / "together")

    expected = first_gradient(tmp_path / "alone")
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(first_gradient(tmp_path / "together"), expected, rtol=1e-4, atol=1e-6)
    for split in ("val", "test"):
        assert together[split] == pytest.approx(alone[split], abs=1e-4)


@pytest.mark.parametrize(
    ("tables", "settings"),
    [
        (graph_tables("regression"), {"task": "graph", "model.name": "mpnn"}),
        (node_tables("binary"), {"data.inductive": True, "model.node_embedding": 4}),
    ],
    ids=["graph regression", "inductive binary with learned vectors"],
)
def test_two_workers_train_and_score_like_one(tmp_path, tables, settings):
    settings = (
        written(tmp_path, tables) | settings | {"data.partitions": 2, "model.dropout": 0, "train.steps": 3}
    )
    alone = lgcn_dist.train(settings, "sampler.batch_size=500", output=tmp_path / "alone")
    together = lgcn_dist.train(settings, "cluster.workers=2", output=tmp_path / "together")
    assert together["test"] == pytest.approx(lgcn_dist.evaluate(tmp_path / "together")["test"], rel=1e-5)
    assert together["test"]["loss"] == pytest.approx(alone["test"]["loss"], rel=1e-3)


def test_three_workers_resume_bit_for_bit(small_data, tmp_path):
    """With more than two ranks, the order of the all-reduce's additions matters."""
    settings = {**small_data, **SAMPLED, "cluster.workers": 3, "cluster.samplers": 2, "data.store": tmp_path}
    settings |= {"model.node_embedding": 4}
    lgcn_dist.train(settings, output=tmp_path / "unbroken")
    lgcn_dist.train(settings, "train.steps=7", output=tmp_path / "resumed")
    lgcn_dist.train(settings, output=tmp_path / "resumed")
    assert last_checkpoint(tmp_path / "resumed").weights == last_checkpoint(tmp_path / "unbroken").weights
    assert best_weights(tmp_path / "resumed") == best_weights(tmp_path / "unbroken")


def test_two_workers_resume_smoothing_and_consistency_bit_for_bit(small_data, tmp_path):
    settings = {**small_data, **SAMPLED, "cluster.workers": 2, "data.store": tmp_path, "train.consistency": 1}
    settings |= {"model.embedding": "smoothed", "model.hops": 3, "sampler.unlabelled": 8}
    lgcn_dist.train(settings, "train.steps=7", output=tmp_path / "resumed")
    for run in ("resumed", "unbroken"):
        result = lgcn_dist.train(settings, output=tmp_path / run)
    assert last_checkpoint(tmp_path / "resumed").weights == last_checkpoint(tmp_path / "unbroken").weights
    alone = lgcn_dist.evaluate(tmp_path / "unbroken", "cluster.workers=1")
    assert alone["test"] == pytest.approx(result["test"], abs=1e-4)


def test_an_actors_input_error_reaches_the_caller_as_it_is(tmp_path):
    nodes, edges = make_tables()
    with pytest.raises(
        lgcn_dist.InputError, match=r"^\S+edges.parquet: column 'src' has ids of unknown nodes"
    ):
        lgcn_dist.prepare(write_tables(tmp_path, nodes[9:], edges), "cluster.workers=2", output=tmp_path)


@pytest.mark.parametrize("model", ["lgcn", "gcn"])
@pytest.mark.parametrize(("name", "least"), [("cora", 0.81), ("citeseer", 0.73), ("pubmed", 0.77)])
def test_the_examples_reach_their_accuracy(real_data, tmp_path, name, least, model):
    data = {table: real_data / name / f"{table}.parquet" for table in ("nodes", "edges")}
    workers = 2 if (name, model) == ("pubmed", "lgcn") else 1  # each start of several costs ten seconds
    overrides = (
        f"model.name={model}",
        f"cluster.workers={workers}",
        "cluster.threads=1",
        "data.partitions=2",
    )
    lgcn_dist.train(EXAMPLES / f"{name}.yaml", *overrides, data=data, output=tmp_path)
    lgcn_dist.predict(tmp_path, output=tmp_path / "predictions")

    predictions = pq.read_table(tmp_path / "predictions", columns=["id", "prediction"])
    joined = (
        pq.read_table(data["nodes"], columns=["id", "label", "split"]).join(predictions, "id").to_pylist()
    )
    recomputed = np.mean([row["label"] == row["prediction"] for row in joined if row["split"] == "test"])
    assert recomputed == json.loads((tmp_path / "result.json").read_text())["test"]["accuracy"]
    assert recomputed >= least
