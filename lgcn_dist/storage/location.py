"""A file or folder on any fsspec file system."""

import errno
import glob
import json
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem

from lgcn_dist.errors import InputError
from lgcn_dist.storage.redaction import redact

DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)
_S3_ATTEMPTS = 9  # with pauses that double up to 20 s


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def draft_prefix(name: str) -> str:
    """How the name of a local file begins until it is whole. A killed writer leaves it so."""
    return f".{name}~"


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

    def open(self, mode: str = "rb", **options: Any) -> IO[bytes]:
        if self.is_local and mode != "rb":
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
        if not self.is_local and mode == "rb":
            # Readers ask for large pieces. s3fs would add 50 MB to each, even to a table's first rows.
            options.setdefault("cache_type", "none")
        return self.fs.open(self.path, mode, **options)

    def read_bytes(self) -> bytes:
        with self.plain_errors():
            return self.fs.cat_file(self.path)

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[IO[bytes]]:
        """Readers see the old content or the new, never a part. `durable` also survives a power cut."""
        with self.plain_errors():
            if not self.is_local:
                upload = self.fs.open(self.path, "wb", autocommit=False)
                try:
                    with upload:
                        yield upload
                except BaseException:
                    with suppress(Exception):  # the error at hand matters more
                        upload.discard()
                    raise
                upload.commit()
                return
            draft = self.parent / (draft_prefix(self.name) + uuid.uuid4().hex)
            try:
                with draft.open("wb") as file:
                    yield file
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                os.replace(draft.path, self.path)
            except BaseException:
                draft.remove()
                raise

    def remove_drafts(self) -> None:
        """What other writers of this file have not finished. One that is still at it will fail."""
        for name in self.parent.names() if self.is_local else ():
            if name.startswith(draft_prefix(self.name)):
                (self.parent / name).remove()

    def write_bytes(self, content: bytes, *, durable: bool = True) -> None:
        if self.is_local:
            with self.writing(durable=durable) as file:
                file.write(content)
        else:
            with self.plain_errors():
                self.fs.pipe_file(self.path, content)

    def create(self, content: bytes) -> bool:
        """Writes the file unless it exists. Of writers with different content, only one is told True."""
        try:
            with self.plain_errors(), self.open("xb") as file:
                file.write(content)
        except OSError as error:
            # s3fs reports a lost race as EINVAL.
            if not isinstance(error, FileExistsError) and error.errno != errno.EINVAL:
                raise
            # A request whose answer was lost is repeated, and then meets its own file.
            return self.exists() and self.read_bytes() == content
        return True

    def move_to(self, target: "Location") -> None:
        """Within one file system. Raises FileNotFoundError if this file is gone."""
        with target.plain_errors():
            if self.is_local:
                os.makedirs(os.path.dirname(target.path), exist_ok=True)
                os.replace(self.path, target.path)
            else:
                self.fs.cp_file(self.path, target.path)
                self.fs.rm_file(self.path)

    def copy_from(self, source: "Location") -> None:
        """Within one file system. An object store copies on its own side."""
        if self.is_local:
            self.write_bytes(source.read_bytes())
        else:
            with self.plain_errors():
                self.fs.cp_file(source.path, self.path)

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
            if self.is_local or not glob.has_magic(self.path):
                self.fs.rm(self.path, recursive=True)
            else:  # `rm` would take the name for a pattern, and delete what matches it
                for path in self.fs.find(self.path):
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
