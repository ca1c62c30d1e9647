"""Starts and stops this machine's Ray node. Unlike `ray stop`, it ends only the processes that it started.

node.py ray start OPTIONS...    replaces the node that was started before
node.py stop
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from lgcn_dist.runtime import watchdog

# Named for the machine, because several may share one home folder.
_RECORD = Path.home() / "lgcn" / f"node-{os.uname().nodename}.json"
_CLOCK_SLACK_SECONDS = 2
# `ray job stop` would kill a job after 3 s, which may be before it has saved its checkpoint.
_DEFAULTS = {"RAY_JOB_STOP_WAIT_TIME_S": "120"}


def _recorded() -> Iterator[psutil.Process]:
    for pid, began in json.loads(_RECORD.read_text()) if _RECORD.exists() else []:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if abs(process.create_time() - began) < _CLOCK_SLACK_SECONDS:  # or else the id was used again
                yield process


def stop() -> None:
    watchdog.end(watchdog.with_descendants(set(_recorded())))
    _RECORD.unlink(missing_ok=True)


def start(command: list[str]) -> int:
    # `ray start` returns and leaves the node's processes behind. They share its session id.
    starter = subprocess.Popen(command, start_new_session=True, env=_DEFAULTS | os.environ)
    code, started = starter.wait(), []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == starter.pid:
                started.append((process.pid, process.create_time()))
    _RECORD.parent.mkdir(exist_ok=True)
    _RECORD.write_text(json.dumps(started))
    return code


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    stop()
    if sys.argv[1:] != ["stop"]:
        sys.exit(start(sys.argv[1:]))
