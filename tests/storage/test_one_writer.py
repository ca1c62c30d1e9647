"""What a writer that lost its claim can no longer do, and who may write status.json."""

import json

import numpy as np
import pytest

import lgcn_dist
from lgcn_dist import InputError, TryLater
from lgcn_dist.config import Config
from lgcn_dist.graph.arrays import ArrayWriter, map_array
from lgcn_dist.jobs.run_folder import MetricsLog, RunFolder, RunRecord
from lgcn_dist.runtime.build_pool import BuildPool
from lgcn_dist.storage import Location, claims
from lgcn_dist.storage.claims import Claim
from tests.graphs import prepared, reading, snapshot
from tests.s3 import s3_bucket


@pytest.fixture(autouse=True)
def silent_holders(monkeypatch):
    """No claim gives a pulse, so each can be taken over as a paused one is."""
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.01)
    monkeypatch.setattr(claims, "PULSE_SECONDS", 0.01)
    monkeypatch.setattr(Claim, "_keep_alive", lambda _: None)


@pytest.fixture(scope="module")
def bucket():
    with s3_bucket("writers") as url:
        yield url


@pytest.fixture(params=["local", "s3"])
def run(request, tmp_path):
    return RunFolder(
        str(tmp_path) if request.param == "local" else f"{request.getfixturevalue('bucket')}/{tmp_path.name}"
    )


def files_of(run):
    names = set(run.location.names()) - {claims.CLAIMS}
    return {name: (run.location / name).read_bytes() for name in names}


def test_a_writer_that_wakes_changes_no_file_of_its_successor(run):
    with Claim(run.location) as paused:
        metrics = MetricsLog(run.metrics, 0, paused)
        with Claim(run.location) as successor, run.reporting_status(successor):
            run.begin(RunRecord(Config(seed=2), "successor"), successor)
            MetricsLog(run.metrics, 0, successor)
            successor.write_json(run.result, {})
        before = files_of(run)
        for write in (
            lambda: (metrics.add({"step": 1}), metrics.flush()),
            lambda: MetricsLog(run.metrics, 0, paused),
            lambda: run.begin(RunRecord(Config(), "paused"), paused),
            run.reporting_status(paused).__enter__,
        ):
            with pytest.raises(TryLater, match="taken over"):
                write()
    assert files_of(run) == before and len(before) == 5


def test_a_pause_after_the_check_is_no_way_round_it(run, monkeypatch):
    move = Location.move_to

    def pause_then_move(draft, target):
        monkeypatch.setattr(Location, "move_to", move)
        with Claim(run.location) as successor:
            successor.write_json(run.result, "successor")
        move(draft, target)

    monkeypatch.setattr(Location, "move_to", pause_then_move)
    with Claim(run.location) as paused, pytest.raises(TryLater, match="taken over"):
        paused.write_json(run.result, "paused")
    assert run.result.read_json() == "successor"


def test_an_array_that_is_not_finished_replaces_nothing(run):
    file = run.location / "array"
    with ArrayWriter(file) as writer:
        writer.append(np.arange(4))
    with pytest.raises(FileNotFoundError, match="input"), ArrayWriter(file) as writer:
        writer.append(np.arange(2))
        raise FileNotFoundError("its input is gone")
    assert files_of(run) == {"array": np.arange(4).tobytes()}


def test_a_second_writer_of_an_array_disturbs_neither_reader_nor_writer(tmp_path):
    file, rows = Location.of(tmp_path / "array"), np.arange(10_000)
    with ArrayWriter(file) as paused:
        with ArrayWriter(file) as successor:
            successor.append(rows)
        in_use = map_array(file.path, rows.dtype, rows.shape)
        paused.append(rows)
    with ArrayWriter(file) as late:
        assert (tmp_path / "array").stat().st_size == rows.nbytes and np.array_equal(in_use, rows)
        late.append(rows)
    assert snapshot(tmp_path) == {file.path: rows.tobytes()}


@pytest.mark.parametrize("stage", ["Reading nodes", "Sorting edges", "Writing shards"])
def test_a_prepare_that_wakes_uses_its_successors_graph(small_data, tmp_path, monkeypatch, stage):
    settings, run_stage, graphs = (small_data, {"output": tmp_path, "data.partitions": 2}), BuildPool.run, []

    def pause_then_run(pool, name, *args):
        if name == stage:
            monkeypatch.setattr(BuildPool, "run", run_stage)
            graphs.append(prepared(*settings))
        return run_stage(pool, name, *args)

    monkeypatch.setattr(BuildPool, "run", pause_then_run)
    graph = prepared(*settings)
    assert graph.manifest == graphs[0].manifest
    with reading(graph) as reader:
        reader.fetch_shards()  # which compares the checksums


def status_of(folder):
    return json.loads((folder / "status.json").read_text())


def test_the_status_follows_calls_that_end_before_the_claim(small_data, tmp_path):
    settings = {**small_data, "train.steps": 2, "output": tmp_path}
    for _ in ("an empty folder", "a finished run"):
        with pytest.raises(InputError) as refusal:
            lgcn_dist.train(settings, "data.edges=absent.parquet")
        assert status_of(tmp_path) == {"outcome": "failed", "reason": str(refusal.value), "retry": False}
        lgcn_dist.train(settings)
        assert status_of(tmp_path) == {"outcome": "done", "reason": None, "retry": False}

    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="no files"):
        lgcn_dist.train(settings, "data.edges=absent.parquet", "seed=1")  # another run
    assert snapshot(tmp_path) == before


def test_a_refused_call_leaves_a_live_runs_status_and_claim(small_data, tmp_path):
    run = RunFolder(str(tmp_path))
    with Claim(run.location) as claim, run.reporting_status(claim):
        with pytest.raises(InputError):
            lgcn_dist.train(small_data, "data.edges=absent.parquet", output=tmp_path)
        assert status_of(tmp_path)["outcome"] == "running"
        claim.verify()
