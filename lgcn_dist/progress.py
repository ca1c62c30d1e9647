"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LINES = 5.0


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up on each call, because a live bar redirects sys.stderr.
        print(self.format(record), file=sys.stderr, flush=True)


log = logging.getLogger("lgcn_dist")
log.addHandler(_Stderr())
log.setLevel(logging.INFO)
log.propagate = False


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yields a function that takes the amount done and a remark."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from rich import console
        from rich import progress as bars

        columns = (title, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
        terminal = console.Console(stderr=True)
        with bars.Progress(*columns, "{task.description}", console=terminal, transient=True) as bar:
            task = bar.add_task("", total=total, completed=done)
            yield lambda amount, remark: bar.update(task, completed=amount, description=remark)
        return

    last_line = time.monotonic()

    def print_line(amount: int, remark: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            log.info("%s %d/%d %s", title, amount, total, remark)
            last_line = time.monotonic()

    yield print_line
