"""Signs of life, read from outside a process, so that a long call need not stop to give any."""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil

_IDLE_SHARE_OF_A_CORE = 0.05  # Ray's own threads stay well under this


class Vitals(NamedTuple):
    pid: int
    time: float
    status: str
    cpu_seconds: float
    disk_reads: int
    wakes: int  # of the main thread, which runs the calls

    @property
    def is_stopped(self) -> bool:
        return self.status == psutil.STATUS_STOPPED

    def worked_since(self, before: "Vitals", *, in_a_call: bool) -> bool:
        """A call that waits for a slow store uses hardly any CPU, but wakes. So does an idle process."""
        return (
            self.pid != before.pid
            or self.status == psutil.STATUS_RUNNING  # even if a crowded host gives it no turn
            or self.cpu_seconds - before.cpu_seconds > _IDLE_SHARE_OF_A_CORE * (self.time - before.time)
            or self.disk_reads != before.disk_reads
            or (in_a_call and self.wakes != before.wakes)
        )


def read_vitals(pids: list[int]) -> dict[int, Vitals]:
    found = {}
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            found[pid] = Vitals(
                pid=pid,
                time=time.monotonic(),
                status=process.status(),
                cpu_seconds=sum(process.cpu_times()[:4]),
                disk_reads=process.io_counters().read_bytes if psutil.LINUX else 0,
                wakes=sum(process.num_ctx_switches()),
            )
    return found


def end_if_stopped(pid: int) -> None:
    """Such a process cannot act on Ray's request to exit."""
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() == psutil.STATUS_STOPPED:
            process.kill()
