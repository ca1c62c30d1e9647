"""A store that fails for a while, and a disk that is full."""

import itertools
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from botocore.retries.standard import ExponentialBackoff
from moto.moto_server.werkzeug_app import DomainDispatcherApplication

import lgcn_dist
from lgcn_dist.storage import Location
from tests.graphs import last_checkpoint
from tests.s3 import s3_bucket

SETTINGS = {"train": {"steps": 6, "checkpoint_every": 2}, "data.partitions": 2}


@pytest.fixture(scope="module")
def unbroken(small_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    lgcn_dist.train(small_data, SETTINGS, output=run)
    return last_checkpoint(run).weights


@pytest.fixture
def faults(monkeypatch):
    """What the S3 server does with the next requests of each kind: None is to answer properly."""
    plan, lock, serve = {}, threading.Lock(), DomainDispatcherApplication.__call__

    def serve_badly(app, request, respond):
        with lock:
            fault = next(plan.get(request["REQUEST_METHOD"], iter(())), None)
        if fault is None:
            return serve(app, request, respond)
        if fault == "answer lost":
            list(serve(app, request, lambda *_: None))
        else:
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        if isinstance(fault, str):
            request["werkzeug.socket"].shutdown(2)
            raise ConnectionResetError
        respond(f"{fault} Try again", [("Content-Length", "0")])
        return []

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", serve_badly)
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)
    return plan


def test_a_run_outlasts_a_store_that_often_fails(small_data, unbroken, faults):
    with s3_bucket("flaky") as bucket:
        # Each outage is longer than the five attempts that botocore makes by default.
        outage = ["answer lost", 500, 503, "no answer", 502, 504, 500]
        for method in ("PUT", "GET", "HEAD", "POST", "DELETE"):
            faults[method] = itertools.cycle([*outage, *[None] * 60])
        lgcn_dist.train(small_data, SETTINGS, output=f"{bucket}/run")
        faults.clear()
        assert last_checkpoint(f"{bucket}/run").weights == unbroken


def test_a_store_that_stays_down_is_an_error(faults):
    with s3_bucket("down") as bucket, pytest.raises(OSError, match="Internal Server Error"):
        faults["PUT"] = itertools.repeat(500)
        Location.of(f"{bucket}/file").write_bytes(b"1")


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs in a mount namespace of its own, which ends with the process that keeps it."""
    script = 'mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && read _'
    command = ["unshare", "--mount", "sh", "-c", script, tmp_path]
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("mounting a small disk needs root on Linux")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("this container may not mount a small disk")
        yield Path(f"/proc/{keeper.pid}/root{tmp_path}")


def fill(file):
    with suppress(OSError), open(file, "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


@pytest.mark.parametrize(("full_before", "kept_step"), [("train", None), ("optimizer.safetensors", 2)])
def test_a_full_disk_is_a_clear_error_and_the_run_goes_on_once_there_is_room(
    small_data, unbroken, small_disk, monkeypatch, full_before, kept_step
):
    run, writing = small_disk / "run", Location.writing

    def fill_then_write(file, **options):
        if file.name == full_before and "000001-000001" not in file.path:
            fill(small_disk / "filler")
        return writing(file, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Cannot write \S+: the disk is full"):
        patch.setattr(Location, "writing", fill_then_write)
        lgcn_dist.train(small_data, SETTINGS, output=run)
    status, checkpoint = json.loads((run / "status.json").read_text()), last_checkpoint(run)
    assert status["retry"] and "the disk is full" in status["reason"]
    assert (checkpoint and checkpoint.state.position.step) == kept_step

    (small_disk / "filler").unlink()
    monkeypatch.setattr("lgcn_dist.storage.claims.LEASE_SECONDS", 0.1)  # there was no room to release it
    lgcn_dist.train(small_data, SETTINGS, output=run)
    assert last_checkpoint(run).weights == unbroken
