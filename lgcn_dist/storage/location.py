"""A file or folder on any fsspec file system."""

import errno
import glob
import json
import os
import posixpath
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import tokenize

from lgcn_dist.errors import InputError
from lgcn_dist.storage.redaction import redact

DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)
_S3_ATTEMPTS = 9  # with pauses that double up to 20 s
_COPY_BYTES = 32 << 20
_AZURE = {"abfs", "az"}
_COPIES_BY_ITSELF = {"s3", "gs"}  # adlfs does not wait for Azure's copy to finish
_OBJECT_STORES = _AZURE | _COPIES_BY_ITSELF
_SECONDS_FOR_A_RIVAL = 0.5  # to finish its write of the same file


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def draft_prefix(name: str) -> str:
    """How the name of a local file begins until it is whole. A killed writer leaves it so."""
    return f".{name}~"


def _is_conflict(error: OSError) -> bool:
    """Whether S3 answered 409, as it does while another conditional write to the key is under way."""
    response = getattr(error.__cause__, "response", None)
    return isinstance(response, dict) and response.get("ResponseMetadata", {}).get("HTTPStatusCode") == 409


def _retrying(url: str | os.PathLike[str]) -> dict[str, Any]:
    """Options that have botocore try again after a passing error, unless the user has set their own."""
    if not os.fspath(url).startswith(("s3://", "s3a://")) or "AWS_MAX_ATTEMPTS" in os.environ:
        return {}
    own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    return {"config_kwargs": {"retries": {"mode": "standard", "total_max_attempts": _S3_ATTEMPTS}} | own}


