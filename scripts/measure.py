"""Wall time and peak memory of a command with all its descendants, for the benchmarks. Linux only."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

POLL_SECONDS = 0.05


class Measured(NamedTuple):
    seconds: float
    memory: float  # GB of anonymous and shared memory
    resident: float  # GB, with the pages of mapped files, which the system takes back when it needs them
    stdout: str


def _memory(root):
    """Memory that two processes share counts twice, so these are upper bounds."""
    private = mapped = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(OSError):
                for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                    if line.startswith(("RssAnon", "RssShmem")):
                        private += int(line.split()[1])
                    elif line.startswith("RssFile"):
                        mapped += int(line.split()[1])
    return private * 1024 / 1e9, (private + mapped) * 1024 / 1e9


def measure(*command):
    began, memory, resident = time.monotonic(), 0, 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            memory, resident = map(max, (memory, resident), _memory(root))
            time.sleep(POLL_SECONDS)
        seconds, stdout = time.monotonic() - began, process.stdout.read()
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return Measured(seconds, memory, resident, stdout)
