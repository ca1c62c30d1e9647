"""Slots as Ray actors."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import InputError, TryLater
from lgcn_dist.handles import Handle
from lgcn_dist.progress import log
from lgcn_dist.runtime.cluster import Host, results
from lgcn_dist.runtime.gpus import showing
from lgcn_dist.runtime.hang_watch import HangWatch
from lgcn_dist.runtime.ray_actor import Actor, ActorSlot

ROOM_WAIT_SECONDS = 300
_ROOM_LOOK_SECONDS = 5
_CLOSE_SECONDS = 10


@functools.cache
def _slots_for(role: str) -> Any:
    """Ray names a process after its class, so that `ps` and the dashboard tell the roles apart."""
    return ray.remote(type(role.title().replace(" ", ""), (ActorSlot,), {}))


def _total(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def _host_of(node: dict[str, Any]) -> Host:
    cpus, gpus, memory = (int(node["Resources"].get(resource, 0)) for resource in ("CPU", "GPU", "memory"))
    return Host(node["NodeManagerAddress"], cpus, gpus, memory)


def _may_grow() -> bool:
    """Whether Ray's cluster launcher or KubeRay manages the cluster."""
    launcher_file = os.path.expanduser("~/ray_bootstrap_config.yaml")
    return os.path.exists(launcher_file) or "KUBERAY_GEN_RAY_START_CMD" in os.environ


def _own_node_and_gpu() -> tuple[str, str]:
    context = ray.get_runtime_context()
    (gpu,) = context.get_accelerator_ids()["GPU"]
    return context.get_node_id(), gpu


def _show_gpus(gpus: Sequence[str]) -> None:
    os.environ.update(showing(gpus))


class RayCluster:
    def __init__(self, config: ClusterConfig, own_host: Host | None = None) -> None:
        """`own_host` describes this machine when Ray was started for this job alone."""
        self._config, self._own_host = config, own_host
        self._bundle_of_rank: list[int] = []
        self._group: PlacementGroup | None = None
        self._look_at_nodes()
        self._watch = HangWatch(config.timeout)

    def close(self) -> None:
        self._watch.close()
        self._release()

    def _look_at_nodes(self) -> None:
        # A node without CPUs, as a head often is, takes no work.
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        nodes.sort(key=lambda node: (node["NodeManagerAddress"], node["NodeID"]))
        self._node_ids = [node["NodeID"] for node in nodes]
        self.hosts = [self._own_host or _host_of(node) for node in nodes]

    def reserve(self, workers: int, device: str) -> list[int]:
        resource = "GPU" if device == "cuda" else "CPU"
        least = min(workers, self._config.min_workers or workers)
        # Room that the job has had may come back.
        if least > _total(resource) and not (_may_grow() or self._bundle_of_rank):
            raise InputError(
                f"cluster.workers={workers} with cluster.device={device} needs {least} {resource}s, "
                f"and the cluster has {_total(resource)}."
            )
        self._bundle = {"CPU": 1.0, resource: 1.0}
        node_of_bundle = self._wait_for_room(least, workers, resource)
        if len(node_of_bundle) < workers:
            log.warning("The cluster has room for %d of %d workers", len(node_of_bundle), workers)
        placed = sorted((self._node_ids.index(node), bundle) for bundle, node in node_of_bundle.items())
        self._bundle_of_rank = [bundle for _, bundle in placed]
        return [host for host, _ in placed]

    def _wait_for_room(self, least: int, most: int, resource: str) -> dict[int, str]:
        """The node of each bundle. Ray takes a while to notice a lost node, so the room is counted often."""
        # GPU workers share a host's fast links. CPU workers gain more from each host's memory and cores.
        strategy = "PACK" if resource == "GPU" else "SPREAD"
        deadline, asked, announced = time.monotonic() + ROOM_WAIT_SECONDS, 0, False
        while True:
            is_last_try = time.monotonic() > deadline
            workers = most if _may_grow() and not is_last_try else max(least, min(most, _total(resource)))
            if workers != asked:
                self._release()
                self._group, asked = ray.util.placement_group([self._bundle] * workers, strategy), workers
            assert self._group is not None
            if self._group.wait(_ROOM_LOOK_SECONDS):
                self._look_at_nodes()
                node_of_bundle = ray.util.placement_group_table(self._group)["bundles_to_node_id"]
                if set(node_of_bundle.values()) <= set(self._node_ids):
                    return node_of_bundle
                asked = 0
            if is_last_try:
                raise TryLater(f"The cluster had no room for {workers} workers within {ROOM_WAIT_SECONDS} s.")
            if not announced:
                log.info("Waiting for room for %d workers", workers)
            announced = True

    def _release(self) -> None:
        if self._group is not None:
            ray.util.remove_placement_group(self._group)
            self._group = None

    def spawn_worker(self, rank: int) -> Handle:
        assert self._group is not None
        place = PlacementGroupSchedulingStrategy(self._group, self._bundle_of_rank[rank])
        options = {"num_cpus": 1, "num_gpus": self._bundle.get("GPU", 0), "scheduling_strategy": place}
        return self._watched(Actor(_slots_for("worker").options(**options).remote(), "worker", []))

    def assign_gpus(self, workers: Sequence[Handle]) -> Sequence[int | None]:
        """Ray shows an actor only its own GPU, and NCCL's direct transfers need the host's others in sight.

        CUDA reads what is visible once, so this comes before a worker first uses torch.
        """
        if "GPU" not in self._bundle:
            return [None] * len(workers)
        own = results(worker.submit("apply", _own_node_and_gpu) for worker in workers)
        in_order = sorted(own, key=lambda pair: (len(pair[1]), pair[1]))  # ids are text: "2" goes before "10"
        shown = [[gpu for its_node, gpu in in_order if its_node == node] for node, _ in own]
        results(worker.submit("apply", _show_gpus, gpus) for worker, gpus in zip(workers, shown, strict=True))
        return [gpus.index(gpu) for (_, gpu), gpus in zip(own, shown, strict=True)]

    def spawn(self, role: str, host: int, make: Callable[[], Any], threads: int = 1) -> Handle:
        slot = _slots_for(role).options(
            num_cpus=0,
            max_concurrency=threads,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self._node_ids[host], soft=False),
            max_restarts=self._config.restarts,
            max_task_retries=-1,  # a finite number is used up while the actor is still starting
        )
        return self._watched(Actor(slot.remote(), role, [ray.put(make)]))

    def _watched(self, actor: Actor) -> Actor:
        self._watch.actors.add(actor)
        return actor

    def stop(self, handles: Sequence[Handle], *, orderly: bool) -> None:
        if orderly:
            wait([handle.submit("close") for handle in handles], _CLOSE_SECONDS)
        for actor in handles:
            assert isinstance(actor, Actor)
            self._watch.actors.discard(actor)
            ray.kill(actor.handle)
