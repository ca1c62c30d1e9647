"""A private Ray on this machine, which listens on loopback only and contacts nothing outside."""

import logging
import os
import secrets
import signal
import site
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from unittest import mock

import psutil

from lgcn_dist.runtime.cluster import Host
from lgcn_dist.storage.scratch import Scratch

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",  # other users of the machine can reach loopback too
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for each process, because Ray caches it
}
_OBJECT_STORE_BYTES = 256 << 20  # for each worker; only sub-graphs' structure and weights pass through it
_GRACE_SECONDS = 3


def ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """The settings under which Ray's processes are started. Yields what actors need put back."""
    # Ray's socket paths must be short, so this folder does not follow TMPDIR.
    with closing(Scratch(secrets.token_hex(4), parent="/tmp")) as scratch:
        restored = {"HOME": os.path.expanduser("~")}
        # Only with this file in the home folder does Ray not ask cloud metadata servers where it is.
        (scratch.path / "ray_bootstrap_config.yaml").write_text("{}")
        with mock.patch.dict(os.environ, _PRIVATE, RAY_TMPDIR=str(scratch.path)):
            from ray._private import ray_constants

            with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):  # read once, at import
                yield restored


@contextmanager
def ray_home() -> Iterator[None]:
    """Within `private_environment`, around the calls that start Ray's processes."""
    user_site = {"PYTHONUSERBASE": site.getuserbase()}
    with mock.patch.dict(os.environ, user_site, HOME=os.environ["RAY_TMPDIR"]):
        yield


def _end_ray(others: set[psutil.Process], roots: set[psutil.Process]) -> None:
    import ray

    # Without roots, Ray was interrupted while starting.
    family = roots or set(psutil.Process().children()) - others
    for root in list(family):
        with suppress(psutil.NoSuchProcess):
            family.update(root.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(_is_alive, family)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def local_ray(host: Host, workers: int) -> Iterator[None]:
    with ExitStack() as cleanup:
        actor_environment = cleanup.enter_context(private_environment())
        import ray

        others, roots = set(psutil.Process().children()), set[psutil.Process]()
        cleanup.callback(_end_ray, others, roots)
        on_terminate = signal.getsignal(signal.SIGTERM)
        with ray_home():
            ray.init(
                address="local",
                num_cpus=max(host.cpus, workers),
                num_gpus=host.gpus,
                object_store_memory=min(_OBJECT_STORE_BYTES * workers, host.memory // 8),
                include_dashboard=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": actor_environment},
            )
        roots.update(set(psutil.Process().children()) - others)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray has put in its own
        yield
