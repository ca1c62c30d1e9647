"""Imports some modules once, then makes each call that standard input asks for in a new process.

    PYTHON -m speed.forks MODULE ...

Importing torch anew for each figure would take longer than measuring it. A call is a line with a function's
name and its arguments. The answer is a line with the process's id, and one with what the function returned.
"""

import importlib
import json
import multiprocessing
import os
import pkgutil
import sys
from contextlib import redirect_stdout

from speed.work import Work


def call(name, arguments):
    print(os.getpid(), flush=True)
    if "work" in arguments:
        arguments["work"] = Work(*arguments["work"])
    with redirect_stdout(sys.stderr):
        result = pkgutil.resolve_name(name)(**arguments)
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    for module in sys.argv[1:]:
        importlib.import_module(module)
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=call, args=json.loads(line))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(1)
