"""Stand-ins for HDFS and Azure, with the habits of their fsspec drivers."""

import itertools

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import tokenize

from lgcn_dist.storage import Location, location
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.commits import Series


class Upload(AbstractBufferedFile):
    """Like adlfs's, it commits on closing whatever `autocommit` says, and cannot discard."""

    def _upload_chunk(self, final=False):
        if final:
            self.fs.blobs[self.path] = self.buffer.getvalue()
        return False

    def _fetch_range(self, start, end):
        return self.fs.blobs[self.path][start:end]


class Azure(fsspec.AbstractFileSystem):
    protocol, cachable = "abfs", False

    def __init__(self):
        super().__init__()
        self.blobs, self.accesses = {}, itertools.count()

    def info(self, path, **_):
        if path not in self.blobs:
            raise FileNotFoundError(path)
        about = {"name": path, "type": "file", "size": len(self.blobs[path]), "etag": self.blobs[path].hex()}
        return about | {"last_accessed_on": next(self.accesses)}

    def _open(self, path, mode="rb", **options):
        return Upload(self, path, mode, **options)

    def cp_file(self, *_):
        """Azure's copy has only begun when this returns."""

    def rm_file(self, path):
        del self.blobs[path]


def test_a_read_on_azure_is_not_a_change():
    file = Location(Azure(), "box/file")
    file.write_bytes(b"1")
    before = file.stamp()
    assert file.stamp() == before
    file.write_bytes(b"2")
    assert file.stamp() != before
    # Where accesses are not tracked, tables keep the fingerprints that they had.
    file.fs.accesses = itertools.repeat(None)
    assert file.stamp() == str(int(tokenize(file.fs.info(file.path)), 16)) == str(file.fs.checksum(file.path))


def test_a_file_on_azure_appears_and_moves_only_whole():
    folder = Location(Azure(), "box")
    with pytest.raises(ZeroDivisionError), (folder / "torn").writing() as file:
        file.write(b"a part")
        file.write(1 / 0)
    del file
    with (folder / "draft").writing() as file:
        file.write(b"whole")
    (folder / "draft").move_to(folder / "file")
    assert folder.fs.blobs == {"box/file": b"whole"}


def test_claims_and_commits_work_on_an_arrow_file_system(tmp_path, monkeypatch):
    monkeypatch.setattr(location, "_SECONDS_FOR_A_RIVAL", 0)
    folder = Location(ArrowFSWrapper(pyarrow.fs.LocalFileSystem()), str(tmp_path))
    series = Series(folder / "series", 1)
    with Claim(folder) as claim:
        for content in (b"1", b"2"):
            series.commit({"file": content}, claim, keep=1)
        claim.write_json(folder / "status.json", 3)
    assert series.latest().files == {"file": b"2"} and len(series.folder.names()) == 1
    assert not (folder / "status.json").create(b"4") and (folder / "status.json").read_json() == 3
