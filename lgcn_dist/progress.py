"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

import functools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BEFORE_A_BAR = 1.0

Report = Callable[[int, str], None]


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up on each call, because a live bar redirects sys.stderr.
        print(self.format(record), file=sys.stderr, flush=True)


log = logging.getLogger("lgcn_dist")
log.addHandler(_Stderr())
log.setLevel(logging.INFO)
log.propagate = False


@contextmanager
def _bar(title: str, total: int, done: int) -> Iterator[Report]:
    from rich import progress as bars

    columns = (title, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, "{task.description}", console=_terminal(), transient=True) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda amount, remark: bar.update(task, completed=amount, description=remark)


@functools.cache
def _terminal() -> "Console":
    """Bars stack under one another only if they share a console."""
    from rich.console import Console

    return Console(stderr=True)


@contextmanager
def progress(
    title: str, total: int, done: int = 0, *, is_quiet: bool = False, may_be_brief: bool = False
) -> Iterator[Report]:
    """Yields a function that takes the amount done and a remark.

    Work that `may_be_brief` gets its bar only once it has lasted a while, so that nothing flickers.
    """
    began = last_line = time.monotonic()
    is_shown = not is_quiet and log.isEnabledFor(logging.INFO)
    has_bar = is_shown and sys.stderr.isatty()
    with ExitStack() as stack:
        update = stack.enter_context(_bar(title, total, done)) if has_bar and not may_be_brief else None

        def report(amount: int, remark: str) -> None:
            nonlocal last_line, update
            if has_bar and not update and time.monotonic() - began >= _SECONDS_BEFORE_A_BAR:
                update = stack.enter_context(_bar(title, total, amount))
            if update:
                update(amount, remark)
            elif is_shown and time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                log.info("%s %d/%d %s", title, amount, total, remark)
                last_line = time.monotonic()

        yield report
