"""Kills, pruning and S3."""

import os
import shutil
from pathlib import Path

import pytest

import lgcn_dist
from lgcn_dist import TryLater
from lgcn_dist.jobs.retraining.model_folder import ModelFolder
from lgcn_dist.jobs.retraining.records import Record
from lgcn_dist.jobs.saved_run import SavedRun
from lgcn_dist.storage import Location, claims
from lgcn_dist.storage.claims import Claim
from lgcn_dist.training.worker import Worker
from tests.jobs.days import LENIENT, day
from tests.s3 import s3_bucket

pytestmark = pytest.mark.usefixtures("short_pulse")


def graphs_in(store):
    return {name.partition("-")[0] for name in Location.of(store).names() if name != "_uses"}


def play(data, models, *settings):
    """Gives the input's fingerprint."""
    return lgcn_dist.retrain(data, LENIENT, *settings, output=models)["input_fingerprint"]


def test_a_kill_at_any_write_leaves_a_whole_folder_and_the_next_round_goes_on(models, tmp_path, monkeypatch):
    """A copy of the folder before each change is what a SIGKILL there would leave."""
    play(day(tmp_path, 650), models)
    data, settings = day(tmp_path, 700), ("retrain.keep=2", "train.checkpoint_every=10")
    copies, steps, train = [], [], Worker.train

    def copying_first(change):
        def changed(place, *args, **options):
            is_removal = change.__name__ == "remove" and place.exists()
            is_commit = place.name in ("manifest.json", "result.json") or args == ("xb",)
            if sum(steps) >= 10 and (is_removal or is_commit) and "/claims/" not in place.path:
                # The holders of the claims would be dead.
                unclaimed = shutil.ignore_patterns("*.pulse")
                copies.append(shutil.copytree(models, tmp_path / f"kill-{len(copies)}", ignore=unclaimed))
            return change(place, *args, **options)

        return changed

    monkeypatch.setattr(
        Worker, "train", lambda worker, count, share: steps.append(count) or train(worker, count, share)
    )
    with monkeypatch.context() as patch:
        for name in ("write_bytes", "remove", "open"):
            patch.setattr(Location, name, copying_first(getattr(Location, name)))
        play(data, models, *settings)
    unbroken = ModelFolder(str(models)).current()

    monkeypatch.setattr(claims, "LEASE_SECONDS", 0)
    outcomes = set()
    for copy in copies:
        folder = ModelFolder(str(copy))
        found = folder.current().info.number
        if found == 2:
            (copy / "records" / "000003.json").write_text('{"format": 1, "ti')  # killed in mid-write
        steps.clear()
        play(data, copy, *settings)
        outcomes.add((found, sum(steps)))
        assert (folder.current().info.number, folder.current().model) == (3, unbroken.model)
        assert graphs_in(copy / "graphs") == graphs_in(models / "graphs")
        assert (len(os.listdir(copy / "versions")), os.listdir(copy / "candidates")) == (2, [])
    assert outcomes == {(2, 20), (2, 10), (2, 0), (3, 0)}


def test_a_paused_writer_cannot_commit_over_its_successor(models, tmp_path, monkeypatch):
    folder = ModelFolder(str(models))
    with Claim(folder.location) as claim:
        head = folder.head()
    monkeypatch.setattr(claim, "verify", lambda: None)  # it was paused just after this check
    play(day(tmp_path, 700), models)
    with pytest.raises(TryLater):
        folder.commit(Record(status="rejected", reason="late", state=head.state), head, claim)
    assert folder.current().info.number == 2


def test_only_the_graphs_of_the_last_two_versions_stay(models, tmp_path):
    lgcn_dist.prepare(day(tmp_path, 650), output=models)
    fingerprints = [play(day(tmp_path, size), models) for size in (650, 700, 750)]
    lgcn_dist.predict(models, day(tmp_path, 800), output=tmp_path / "out")
    lgcn_dist.evaluate(models, day(tmp_path, 850))
    assert len(graphs_in(models / "graphs")) == 4
    play(day(tmp_path, 750), models)
    assert graphs_in(models / "graphs") == set(fingerprints[1:])
    assert {name[:16] for name in os.listdir(models / "graphs" / "_uses")} == set(fingerprints[1:])


def test_a_graph_that_a_job_on_another_host_reads_stays(models, tmp_path, monkeypatch):
    run = SavedRun(str(models), [day(tmp_path, 800)], for_prediction=True)

    def prune_meanwhile(*_):
        monkeypatch.setattr(claims, "_process_space", lambda: "another host")
        play(day(tmp_path, 600), models)
        return graphs_in(models / "graphs")

    assert run.fingerprint in run.perform(prune_meanwhile)
    play(day(tmp_path, 600), models)
    assert run.fingerprint not in graphs_in(models / "graphs")


def test_a_shared_store_keeps_what_others_built_or_need(tmp_path):
    store, one, other = f"data.store={tmp_path / 'store'}", tmp_path / "one", tmp_path / "other"
    foreign = Path(lgcn_dist.prepare(day(tmp_path, 600), store)["graph"])
    play(day(tmp_path, 600), one, store)
    play(day(tmp_path, 650), one, store)
    needed_by_other = play(day(tmp_path, 650), other, store)
    _, *last_two = (play(day(tmp_path, size), one, store) for size in (700, 750, 800))
    assert graphs_in(tmp_path / "store") == {foreign.name[:16], needed_by_other, *last_two}


def test_a_round_and_a_rollback_on_s3(models, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "PULSE_SECONDS", 2)  # each pulse is a request
    with s3_bucket("retrain") as bucket:
        first, second = graphs_in(models / "graphs"), day(tmp_path, 700)
        Location.of(bucket).fs.put(str(models), f"{bucket}/models", recursive=True)
        models = f"{bucket}/models"
        for key, file in second.items():
            second[key] = f"{bucket}/in/{Path(file).name}"
            Location.of(second[key]).write_bytes(Path(file).read_bytes())
        result = lgcn_dist.retrain(second, LENIENT, output=models)
        assert (result["version"], result["start"]) == (2, "warm") and result["input_age"] < 600
        assert lgcn_dist.rollback(models)["version"] == 1
        assert lgcn_dist.retrain(second, LENIENT, output=models)["status"] == "unchanged"
        assert lgcn_dist.evaluate(models)["model_version"] == 1
        assert graphs_in(f"{models}/graphs") == first
        assert Location.of(f"{models}/candidates").names() == []
