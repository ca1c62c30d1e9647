"""One Python environment, in which functions and scripts are run and measured."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from measure import measure, peak_memory

SCRIPTS = Path(__file__).parents[1]


class Timing(NamedTuple):
    seconds: float
    memory: float
    resident: float
    accuracy: float | None = None


class Runner:
    def __init__(self, python, modules, **variables):
        self._python, self._modules = (python, "-W", "ignore", "-m"), modules
        self._options = {"cwd": SCRIPTS, "env": os.environ | variables}
        self._forks = None

    def _answer(self):
        line = self._forks.stdout.readline()
        if not line:
            raise SystemExit(f"A measurement in {self._python[0]} failed")
        return json.loads(line)

    def call(self, function, **arguments):
        """What the function returns in a new process, and the peak memory."""
        if not self._forks:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = *self._python, "speed.forks", *self._modules
            self._forks = subprocess.Popen(command, **pipes, **self._options)
        print(json.dumps([f"speed.{function}", arguments], default=str), file=self._forks.stdin, flush=True)
        with peak_memory(self._answer()) as peaks:
            return self._answer(), peaks

    def time(self, function, **arguments):
        """For a function that returns its seconds."""
        seconds, peaks = self.call(function, **arguments)
        return Timing(seconds, *peaks)

    def time_script(self, module, *arguments):
        """The whole process, for a script that prints its validation accuracy."""
        *figures, stdout = measure(*self._python, f"speed.{module}", *arguments, **self._options)
        return Timing(*figures, float(stdout.split()[-1]))

    def close(self):
        if self._forks:
            self._forks.communicate()
