"""Jobs on a two-node Ray cluster, with input and output on S3. A job starts slowly, so runs are shared."""

import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import lgcn_dist
from lgcn_dist.errors import Diverged
from lgcn_dist.jobs.driver import Driver
from lgcn_dist.runtime.build_pool import BuildPool
from lgcn_dist.runtime.local_ray import private_environment, ray_home
from lgcn_dist.storage import Location
from tests.graphs import (
    best_weights,
    last_checkpoint,
    make_tables,
    matrix_of,
    prepared,
    vector_column,
    with_column,
    write_tables,
)
from tests.s3 import s3_bucket
from tests.task_tables import link_tables, predicted, written

NODES, STEPS = 400, 20
SETTINGS = {
    "data.partitions": 3,
    "cluster": {"workers": 2, "threads": 1, "device": "cpu"},
    "sampler": {"batch_size": 32, "fanout": 4},
    "train": {"steps": STEPS, "eval_every": 10},
}


class Hosts(NamedTuple):
    address: str
    bucket: str
    disks: list[Path]
    cluster: Any

    def settings(self, output):
        tables = {f"data.{name}": f"{self.bucket}/{name}.parquet" for name in ("nodes", "edges")}
        places = {"output": f"{self.bucket}/{output}", "data.store": f"{self.bucket}/graphs"}
        return SETTINGS, tables | places | {"cluster.address": self.address}

    def scratch_folders(self):
        return [folder for disk in self.disks for folder in disk.glob("lgcn-scratch-*")]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """String ids and sparse features, since ragged rows have more ways to go wrong between hosts."""
    nodes, edges = make_tables(NODES, 2000, features=128)
    x = matrix_of(nodes["features"])
    nodes = with_column(nodes, "features", vector_column(np.where(x > 2.8, x, 0)))

    def named(table, column):
        return with_column(table, column, [f"né-{number}" for number in table[column].to_pylist()])

    return write_tables(
        tmp_path_factory.mktemp("tables"), named(nodes, "id"), named(named(edges, "src"), "dst")
    )


@pytest.fixture(scope="module")
def single_host_run(tables, tmp_path_factory):
    run = tmp_path_factory.mktemp("single")
    return run, lgcn_dist.train(SETTINGS, tables, output=run)


@pytest.fixture(scope="module")
def hosts(tables, single_host_run, tmp_path_factory):
    """Comes after the single-host run, so that two Rays never run at once."""
    disks = [tmp_path_factory.mktemp("disk") for _ in range(2)]
    with s3_bucket("hosts") as bucket, private_environment():
        from ray.cluster_utils import Cluster

        for path in map(Path, tables.values()):
            (Location.of(bucket) / path.name).write_bytes(path.read_bytes())
        cluster = Cluster()
        try:
            for disk in disks:
                # torch's rendezvous looks up its peers' names, which must not reach a name server.
                with ray_home(), mock.patch.dict(os.environ, TMPDIR=str(disk), RES_OPTIONS="attempts:0"):
                    cluster.add_node(num_cpus=1, object_store_memory=100 << 20, include_dashboard=False)
            yield Hosts(cluster.address, bucket, disks, cluster)
        finally:
            cluster.shutdown()


