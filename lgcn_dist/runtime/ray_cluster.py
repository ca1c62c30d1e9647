"""Slots as Ray actors."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from lgcn_dist.errors import InputError, LgcnError, TryLater
from lgcn_dist.handles import Handle
from lgcn_dist.progress import log
from lgcn_dist.runtime.cluster import Host, Slot

ROOM_WAIT_SECONDS = 300
_CLOSE_SECONDS = 10
_SlotActor: Any = ray.remote(Slot)


def _plain_error(error: BaseException) -> BaseException:
    if isinstance(error, RayTaskError):
        return error.cause if isinstance(error.cause, LgcnError | OSError) else error
    return LgcnError(f"Part of the job was lost: {error}") if isinstance(error, RayError) else error


@dataclass(frozen=True)
class _Actor:
    actor: Any

    def submit(self, method: str, *args: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def pass_on(done: Future[Any]) -> None:
            if error := done.exception():
                future.set_exception(_plain_error(error))
            else:
                future.set_result(done.result())

        self.actor.call.remote(method, *args).future().add_done_callback(pass_on)
        return future


def _may_grow() -> bool:
    """Whether Ray's cluster launcher or KubeRay manages the cluster."""
    launcher_file = os.path.expanduser("~/ray_bootstrap_config.yaml")
    return os.path.exists(launcher_file) or "KUBERAY_GEN_RAY_START_CMD" in os.environ


class RayCluster:
    def __init__(self, own_host: Host | None = None) -> None:
        """`own_host` describes this machine when Ray was started for this job alone."""
        self._own_host = own_host
        self._group: PlacementGroup | None = None
        self._look_at_nodes()

    def _look_at_nodes(self) -> None:
        # A node without CPUs, as a head often is, takes no work.
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        nodes.sort(key=lambda node: (node["NodeManagerAddress"], node["NodeID"]))
        self._node_ids = [node["NodeID"] for node in nodes]
        self.hosts = [
            self._own_host
            or Host(
                node["NodeManagerAddress"],
                *(int(node["Resources"].get(r, 0)) for r in ("CPU", "GPU", "memory")),
            )
            for node in nodes
        ]

    def reserve(self, workers: int, device: str) -> list[int]:
        self.release()
        resource = "GPU" if device == "cuda" else "CPU"
        total = int(ray.cluster_resources().get(resource, 0))
        if workers > total and not _may_grow():
            raise InputError(
                f"cluster.workers={workers} with cluster.device={device} needs {workers} {resource}s, "
                f"and the cluster has {total}."
            )
        # GPU workers share a host's fast links. CPU workers gain more from each host's memory and cores.
        strategy = "PACK" if device == "cuda" else "SPREAD"
        self._bundle = {"CPU": 1.0, resource: 1.0}
        self._group = ray.util.placement_group([self._bundle] * workers, strategy)
        if not self._group.wait(5):
            log.info("Waiting for room for %d workers", workers)
            if not self._group.wait(ROOM_WAIT_SECONDS):
                raise TryLater(f"The cluster had no room for {workers} workers within {ROOM_WAIT_SECONDS} s.")
        self._look_at_nodes()
        node_of_bundle = ray.util.placement_group_table(self._group)["bundles_to_node_id"]
        placed = sorted((self._node_ids.index(node), bundle) for bundle, node in node_of_bundle.items())
        self._bundle_of_rank = [bundle for _, bundle in placed]
        return [host for host, _ in placed]

    def release(self) -> None:
        if self._group is not None:
            ray.util.remove_placement_group(self._group)
            self._group = None

    def spawn_worker(self, rank: int) -> Handle:
        assert self._group is not None
        place = PlacementGroupSchedulingStrategy(self._group, self._bundle_of_rank[rank])
        options = {"num_cpus": 1, "num_gpus": self._bundle.get("GPU", 0), "scheduling_strategy": place}
        return _Actor(_SlotActor.options(**options).remote())

    def spawn(self, host: int, threads: int = 1) -> Handle:
        place = NodeAffinitySchedulingStrategy(self._node_ids[host], soft=False)
        return _Actor(
            _SlotActor.options(num_cpus=0, max_concurrency=threads, scheduling_strategy=place).remote()
        )

    def stop(self, handles: Sequence[Handle], *, orderly: bool) -> None:
        if orderly:
            wait([handle.submit("close") for handle in handles], _CLOSE_SECONDS)
        for handle in handles:
            assert isinstance(handle, _Actor)
            ray.kill(handle.actor)
