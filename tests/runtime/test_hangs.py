"""What counts as a hang, tried on actors that start quickly."""

import os
import signal
import sys
import time

import pytest

from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import Lost
from lgcn_dist.runtime.cluster import Host
from lgcn_dist.runtime.local_ray import local_ray
from lgcn_dist.runtime.placement import open_cluster

TIMEOUT = 1.0


@pytest.fixture(scope="module")
def cluster():
    config = ClusterConfig(address="local", device="cpu", timeout=TIMEOUT, restarts=1)
    with local_ray(Host("127.0.0.1", cpus=1, gpus=0, memory=8 << 30), 1), open_cluster(config) as (opened, _):
        yield opened


@pytest.fixture
def slot(cluster):
    handle = cluster.spawn("sampler", 0, lambda: [7])
    handle.submit("start").result()
    yield handle
    cluster.stop([handle], orderly=False)


def test_a_long_call_is_left_alone_and_one_that_waits_for_ever_is_not(slot):
    def hold_the_gil():
        end = time.monotonic() + 2 * TIMEOUT
        sys.setswitchinterval(100)
        while time.monotonic() < end:
            pass
        sys.setswitchinterval(0.005)
        return os.getpid()

    def wait_for_a_slow_store():
        for _ in range(40):
            time.sleep(TIMEOUT / 20)
        return os.getpid()

    assert slot.submit("apply", hold_the_gil).result() == slot.submit("apply", wait_for_a_slow_store).result()
    with pytest.raises(Lost, match="A sampler was lost"):
        slot.submit("apply", time.sleep, 1000).result(120)


def test_a_stopped_actor_is_made_anew_as_often_as_restarts_allows(slot):
    first = slot.submit("apply", os.getpid).result()
    os.kill(first, signal.SIGSTOP)
    assert slot.submit("count", 7).result(120) == 1
    second = slot.submit("apply", os.getpid).result()
    assert second != first
    os.kill(second, signal.SIGKILL)
    with pytest.raises(Lost):
        slot.submit("count", 7).result(120)
