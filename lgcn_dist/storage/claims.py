"""One writer to a folder, through a lease.

A claim is a numbered, create-only record, and the highest number wins. Its holder rewrites a pulse
file beside it. A newcomer takes over at once from a released claim or a dead process on its own host,
and otherwise when the pulse has stood still for one lease. No clocks are compared between hosts.
"""

import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from typing import Any, Self

import psutil

from lgcn_dist.errors import TryLater
from lgcn_dist.progress import log
from lgcn_dist.storage.location import Location, as_json

LEASE_SECONDS = 20.0
PULSE_SECONDS = 2.0
CLAIMS = "claims"
_RELEASED = "released"


def _process_space() -> str:
    """Equal for two processes exactly when a process id means the same to both."""
    namespace = "/proc/self/ns/pid"
    inode = os.stat(namespace).st_ino if os.path.exists(namespace) else 0
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {inode}"


def _is_dead(holder: dict[str, Any]) -> bool:
    pid = holder.get("pid")
    if holder.get("space") != _process_space() or not isinstance(pid, int) or pid < 0:
        return False
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Claim:
    """Holds `folder` within a `with` block, or raises TryLater. Only a `patient` one waits out a lease."""

    def __init__(self, folder: Location, *, patient: bool = True) -> None:
        self._folder, self._patient = folder, patient
        self._records = folder / CLAIMS
        self._stop = threading.Event()
        self._pulse = threading.Thread(target=self._keep_alive, daemon=True)
        self.number = 0

    def __enter__(self) -> Self:
        previous = self._highest()
        if previous:
            self._outlast(previous)
        self.number = previous + 1
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "space": _process_space()}
        if not self._record(self.number).create(as_json(holder | {"token": secrets.token_hex(8)})):
            raise TryLater(f"Another run has just claimed {self._folder}.")
        self.verify()
        for name in self._records.names():
            if name[:6].isdigit() and int(name[:6]) < self.number:
                (self._records / name).remove()
        self._pulse.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._stop.set()
        self._pulse.join()
        # If this cannot be written, the lease runs out by itself.
        with suppress(OSError):
            self._pulse_file(self.number).write_json(_RELEASED, durable=False)
        # A writer that wakes to find its files changed must not act on the errors that follow.
        if isinstance(error, Exception) and not isinstance(error, TryLater):
            with suppress(OSError):
                self.verify()

    def verify(self) -> None:
        if self._highest() != self.number:
            raise TryLater(f"Another run has taken over {self._folder}.")

    def write_bytes(self, file: Location, content: bytes) -> None:
        """Replaces a file in the folder, unless the claim is lost.

        A successor begins by removing the draft, so a pause after the check is no way round it.
        """
        draft = self._records / f"{self.number:06d}.{file.name}"
        with file.plain_errors():
            draft.write_bytes(content)
        self.verify()
        try:
            draft.move_to(file)
        except FileNotFoundError:
            self.verify()
            raise

    def write_json(self, file: Location, value: Any) -> None:
        self.write_bytes(file, as_json(value))

    def _record(self, number: int) -> Location:
        return self._records / f"{number:06d}.json"

    def _pulse_file(self, number: int) -> Location:
        return self._records / f"{number:06d}.pulse"

    def _highest(self) -> int:
        names = self._records.names()
        return max((int(name[:6]) for name in names if name[:6].isdigit() and name[6:] == ".json"), default=0)

    def _outlast(self, number: int) -> None:
        holder = self._record(number).read_json()
        holder = holder if isinstance(holder, dict) else {}
        first_pulse = self._pulse_file(number).read_json()
        deadline = time.monotonic() + LEASE_SECONDS
        while (pulse := self._pulse_file(number).read_json()) != _RELEASED and not _is_dead(holder):
            if not self._record(number).exists():
                return  # the holder has finished, and removed the folder
            if pulse != first_pulse or not self._patient:
                raise TryLater(
                    f"{self._folder} is in use by process {holder.get('pid')} on {holder.get('host')}."
                )
            if time.monotonic() > deadline:
                log.info("Taking over %s from a run that stopped answering", self._folder)
                return
            time.sleep(PULSE_SECONDS / 4)

    def _keep_alive(self) -> None:
        count = 0
        while not self._stop.wait(PULSE_SECONDS):
            count += 1
            with suppress(Exception):  # a store's client has errors of its own, and the next try may pass
                self._pulse_file(self.number).write_json(count, durable=False)
