"""Lets training finish its step and save before it obeys Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lgcn_dist.errors import Lost


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The first signal sets the event. A second one interrupts at once."""
    requested = threading.Event()

    def on_signal(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield requested
    except Lost as error:
        if requested.is_set():  # a restart would forget the request
            raise KeyboardInterrupt from error
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
