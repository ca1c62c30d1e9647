"""Local disk space that the processes of one job share on a host, and that outlives none of them."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lgcn_dist.errors import LgcnError
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.storage.location import Location

_PREFIX = "lgcn-scratch-"


@contextmanager
def locked(path: str | Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Locks an existing folder or writable file against other processes and threads."""
    # NFS locks only files that are open for writing. A folder's lock holds among the processes of one host.
    descriptor = os.open(path, os.O_RDONLY if os.path.isdir(path) else os.O_RDWR)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _default_parent() -> str:
    # /tmp is often kept in memory, where spilling would defeat the budget.
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


def sweep(parent: str | Path | None = None) -> None:
    """Removes the scratch folders that no live process holds, those of killed jobs included."""
    for folder in Path(parent or _default_parent()).glob(f"{_PREFIX}*"):
        with suppress(OSError), locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(folder)


def require_disk(path: str | Path, needed: int, purpose: str, fix: str) -> None:
    free = shutil.disk_usage(path).free
    if needed > free:
        raise LgcnError(
            f"The disk of {path} has {free / 1e9:.1f} GB free, and {purpose} needs about "
            f"{needed / 1e9:.1f} GB. Free some space, or {fix}."
        )


class Scratch:
    """A folder under TMPDIR or /var/tmp. Processes on one host that give the same name share it."""

    def __init__(self, name: str, parent: str | None = None) -> None:
        self.path = Path(parent or _default_parent(), _PREFIX + name)
        while True:
            self.path.mkdir(mode=0o700, exist_ok=True)
            # Another job's sweep may remove the folder before the lock is ours.
            with suppress(FileNotFoundError):
                self._descriptor = os.open(self.path, os.O_RDONLY)
                fcntl.flock(self._descriptor, fcntl.LOCK_SH)
                if os.fstat(self._descriptor).st_nlink:
                    return
                os.close(self._descriptor)

    def require(self, needed: int, purpose: str) -> None:
        require_disk(self.path, needed, purpose, "point TMPDIR at a larger disk")

    def local_copy(self, file: Location) -> str:
        """The path of an immutable file on this host. A remote file is downloaded once."""
        if file.is_local:
            return file.path
        copy = self.path / checksum(str(file))
        guard, draft = copy.with_suffix(".lock"), copy.with_suffix(".part")
        guard.touch()
        with locked(guard), Location.of(copy).plain_errors():
            if not copy.exists():
                self.require(file.fs.size(file.path), f"a copy of {file}")
                file.fs.get_file(file.path, str(draft))
                draft.rename(copy)
        return str(copy)

    def remove(self) -> None:
        """For the job's last process here. Those that were killed may hold their locks a moment longer."""
        shutil.rmtree(self.path, ignore_errors=True)

    def close(self) -> None:
        os.close(self._descriptor)
        sweep(self.path.parent)
