"""Ends the actors that hang, which makes a hang a death like any other."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray._private import state
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lgcn_dist.progress import log
from lgcn_dist.runtime.ray_actor import Actor
from lgcn_dist.runtime.vitals import Vitals, end_if_stopped, read_vitals

# In one timeout. Looks are counted instead of seconds, as the driver may itself have been paused.
_LOOKS = 5
_ANSWER_SECONDS = 30
_START_SECONDS = 120  # nothing can be read of an actor that is starting


def _on_node(node: str, function: Callable[..., Any], *args: Any) -> Any:
    place = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=place).remote(*args)


def _process_of(actor: Actor) -> tuple[str, int] | None:
    """Its node and process id, unless it is starting or dead."""
    record = state.actors(actor.handle._actor_id.hex())
    return (record["Address"]["NodeID"], record["Pid"]) if record.get("State") == "ALIVE" else None


class HangWatch:
    """An actor hangs if it is stopped, or if calls wait and nothing in the whole job does any work."""

    def __init__(self, timeout: float) -> None:
        self.actors: set[Actor] = set()
        self._timeout = timeout
        self._vitals: dict[Actor, Vitals] = {}
        self._stopped_looks: Counter[Actor] = Counter()
        self._still_looks = 0
        self._closed = threading.Event()
        self._looking = threading.Lock()
        threading.Thread(target=self._watch, name="lgcn-hang-watch", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with self._looking:  # a call to Ray after its shutdown would start another Ray
            self.actors.clear()

    def _watch(self) -> None:
        while not self._closed.wait(self._timeout / _LOOKS):
            # A host that does not answer is found by Ray's own health checks.
            with self._looking, suppress(RayError):
                self._look()

    def _look(self) -> None:
        actors = self.actors.copy()
        processes = {actor: process for actor in actors if (process := _process_of(actor))}
        before, self._vitals = self._vitals, self._read(processes)

        stopped = [actor for actor, vitals in self._vitals.items() if vitals.is_stopped]
        self._stopped_looks = Counter({actor: self._stopped_looks[actor] + 1 for actor in stopped})
        for actor, looks in self._stopped_looks.items():
            if looks >= _LOOKS:
                log.warning(
                    "Ending a %s that was stopped for cluster.timeout=%g s", actor.role, self._timeout
                )
                node, pid = processes[actor]
                _on_node(node, end_if_stopped, pid)

        waiting = [actor for actor in actors if actor.calls]
        worked = any(
            actor not in before or vitals.worked_since(before[actor], in_a_call=actor in waiting)
            for actor, vitals in self._vitals.items()
        )
        self._still_looks = 0 if worked or stopped or not waiting else self._still_looks + 1
        allowed = self._timeout if len(processes) == len(actors) else max(self._timeout, _START_SECONDS)
        if self._still_looks >= _LOOKS * allowed / self._timeout:
            log.warning("No process of the job did any work for cluster.timeout=%g s", self._timeout)
            self._still_looks = 0
            for actor in waiting:
                ray.kill(actor.handle)

    def _read(self, processes: dict[Actor, tuple[str, int]]) -> dict[Actor, Vitals]:
        pids = defaultdict(list)
        for node, pid in processes.values():
            pids[node].append(pid)
        calls = [_on_node(node, read_vitals, its_pids) for node, its_pids in pids.items()]
        found = dict(zip(pids, ray.get(calls, timeout=_ANSWER_SECONDS) if calls else [], strict=True))
        return {actor: found[node][pid] for actor, (node, pid) in processes.items() if pid in found[node]}