@pytest.fixture(scope="module")
def run(hosts):
    """Stopped half way, and resumed."""
    lgcn_dist.train(*hosts.settings("run"), {"train.steps": STEPS // 2})
    return f"{hosts.bucket}/run", lgcn_dist.train(*hosts.settings("run"))


def metrics_of(run):
    return list(map(json.loads, (Location.of(run) / "metrics.jsonl").read_bytes().splitlines()))


def assert_same_predictions(url, expected_folder):
    folder = Location.of(url)
    found = pq.read_table(folder.path, filesystem=folder.fs).sort_by("id")
    expected = pq.read_table(expected_folder).sort_by("id")
    assert found.schema == expected.schema and len(found) == NODES
    assert found.select(["id", "prediction"]) == expected.select(["id", "prediction"])
    for name in set(found.column_names) - {"id", "prediction"}:
        np.testing.assert_allclose(matrix_of(found[name]), matrix_of(expected[name]), rtol=0, atol=1e-5)


@pytest.fixture(scope="module")
def single_host_predictions(single_host_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictions")
    lgcn_dist.predict(single_host_run[0], output=folder, embeddings=True)
    assert "embedding" in pq.read_table(folder).column_names
    return folder


def test_distributed_prepare_writes_the_same_shards(hosts, tables, tmp_path):
    distributed = prepared(*hosts.settings("run")).manifest
    in_process = prepared(tables, {"output": tmp_path, "data.partitions": 3}).manifest
    assert distributed.features.sparse
    assert distributed.shards == in_process.shards  # with each file's checksum
    assert not hosts.scratch_folders()


def test_a_run_resumed_on_s3_equals_an_unbroken_one_on_a_single_host(hosts, run, single_host_run):
    (url, result), (folder, expected) = run, single_host_run
    assert last_checkpoint(url).weights == last_checkpoint(folder).weights
    assert best_weights(url) == best_weights(folder)
    assert result["test"] == pytest.approx(expected["test"], abs=1e-5)
    assert not hosts.scratch_folders()


def test_metrics_tell_of_remote_reads(run, single_host_run):
    metrics = metrics_of(run[0])
    assert [entry["step"] for entry in metrics] == [10, 20]
    assert all(0 < entry["remote_share"] < 0.5 and entry["data_wait"] >= 0 for entry in metrics)
    assert all(entry["remote_share"] == 0 for entry in metrics_of(single_host_run[0]))


def test_predictions_equal_those_of_a_single_host(hosts, run, single_host_predictions):
    output = f"{hosts.bucket}/predictions"
    lgcn_dist.predict(run[0], output=output, embeddings=True, cluster={"address": hosts.address})
    assert sum(name.startswith("part-") for name in Location.of(output).names()) == 2
    assert_same_predictions(output, single_host_predictions)
    assert not hosts.scratch_folders()


def test_links_with_weights_and_learned_vectors_score_as_on_one_host(hosts, tmp_path):
    edges = written(tmp_path, link_tables(), nodes=None)
    link = {"task": "link", "data.nodes": [], "data.columns.weight": "weight", "sampler.batch_size": 200}
    link |= {"model.name": "gcn"}
    result, run = lgcn_dist.train(*hosts.settings("links"), link, edges), f"{hosts.bucket}/links"
    assert result["test"] == pytest.approx(lgcn_dist.evaluate(run)["test"], rel=1e-4)
    assert result["test"]["roc_auc"] > 0.8
    for name, cluster in (("here", {}), ("there", {"address": hosts.address})):
        lgcn_dist.predict(run, output=tmp_path / name, pairs=edges["data.edges"], cluster=cluster)
    here, there = (
        predicted(tmp_path / name).sort_by([("src", "ascending"), ("dst", "ascending")])
        for name in ("here", "there")
    )
    np.testing.assert_allclose(there["score"], here["score"], atol=1e-5)


def test_a_host_without_a_shard_trains_and_a_failure_leaves_no_scratch(hosts):
    settings = {"data.partitions": 1, "train.lr": 1e30}
    with pytest.raises(Diverged):
        lgcn_dist.train(*hosts.settings("diverged"), settings)
    assert not hosts.scratch_folders()


def test_the_callers_session_serves_fewer_shards_than_hosts_and_is_left_running(
    hosts, run, single_host_predictions
):
    import ray

    output = f"{hosts.bucket}/from-one-shard"
    ray.init(address=hosts.address)
    try:
        lgcn_dist.predict(run[0], "cluster.workers=2", "data.partitions=1", output=output, embeddings=True)
        assert ray.is_initialized()
        assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}
    finally:
        ray.shutdown()
    assert_same_predictions(output, single_host_predictions)


def test_more_workers_than_the_cluster_has_room_for_are_refused(hosts):
    with pytest.raises(lgcn_dist.InputError, match="needs 3 CPUs, and the cluster has 2"):
        lgcn_dist.train(*hosts.settings("crowded"), {"cluster.workers": 3})


def actors(title):
    """The processes of this test's own cluster that `ps` shows under the title."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * "".join(process.cmdline()).startswith(f"ray::{title}")
    assert found
    return found


def send(number, processes):
    for process in processes:
        process.send_signal(number)


def with_faults(monkeypatch, faults):
    """Each fault strikes once, as the run is about to go on from its step."""
    real = Driver._take_steps

    def take_steps(self):
        self._steps_per_call = 1
        faults.pop(self._step, lambda: None)()
        real(self)

    monkeypatch.setattr(Driver, "_take_steps", take_steps)


def test_a_run_outlives_the_loss_of_each_kind_of_actor(hosts, single_host_run, monkeypatch, capfd):
    run_stage = BuildPool.run

    def kill_builders_then_run(pool, stage, *args):
        if stage == "Sorting edges":
            send(signal.SIGKILL, actors("Builder"))
        return run_stage(pool, stage, *args)

    monkeypatch.setattr(BuildPool, "run", kill_builders_then_run)
    faults = {
        1: lambda: send(signal.SIGKILL, actors("Sampler") + actors("ShardServer")),
        12: lambda: send(signal.SIGKILL, actors("Worker")[1:]),
        17: lambda: send(signal.SIGSTOP, actors("Worker")[:1]),
    }
    with_faults(monkeypatch, faults)
    settings = {"data.store": f"{hosts.bucket}/faults", "train.checkpoint_every": 5, "cluster.timeout": 5}
    lgcn_dist.train(*hosts.settings("broken"), settings)

    url, log = f"{hosts.bucket}/broken", capfd.readouterr().err
    assert re.findall(r"Training lgcn(?: from step (\d+))?:", log) == ["", "10", "15"]
    assert last_checkpoint(url).weights == last_checkpoint(single_host_run[0]).weights
    assert [entry["step"] for entry in metrics_of(url)] == [10, 20]


def test_fewer_workers_go_on_after_a_host_is_lost(hosts, monkeypatch, capfd):
    """The last test, since it takes a node away."""
    (node,) = hosts.cluster.worker_nodes
    with_faults(monkeypatch, {7: lambda: hosts.cluster.remove_node(node)})
    settings = {"train.checkpoint_every": 5, "cluster.min_workers": 1}
    assert lgcn_dist.train(*hosts.settings("shrunk"), settings)["steps"] == STEPS
    assert "Training lgcn from step 5: workers 1" in capfd.readouterr().err
