import json
import subprocess
import sys

import pytest

from lgcn_dist import InputError, TryLater
from lgcn_dist.storage import Location, claims, redact
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.commits import Series
from lgcn_dist.storage.scratch import Scratch, sweep


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "PULSE_SECONDS", 0.02)
    return Location.of(tmp_path)


def run_and_die(code):
    return subprocess.run([sys.executable, "-c", f"{code}\nimport os; os._exit(0)"], check=True)


def test_the_newest_intact_commit_counts(folder):
    series = Series(folder / "series", 1)
    with Claim(folder) as claim:
        for content in (b"1", b"2", b"3"):
            series.commit({"file": content}, claim, keep=2)
    (series.folder / "000001-000009" / "file").write_bytes(b"never committed")
    assert series.latest().files == {"file": b"3"}
    (series.latest().location / "file").write_bytes(b"4")
    assert series.latest().files == series.latest(only="file").files == {"file": b"2"}
    (series.latest().location / "manifest.json").write_bytes(b"{")
    assert series.latest() is None


def test_a_later_format_is_refused(folder):
    with Claim(folder) as claim:
        Series(folder, 2).commit({"file": b"1"}, claim, keep=1)
    with pytest.raises(InputError, match="has format 2"):
        Series(folder, 1).latest()


def test_a_live_claim_turns_others_away_until_it_is_released(folder):
    with Claim(folder), pytest.raises(TryLater, match="in use"), Claim(folder):
        pass
    with Claim(folder) as claim:
        assert claim.number == 2


def test_a_dead_process_is_succeeded_at_once(folder, monkeypatch):
    run_and_die(f"from lgcn_dist.storage.claims import *; Claim(Location.of({folder.path!r})).__enter__()")
    monkeypatch.setattr(claims.time, "sleep", None)
    with Claim(folder) as claim:
        assert claim.number == 2


def test_a_paused_writer_cannot_commit_over_its_successor(folder, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.2)
    series = Series(folder / "series", 1)
    with Claim(folder) as paused:
        paused._stop.set()
        with Claim(folder) as successor:
            series.commit({"file": b"new"}, successor, keep=1)
            with pytest.raises(TryLater, match="taken over"):
                series.commit({"file": b"old"}, paused, keep=1)
            monkeypatch.setattr(paused, "verify", lambda: None)  # as if paused just after this check
            series.commit({"file": b"old"}, paused, keep=1)
    assert series.latest().files == {"file": b"new"}


def test_scratch_lasts_as_long_as_a_process_holds_it(tmp_path):
    run_and_die(f"from lgcn_dist.storage.scratch import *; Scratch('killed', {str(tmp_path)!r})")
    first, second = Scratch("job", tmp_path), Scratch("job", tmp_path)
    sweep(tmp_path)
    first.close()
    assert list(tmp_path.iterdir()) == [second.path]
    second.close()
    assert not list(tmp_path.iterdir())


def test_secrets_are_taken_out_of_urls():
    text = json.dumps(
        ["sftp://me:p@ss@host/a", "https://host/b?sig=secret&x=1", "s3://bucket/split=a/part-?.parquet"]
    )
    assert json.loads(redact(text)) == [
        "sftp://host/a",
        "https://host/b",
        "s3://bucket/split=a/part-?.parquet",
    ]


def test_a_holder_that_finishes_and_removes_its_folder_is_not_waited_for(folder, monkeypatch):
    """So does a reader of a graph, before its first pulse, while a pruner looks at its lease."""
    monkeypatch.setattr(claims, "PULSE_SECONDS", 60)
    lease, pauses = folder / "lease", []
    reader = Claim(lease).__enter__()

    def finish(seconds):
        assert not pauses
        pauses.append(seconds)
        reader.__exit__(None, None, None)
        lease.remove()

    monkeypatch.setattr(claims.time, "sleep", finish)
    with Claim(lease):
        assert pauses
