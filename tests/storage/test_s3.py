import errno
import time
import uuid

import pyarrow as pa
import pytest
from moto.moto_server.werkzeug_app import DomainDispatcherApplication
from s3fs import S3File

from lgcn_dist.errors import InputError, TryLater
from lgcn_dist.storage import Location, claims
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.commits import MANIFEST, Series
from lgcn_dist.storage.scratch import Scratch
from lgcn_dist.tables.predictions import PredictionFolder
from tests.s3 import s3_bucket


@pytest.fixture(scope="module")
def bucket():
    with s3_bucket("storage") as url:
        yield Location.of(url)


@pytest.fixture
def folder(bucket):
    return bucket / uuid.uuid4().hex


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(claims, "PULSE_SECONDS", 0.05)


def test_files_are_written_listed_and_removed(folder):
    assert not folder.exists() and folder.names() == [] and (folder / "a").read_json() is None
    (folder / "a").write_json([1])
    (folder / "ab" / "c").write_bytes(b"c")
    assert folder.names() == ["a", "ab"] and (folder / "a").read_json() == [1]
    assert str(folder) == f"s3://storage/{folder.name}" and folder.contains(folder / "a")
    (folder / "a").remove()
    assert folder.names() == ["ab"]
    folder.remove()
    folder.remove()
    assert not folder.exists()


def test_a_name_is_never_taken_for_a_pattern(folder, tmp_path):
    for name in ("run[1]", "run1"):
        (folder / name / "file").write_bytes(name.encode())
    scratch = Scratch("test", str(tmp_path))
    assert Location.of(scratch.local_copy(folder / "run[1]" / "file")).read_bytes() == b"run[1]"
    scratch.close()
    (folder / "run[1]").remove()
    assert folder.names() == ["run1"]


def test_what_another_client_writes_is_seen_at_once(folder):
    (folder / "a").write_bytes(b"old")
    assert folder.names() == ["a"] and (folder / "a").read_bytes() == b"old"
    other = type(folder.fs)(skip_instance_cache=True)
    other.pipe({f"{folder.path}/a": b"newer", f"{folder.path}/b": b""})
    assert folder.names() == ["a", "b"] and (folder / "a").read_bytes() == b"newer"


def test_a_read_fetches_no_more_than_it_asks_for(folder, monkeypatch):
    (folder / "table").write_bytes(bytes(1000))
    ranges = []
    monkeypatch.setattr(S3File, "_fetch_range", lambda _, *ends: ranges.append(ends) or bytes(10))
    with (folder / "table").open() as file:
        file.read(10)
    assert ranges == [(0, 10)]


def test_appending_keeps_what_was_there(folder):
    (folder / "log").write_bytes(b"")
    for line in (b"1\n", b"2\n"):
        with (folder / "log").open("ab") as file:
            file.write(line)
    assert (folder / "log").read_bytes() == b"1\n2\n"


def test_a_file_is_refused_as_a_folder(folder):
    folder.require_folder("output")
    folder.write_bytes(b"")
    with pytest.raises(InputError, match="is a file"):
        folder.require_folder("output")


def test_a_missing_bucket_is_refused(bucket):
    with pytest.raises(InputError, match="output: the bucket s3://absent does not exist"):
        Location.of("s3://absent/run").require_folder("output")


