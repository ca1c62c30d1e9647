"""A private Ray on this machine, which listens on loopback only and contacts nothing outside."""

import logging
import os
import secrets
import site
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from unittest import mock

import psutil

from lgcn_dist.runtime import watchdog
from lgcn_dist.runtime.cluster import Host
from lgcn_dist.runtime.gpus import showing_usable
from lgcn_dist.runtime.ray_session import disconnect, keeping_sigterm_handler, reread_token
from lgcn_dist.storage.scratch import Scratch

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",  # other users of the machine can reach loopback too
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
_OBJECT_STORE_BYTES = 256 << 20  # for each worker; only sub-graphs' structure and weights pass through it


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


def _end_ray(others: set[psutil.Process], started: set[psutil.Process]) -> None:
    # Nothing is on record if Ray was interrupted while starting.
    family = watchdog.with_descendants(started or set(psutil.Process().children()) - others)
    try:
        disconnect()
    finally:
        watchdog.end(family)


@contextmanager
def local_ray(host: Host, workers: int) -> Iterator[None]:
    with ExitStack() as cleanup:
        cleanup.callback(reread_token)  # for the caller's own ray.init(), later
        actor_environment = cleanup.enter_context(private_environment())
        import ray

        others, started = set(psutil.Process().children()), set[psutil.Process]()
        cleanup.callback(_end_ray, others, started)
        reread_token()
        cards = showing_usable() if host.gpus else {}
        with ray_home(), mock.patch.dict(os.environ, cards), keeping_sigterm_handler():
            ray.init(
                address="local",
                num_cpus=max(host.cpus, workers),
                num_gpus=host.gpus,
                object_store_memory=min(_OBJECT_STORE_BYTES * workers, host.memory // 8),
                include_dashboard=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": actor_environment},
            )
        started.update(watchdog.with_descendants(set(psutil.Process().children()) - others))
        command = [sys.executable, "-P", watchdog.__file__, *(str(process.pid) for process in started)]
        guard = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        cleanup.callback(guard.communicate)
        cleanup.callback(guard.kill)
        yield
