"""Opens and closes this process's connection to Ray, and undoes what Ray changes in the process."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lgcn_dist.errors import InputError, TryLater
from lgcn_dist.storage import redact

_NO_CLIENT = (
    "Ray Client cannot drive a job, because it cannot watch the workers. Run the command on a node of the "
    "cluster, with cluster.address=auto; `ray job submit` can start it there."
)


def ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def refuse_client_address(address: str) -> None:
    """Ray takes every address with a scheme for Ray Client's, and reads `auto` from RAY_ADDRESS."""
    name = "cluster.address"
    if address == "auto":
        name, address = "RAY_ADDRESS", os.environ.get("RAY_ADDRESS", "")
    if "://" in address:
        raise InputError(redact(f"{name}={address} is not of the form HOST:PORT. {_NO_CLIENT}"))


def refuse_client_session() -> None:
    from ray.util.client import ray as client

    if client.is_connected():
        raise InputError(f"This process has called ray.init('ray://...'). {_NO_CLIENT}")


@contextmanager
def keeping_sigterm_handler() -> Iterator[None]:
    """`ray.init` and `ray.shutdown` replace the handler, and a job would then end without cleaning up."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def reread_token() -> None:
    """Has Ray look again for its token, and whether it needs one. It caches both for the process."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def disconnect() -> None:
    import ray

    with keeping_sigterm_handler():
        ray.shutdown()


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Joins the cluster at `address` for the length of the context."""
    refuse_client_address(address)
    import ray
    from ray.exceptions import AuthenticationError

    reread_token()
    try:
        with keeping_sigterm_handler():
            ray.init(address=address, logging_level=logging.ERROR)
    except AuthenticationError:  # a kind of ConnectionError, but waiting does not mend it
        raise InputError(
            redact(
                f"The token for the Ray cluster at cluster.address={address} is missing or wrong. Put the "
                "cluster's token in RAY_AUTH_TOKEN or in ~/.ray/auth_token."
            )
        ) from None
    except ValueError as error:
        raise InputError(redact(f"cluster.address={address}: {error}")) from None
    except ConnectionError as error:
        raise TryLater(redact(f"No Ray cluster answers at cluster.address={address}: {error}")) from None
    try:
        yield
    finally:
        disconnect()