@dataclass(frozen=True)
class Location:
    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def of(cls, url: str | os.PathLike[str]) -> Self:
        try:
            # Other processes write to the same folders, so listings must never be cached.
            return cls(*fsspec.url_to_fs(os.fspath(url), use_listings_cache=False, **_retrying(url)))
        except (ImportError, ValueError) as error:
            raise InputError(redact(f"Cannot open {url}: {error}")) from None

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else redact(self.fs.unstrip_protocol(self.path))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.fs, posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def _is_on(self, protocols: set[str]) -> bool:
        own = self.fs.protocol
        return not protocols.isdisjoint([own] if isinstance(own, str) else own)

    def contains(self, other: "Location") -> bool:
        if self.is_local and other.is_local:
            return Path(os.path.realpath(other.path)).is_relative_to(os.path.realpath(self.path))
        return f"{other}/".startswith(f"{str(self).rstrip('/')}/")

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """s3fs turns the server's refusals into OSError, but not a lack of credentials or of any answer."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in DISK_IS_FULL:
                fix = "Free some space, and run the same command again."
                raise OSError(error.errno, f"Cannot write {self}: the disk is full. {fix}") from error
            if type(error).__module__ != "botocore.exceptions":
                raise
            raise OSError(redact(f"Cannot reach {self}: {error}")) from error

    def exists(self) -> bool:
        with self.plain_errors():
            return bool(self.fs.exists(self.path))

    def names(self) -> list[str]:
        """The sorted names in this folder; none if it does not exist."""
        try:
            with self.plain_errors():
                paths = [path.rstrip("/") for path in self.fs.ls(self.path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(posixpath.basename(path) for path in paths if path != self.path.rstrip("/"))

    def stamp(self) -> str:
        """Returns what the store tells of a file's version, without reading it. On S3 it is the ETag."""
        with self.plain_errors():
            if not self._is_on(_AZURE):
                return str(self.fs.checksum(self.path))
            info = dict(self.fs.info(self.path))
        if "last_accessed_on" in info:
            info["last_accessed_on"] = None  # which every read would change
        return str(int(tokenize(info), 16))

    def open(self, mode: str = "rb", **options: Any) -> IO[bytes]:
        if mode != "rb":
            self._make_parent()
        if not self.is_local and mode == "rb":
            # Readers ask for large pieces. s3fs would add 50 MB to each, even to a table's first rows.
            options.setdefault("cache_type", "none")
        return self.fs.open(self.path, mode, **options)

    def _make_parent(self) -> None:
        if not self._is_on(_OBJECT_STORES):
            self.fs.makedirs(self.parent.path, exist_ok=True)

    def _draft(self) -> "Location":
        return self.parent / (draft_prefix(self.name) + uuid.uuid4().hex)

    def read_bytes(self) -> bytes:
        with self.plain_errors():
            return self.fs.cat_file(self.path)

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[IO[bytes]]:
        """Readers see the old content or the new, never a part. `durable` also survives a power cut."""
        with self.plain_errors():
            if self._is_on(_OBJECT_STORES):
                upload = self.open("wb")
                try:
                    yield upload
                except BaseException:
                    with suppress(Exception):  # the error at hand matters more
                        upload.discard()  # type: ignore[attr-defined]
                    upload.closed = True  # type: ignore[misc]  # closing is what makes the object appear
                    raise
                upload.close()
                return
            draft = self._draft()
            try:
                with draft.open("wb") as file:
                    yield file
                    if durable and self.is_local:
                        file.flush()
                        os.fsync(file.fileno())
                draft._rename(self)
            except BaseException:
                draft.remove()
                raise

    def _rename(self, target: "Location") -> None:
        if self.is_local:
            os.replace(self.path, target.path)
        else:
            self.fs.mv(self.path, target.path)

    def remove_drafts(self) -> None:
        """What other writers of this file have not finished. One that is still at it will fail."""
        for name in self.parent.names() if self.is_local else ():
            if name.startswith(draft_prefix(self.name)):
                (self.parent / name).remove()

    def write_bytes(self, content: bytes, *, durable: bool = True) -> None:
        if self._is_on(_OBJECT_STORES):
            with self.plain_errors():
                self.fs.pipe_file(self.path, content)
        else:
            with self.writing(durable=durable) as file:
                file.write(content)

    def create(self, content: bytes) -> bool:
        """Writes the file unless it exists. Of writers with different content, only one is told True."""
        for _ in range(_S3_ATTEMPTS):
            try:
                with self.plain_errors():
                    return self._link_new(content) if self.is_local else self._write_new(content)
            except OSError as error:
                if _is_conflict(error):  # the rival's write may yet fail
                    time.sleep(_SECONDS_FOR_A_RIVAL)
                    continue
                # s3fs reports a lost race as EINVAL.
                if not isinstance(error, FileExistsError) and error.errno != errno.EINVAL:
                    raise
                break
        # A request whose answer was lost is repeated, and then meets its own file.
        return self._holds(content)

    def _holds(self, content: bytes) -> bool:
        return self.exists() and self.read_bytes() == content

    def _link_new(self, content: bytes) -> bool:
        """A link makes the file appear whole, even if the writer is killed or the disk fills up."""
        draft = self._draft()
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            try:
                os.link(draft.path, self.path)
            except FileExistsError:
                raise
            except OSError:  # this file system has no links
                return self._write_new(content)
        finally:
            draft.remove()
        return True

    def _write_new(self, content: bytes) -> bool:
        try:
            file = self.open("xb")
        except (ValueError, NotImplementedError):
            # HDFS, among others, has no such mode. Of writers that all found no file, the last one wins.
            if not self.exists():
                self.write_bytes(content)
                time.sleep(_SECONDS_FOR_A_RIVAL)
            return self._holds(content)
        with file:
            file.write(content)
        return True

    def move_to(self, target: "Location") -> None:
        """Within one file system. Raises FileNotFoundError if this file is gone."""
        with target.plain_errors():
            if self._is_on(_OBJECT_STORES):
                target.copy_from(self)
                self.fs.rm_file(self.path)
            else:
                target._make_parent()
                self._rename(target)

    def copy_from(self, source: "Location") -> None:
        """Within one file system."""
        with self.plain_errors():
            if self._is_on(_COPIES_BY_ITSELF):
                self.fs.cp_file(source.path, self.path)
            else:
                with source.open() as content, self.writing(durable=True) as file:
                    shutil.copyfileobj(content, file, _COPY_BYTES)

    def read_json(self) -> Any:
        """None if the file is missing or is not whole."""
        try:
            return json.loads(self.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def write_json(self, value: Any, *, durable: bool = True) -> None:
        self.write_bytes(as_json(value), durable=durable)

    def remove(self) -> None:
        with suppress(FileNotFoundError), self.plain_errors():
            # A store's `rm` would take such a name for a pattern, and delete what matches it.
            if self.is_local or not glob.has_magic(self.path):
                self.fs.rm(self.path, recursive=True)
            # s3fs drops the errors of a bulk delete, and raises those of a single one.
            for path in () if self.is_local else self.fs.find(self.path):
                self.fs.rm_file(path)

    def require_folder(self, setting: str) -> None:
        """Refuses a place where no folder can be written."""
        if "http" in self.fs.protocol:
            raise InputError(f"{setting}: {self} can only be read. Name a folder that can be written.")
        if "s3" in self.fs.protocol:
            self._require_bucket(setting)
        if self.fs.isfile(self.path):
            raise InputError(f"{setting}: {self} is a file. Name a folder.")
        if self.is_local:
            nearest = self.path
            while not os.path.exists(nearest):
                nearest = os.path.dirname(nearest)
            if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
                raise InputError(f"{setting}: cannot write {self}, as {nearest} is not a writable folder.")

    def _require_bucket(self, setting: str) -> None:
        bucket = Location(self.fs, self.path.partition("/")[0])
        try:
            # A user's rights may cover their own folder alone.
            with suppress(PermissionError), self.plain_errors():
                self.fs.info(bucket.path)
        except FileNotFoundError:
            raise InputError(f"{setting}: the bucket {bucket} does not exist. Create it first.") from None
