"""Ends the processes named on the command line when standard input closes.

Ray's agents outlive a driver that is killed outright. The system closes this pipe however the driver dies.
"""

import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

_GRACE_SECONDS = 3


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def with_descendants(roots: Iterable[psutil.Process]) -> set[psutil.Process]:
    family = set(roots)
    for root in list(family):
        with suppress(psutil.NoSuchProcess):
            family.update(root.children(recursive=True))
    return family


def end(processes: set[psutil.Process]) -> None:
    """psutil knows a process by its start time too, so an id that was reused is safe."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


if __name__ == "__main__":
    watched = {process for process in psutil.process_iter() if str(process.pid) in sys.argv[1:]}
    sys.stdin.read()
    end(with_descendants(watched))
