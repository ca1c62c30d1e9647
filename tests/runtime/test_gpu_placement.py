"""Workers on a two-node Ray cluster whose GPUs are only declared."""

import os
import re
import subprocess
import sys
from unittest import mock

import pytest

from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import InputError
from lgcn_dist.runtime import placement
from lgcn_dist.runtime.cluster import results
from lgcn_dist.runtime.local_ray import private_environment, ray_home
from lgcn_dist.runtime.placement import open_cluster
from lgcn_dist.runtime.team import Seating

GPUS_OF_NODES = ["10,4", "1"]  # as CUDA_VISIBLE_DEVICES names them where each node starts


@pytest.fixture(scope="module")
def address():
    with private_environment():
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for gpus in GPUS_OF_NODES:
                count = len(gpus.split(","))
                with ray_home(), mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=gpus):
                    cluster.add_node(
                        num_cpus=count, num_gpus=count, object_store_memory=100 << 20, include_dashboard=False
                    )
            ray.init(address=cluster.address)
            yield cluster.address
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_each_gpu_gets_a_worker_that_sees_its_hosts_others(address):
    with open_cluster(ClusterConfig(address=address)) as (cluster, config):
        assert (config.device, config.workers) == ("cuda", 3)
        seating = Seating.reserve(cluster, config)
        workers = [cluster.spawn_worker(rank) for rank in range(3)]
        seats = [seating.seat(rank, None, gpu) for rank, gpu in enumerate(cluster.assign_gpus(workers))]
        visible = results(worker.submit("apply", os.getenv, "CUDA_VISIBLE_DEVICES") for worker in workers)
    found = {
        shown.split(",")[seat.gpu]: (shown, len(seat.host_ranks))
        for seat, shown in zip(seats, visible, strict=True)
    }
    assert found == {"4": ("4,10", 2), "10": ("4,10", 2), "1": ("1", 1)}
    assert seating.host_of_rank == sorted(seating.host_of_rank)
    assert {seat.backend for seat in seats} == {"cpu:gloo,cuda:nccl"}


def test_workers_are_packed_on_one_host_where_they_fit(address):
    with open_cluster(ClusterConfig(address=address, workers=2)) as (cluster, config):
        assert len(Seating.reserve(cluster, config).hosts) == 1


def test_more_workers_than_gpus_are_refused(address):
    with (
        open_cluster(ClusterConfig(address=address, workers=4)) as (cluster, config),
        pytest.raises(InputError, match="needs 4 GPUs, and the cluster has 3"),
    ):
        Seating.reserve(cluster, config)


def test_a_machine_with_several_gpus_uses_the_callers_ray(address, monkeypatch):
    monkeypatch.setattr(placement, "usable_gpus", lambda: 2)
    with open_cluster(ClusterConfig()) as (cluster, config):
        assert (config.device, config.workers, len(cluster.hosts)) == ("cuda", 2, 2)


JOIN_WITH_TWO_TOKENS = """
import os, signal, sys
from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import InputError
from lgcn_dist.runtime.placement import open_cluster

def terminate():
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        print("interrupted")

signal.signal(signal.SIGTERM, signal.default_int_handler)
for token in ("0" * 64, os.environ["RAY_AUTH_TOKEN"]):
    os.environ["RAY_AUTH_TOKEN"] = token
    try:
        with open_cluster(ClusterConfig(address=sys.argv[1])):
            terminate()
    except InputError as error:
        print(error)
terminate()
"""


def test_a_wrong_token_is_named_the_right_one_then_works_and_sigterm_stays_ours(address):
    done = subprocess.run(
        [sys.executable, "-c", JOIN_WITH_TWO_TOKENS, address], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"token .* is missing or wrong.*\ninterrupted\ninterrupted\n", done.stdout)
