"""Wall time and peak memory of a command with all its descendants, for the benchmarks. Linux only."""

import itertools
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

COMMAND = (sys.executable, "-m", "lgcn_dist")
POLL_SECONDS = 0.05
_POLLS_OF_A_LISTING = 10  # finding descendants reads all of /proc, which would take time from the command


class Measured(NamedTuple):
    seconds: float
    memory: float  # GB of anonymous and shared memory
    resident: float  # GB, with the pages of mapped files, which the system takes back when it needs them
    stdout: str


def _memory(pids):
    """Memory that two processes share counts twice, so these are upper bounds."""
    private = mapped = 0
    for pid in pids:
        with suppress(OSError):
            for line in Path(f"/proc/{pid}/status").read_text().splitlines():
                if line.startswith(("RssAnon", "RssShmem")):
                    private += int(line.split()[1])
                elif line.startswith("RssFile"):
                    mapped += int(line.split()[1])
    return private * 1024 / 1e9, (private + mapped) * 1024 / 1e9


@contextmanager
def peak_memory(pid):
    """Gives a list that ends up holding the `memory` and `resident` of a process and its descendants."""
    peaks, is_over = [0, 0], threading.Event()

    def poll():
        pids = [pid]
        for count in itertools.count(1):
            peaks[:] = map(max, peaks, _memory(pids))
            if is_over.wait(POLL_SECONDS):
                return
            if count % _POLLS_OF_A_LISTING == 0:
                with suppress(psutil.Error):
                    pids = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]

    (poller := threading.Thread(target=poll)).start()
    try:
        yield peaks
    finally:
        is_over.set()
        poller.join()


def measure(*command, **options):
    command, began = list(map(str, command)), time.monotonic()
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process,
        peak_memory(process.pid) as peaks,
    ):
        stdout, seconds = process.communicate()[0], time.monotonic() - began
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return Measured(seconds, *peaks, stdout)


def table_settings(folder):
    names = ("nodes", "edges", *["graphs"] * Path(folder, "graphs.parquet").exists())
    return [f"data.{name}={folder}/{name}.parquet" for name in names]


def logged_steps(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
