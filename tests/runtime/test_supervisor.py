"""Restarts, with losses that are only pretended."""

import json
import signal
from concurrent.futures import Future

import pytest

import lgcn_dist
from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import InputError, Lost
from lgcn_dist.jobs.driver import Driver
from lgcn_dist.runtime.build_pool import BuildPool
from lgcn_dist.runtime.cluster import Host
from lgcn_dist.runtime.in_process import InProcess
from lgcn_dist.runtime.supervisor import Supervisor

SETTINGS = {"train": {"steps": 12, "checkpoint_every": 2}, "cluster.restarts": 1}


def losing_at(monkeypatch, steps, action=lambda: None):
    """Each of `steps` in turn is lost when the run is about to take it."""
    real = Driver._take_steps

    def take_steps(self):
        if steps and self._step == steps[0]:
            steps.pop(0)
            action()
            raise Lost("A worker was lost.")
        self._steps_per_call = 1
        real(self)

    monkeypatch.setattr(Driver, "_take_steps", take_steps)


def test_restarts_are_not_used_up_while_the_run_gets_further(small_data, tmp_path, monkeypatch):
    unbroken = lgcn_dist.train(small_data, SETTINGS, output=tmp_path / "unbroken")
    losing_at(monkeypatch, steps := [1, 3, 7, 11])
    assert lgcn_dist.train(small_data, SETTINGS, output=tmp_path / "run") == unbroken
    assert not steps


def test_a_run_that_gets_no_further_gives_up(small_data, tmp_path, monkeypatch):
    losing_at(monkeypatch, steps := [3, 3, 3])
    with pytest.raises(Lost, match=r"cluster\.restarts=1"):
        lgcn_dist.train(small_data, SETTINGS, output=tmp_path)
    status = json.loads((tmp_path / "status.json").read_text())
    assert (steps, status["outcome"], status["retry"]) == ([3], "failed", True)


def test_a_request_to_stop_outlasts_a_loss(small_data, tmp_path, monkeypatch):
    losing_at(monkeypatch, [3], lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        lgcn_dist.train(small_data, SETTINGS, output=tmp_path)


def test_other_errors_cause_no_restart():
    attempts = []

    def attempt(seating):
        attempts.append(seating)
        raise InputError("bad")

    supervisor = Supervisor(InProcess(Host("127.0.0.1", 1, 0, 1 << 30)), ClusterConfig(workers=1))
    with pytest.raises(InputError):
        supervisor.run(attempt)
    assert len(attempts) == 1


class Builders:
    """A cluster in which host 0 is gone."""

    def spawn(self, role, host, make):
        class Builder:
            def submit(self, method, *args):
                future = Future()
                if host:
                    future.set_result(args[-1:])
                else:
                    future.set_exception(Lost("A builder was lost."))
                return future

        return Builder()

    def stop(self, handles, orderly):
        pass


def test_the_tasks_of_a_lost_host_go_to_the_builders_that_are_left():
    tasks = [("a",), ("b",), ("c",)]
    with BuildPool(Builders(), [0, 1, 0], None) as pool:
        assert list(pool.run("Stage", None, tasks)) == tasks
    with BuildPool(Builders(), [0], None) as pool, pytest.raises(Lost):
        list(pool.run("Stage", None, tasks))
