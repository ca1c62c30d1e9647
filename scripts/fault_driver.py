"""The `lgcn-dist` command for check_faults.py, which must be able to hit phases that last milliseconds.

Before each call to an actor and each change to a file, it names the action on stdout and waits for a line
on stdin. The product is otherwise unchanged.
"""

import functools
import json
import os
import re
import sys
import threading
import traceback
import uuid
from collections.abc import Callable
from typing import Any

from lgcn_dist.cli import main
from lgcn_dist.runtime.ray_actor import Actor
from lgcn_dist.storage import Location

# The first that matches a function on the stack names the phase.
PHASES = {
    r"retraining/(model_folder|retrain)\.py:(write_version|commit|prune)$": "promotion",
    r"jobs/driver\.py:_save$": "checkpoint",
    r"jobs/prepare\.py:": "prepare",
    r"jobs/train\.py:": "train",
}
_CLAIM_NUMBER = re.compile(
    r"(?<=checkpoints/)\d{6}|((?<=model/)|(?<=baseline/))\d{6}-\d{6}|(?<=versions/\d{6}-)\d{6}|~\w+"
)


def announce(action: str) -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    stack = [f"{frame.filename}:{frame.name}" for frame in traceback.extract_stack()]
    phases = (phase for pattern, phase in PHASES.items() if any(re.search(pattern, call) for call in stack))
    if phase := next(phases, None):
        # An action keeps its name when a restart repeats it, except in the loop, whose calls all look alike.
        in_loop = action.startswith("worker") and any("jobs/driver.py" in call for call in stack)
        name = action + (f" {uuid.uuid4().hex}" if in_loop else "")
        os.write(1, json.dumps([phase, name]).encode() + b"\n")
        if not sys.stdin.readline():
            sys.exit("check_faults.py has gone.")


def announcing(method: Callable[..., Any], describe: Callable[..., str | None]) -> Callable[..., Any]:
    @functools.wraps(method)
    def announced(*args: Any, **options: Any) -> Any:
        if action := describe(*args):
            announce(action)
        return method(*args, **options)

    return announced


def describe_call(actor: Actor, method: str, *args: Any) -> str | None:
    words = (str(arg) for arg in args[:3] if isinstance(arg, str | int))
    return None if method in ("start", "close") else " ".join([actor.role, method, *words])


def describe_change(verb: str, file: Location, *args: Any) -> str | None:
    is_change = verb != "open" or args == ("xb",)
    return f"{verb} {_CLAIM_NUMBER.sub('', file.path)}" if is_change and "/claims/" not in file.path else None


if __name__ == "__main__":
    Actor.submit = announcing(Actor.submit, describe_call)
    for verb in ("write_bytes", "remove", "open"):
        setattr(Location, verb, announcing(getattr(Location, verb), functools.partial(describe_change, verb)))
    main()
