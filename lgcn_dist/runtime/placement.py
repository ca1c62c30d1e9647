"""Chooses where a job runs, and settles the `cluster.*` settings that were left at `auto`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import InputError
from lgcn_dist.runtime.cluster import Cluster, Host
from lgcn_dist.runtime.gpus import usable_gpus
from lgcn_dist.runtime.in_process import InProcess
from lgcn_dist.runtime.local_ray import local_ray
from lgcn_dist.runtime.machine import free_memory, usable_cpus
from lgcn_dist.runtime.ray_session import (
    connected,
    ray_is_running,
    refuse_client_address,
    refuse_client_session,
)
from lgcn_dist.storage.scratch import sweep

_SHARE_OF_FREE_MEMORY = 0.8
_WORKER_BYTES = 400 << 20  # a process with torch, before any data


def _settle_devices(config: ClusterConfig, gpus: int, default_cpu_workers: int) -> ClusterConfig:
    device = config.device if config.device != "auto" else "cuda" if gpus else "cpu"
    workers = max(1, gpus if device == "cuda" else default_cpu_workers)
    return config.replace(device=device, workers=workers if config.workers == "auto" else config.workers)


def _this_machine(config: ClusterConfig) -> tuple[Host, ClusterConfig]:
    gpus = 0 if config.device == "cpu" else usable_gpus()
    host = Host("127.0.0.1", usable_cpus(), gpus, free_memory())
    config = _settle_devices(config, gpus, 1)
    assert isinstance(config.workers, int)
    if config.device == "cuda" and config.workers > gpus:
        raise InputError(
            f"cluster.device=cuda needs a GPU for each of {config.workers} workers, and here torch can use "
            f"{gpus or 'no GPU'}. {'Lower cluster.workers, or set' if gpus else 'Set'} cluster.device=cpu."
        )
    if config.workers > 1 and config.workers * _WORKER_BYTES > (config.memory or host.memory):
        raise InputError(
            f"cluster.workers={config.workers} needs over {config.workers * _WORKER_BYTES / 1e9:.1f} GB, and "
            f"this machine has {(config.memory or host.memory) / 1e9:.1f} GB for the job."
        )
    return host, config


def check_placement(config: ClusterConfig) -> None:
    """Refuses what this machine cannot run, before anything is started or written."""
    if ray_is_running():
        return
    if config.is_this_machine:
        _this_machine(config)
    elif config.address:
        refuse_client_address(config.address)


@contextmanager
def open_cluster(config: ClusterConfig) -> Iterator[tuple[Cluster, ClusterConfig]]:
    """Ray takes seconds to start, so one worker on this machine runs without it.

    A Ray session that the caller has opened is used, and left running.
    """
    with ExitStack() as cleanup:
        cleanup.callback(sweep)
        sweep()
        cluster: Cluster
        own_host = None
        if config.is_this_machine and not (ray_is_running() and _wants_ray(config)):
            own_host, config = _this_machine(config)
        if own_host and not _wants_ray(config):
            cluster = InProcess(own_host)
        else:
            if ray_is_running():  # several GPUs may have turned `auto` into several workers
                refuse_client_session()
                own_host = None
            elif own_host:
                cleanup.enter_context(local_ray(own_host, int(config.workers)))
            elif config.address:
                cleanup.enter_context(connected(config.address))
            from lgcn_dist.runtime.ray_cluster import RayCluster

            cluster = RayCluster(config, own_host)
            cleanup.callback(cluster.close)
            gpus = sum(min(host.gpus, host.cpus) for host in cluster.hosts)  # a worker takes a CPU too
            config = _settle_devices(config, gpus, len(cluster.hosts))
        yield cluster, config


def _wants_ray(config: ClusterConfig) -> bool:
    return config.address is not None or config.workers not in ("auto", 1)


def memory_budget(config: ClusterConfig, host: Host) -> int:
    return config.memory or int(_SHARE_OF_FREE_MEMORY * host.memory)