def test_a_lack_of_credentials_is_a_plain_error(folder, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    place = Location(type(folder.fs)(skip_instance_cache=True), folder.path)
    for action in (place.exists, place.names, place.read_json, lambda: place.require_folder("output")):
        with pytest.raises(OSError, match=r"Cannot reach s3://storage/.*credentials"):
            action()


def test_a_series_keeps_its_newest_commits(folder):
    series = Series(folder / "series", 1)
    assert series.latest() is None
    with Claim(folder) as claim:
        for content in (b"1", b"2", b"3"):
            series.commit({"file": content}, claim, keep=2)
    assert len(series.folder.names()) == 2 and series.latest().files == {"file": b"3"}


@pytest.mark.parametrize("name", ["file", MANIFEST])
def test_a_damaged_commit_is_passed_over(folder, name):
    series = Series(folder / "series", 1)
    with Claim(folder) as claim:
        for content in (b"1", b"2"):
            series.commit({"file": content}, claim, keep=2)
    (series.latest().location / name).write_bytes(b"{")
    assert series.latest().files == {"file": b"1"}


def test_a_claim_keeps_others_out_until_it_is_released(folder):
    with Claim(folder), pytest.raises(TryLater, match="in use"):
        Claim(folder).__enter__()
    with Claim(folder) as claim:
        assert claim.number == 2


def test_of_two_that_claim_at_once_the_later_gives_way(folder, monkeypatch):
    with Claim(folder):
        late = Claim(folder)
        monkeypatch.setattr(late, "_highest", lambda: 0)
        with pytest.raises(TryLater, match="just claimed"):
            late.__enter__()


def test_a_silent_holder_loses_its_claim_and_cannot_commit(folder, monkeypatch):
    series, silent = Series(folder / "series", 1), Claim(folder)
    monkeypatch.setattr(silent._stop, "wait", lambda _: True)
    with silent, Claim(folder) as successor:
        series.commit({"file": b"successor"}, successor, keep=1)
        with pytest.raises(TryLater, match="taken over"):
            series.commit({"file": b"silent"}, silent, keep=1)
    assert series.latest().files == {"file": b"successor"}


@pytest.mark.parametrize("error", [OSError(errno.EBUSY, "slow down"), RuntimeError("not an OSError")])
def test_the_pulse_outlasts_a_failed_write(folder, monkeypatch, error):
    def fail(*_, **__):
        raise error

    with Claim(folder):
        with monkeypatch.context() as outage:
            outage.setattr(Location, "write_bytes", fail)
            time.sleep(0.2)
        with pytest.raises(TryLater, match="in use"):
            Claim(folder).__enter__()


def _answering(monkeypatch, is_meant, status, body):
    """Has the server give this answer to the requests for which `is_meant` is true."""
    serve = DomainDispatcherApplication.__call__

    def answer(app, request, respond):
        if not is_meant(request):
            return serve(app, request, respond)
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        respond(status, [("Content-Length", str(len(body)))])
        return [body]

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", answer)


def test_a_delete_without_the_right_is_an_error(folder, monkeypatch):
    (folder / "part").write_bytes(b"old")
    denied = b"<Error><Key>part</Key><Code>AccessDenied</Code></Error>"
    in_bulk = b"<DeleteResult>" + denied + b"</DeleteResult>"
    _answering(monkeypatch, lambda request: request["REQUEST_METHOD"] == "POST", "200 OK", in_bulk)
    _answering(monkeypatch, lambda request: request["REQUEST_METHOD"] == "DELETE", "403 Forbidden", denied)
    for place in (folder, folder / "part"):
        with pytest.raises(PermissionError):
            place.remove()


@pytest.mark.parametrize("rival_wins", [False, True])
def test_a_conflict_between_two_creations_is_waited_out(folder, monkeypatch, rival_wins):
    if rival_wins:
        (folder / "file").write_bytes(b"theirs")
    conflicts, body = iter([True]), b"<Error><Code>ConditionalRequestConflict</Code></Error>"
    _answering(
        monkeypatch, lambda it: it["REQUEST_METHOD"] == "PUT" and next(conflicts, False), "409 Conflict", body
    )
    assert (folder / "file").create(b"ours") != rival_wins
    assert (folder / "file").read_bytes() == (b"theirs" if rival_wins else b"ours")


def test_a_write_that_fails_leaves_the_older_file(folder):
    with (folder / "file").writing() as file:
        file.write(b"old")
    with pytest.raises(ZeroDivisionError), (folder / "file").writing() as file:
        file.write(b"new")
        file.write(1 / 0)
    del file
    assert (folder / "file").read_bytes() == b"old"


def test_newer_predictions_take_the_place_of_older_ones(folder):
    for job, ids in (("a" * 12, [1, 2]), ("b" * 12, [3])):
        predictions = PredictionFolder(folder, job)
        predictions.check(overwrite=True, precious=[], tables=[])
        draft = predictions.begin()
        draft.write_parts(0, [pa.record_batch({"id": ids})])
        draft.seal({"model_version": 1})
        predictions.take_over(draft)
    assert folder.names() == ["_SUCCESS", "_manifest.json", f"part-{job}-0000-0000.parquet"]
