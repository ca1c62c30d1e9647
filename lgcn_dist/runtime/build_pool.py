"""The builders that run the tasks of `prepare`."""

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, Self

from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import Lost
from lgcn_dist.graph.build.builder import Builder, Task
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.handles import Handle
from lgcn_dist.progress import log, progress
from lgcn_dist.runtime.cluster import Cluster
from lgcn_dist.runtime.placement import memory_budget

_RESERVED_BYTES = 1200 << 20  # Ray's own processes and the driver
_BUILDER_BYTES = 250 << 20  # a builder before any data
_LEAST_TASK_BYTES = 100 << 20
_AMPLE_TASK_BYTES = 400 << 20
_SECONDS_BETWEEN_REPORTS = 5


def builder_hosts(cluster: Cluster, config: ClusterConfig) -> tuple[list[int], int]:
    """The host of each builder that the budget has room for, taking hosts in turn; and a task's memory."""
    counts, task_bytes = [], []
    for host in cluster.hosts:
        room = memory_budget(config, host) - _RESERVED_BYTES
        counts.append(max(1, min(host.cpus, room // (_BUILDER_BYTES + _AMPLE_TASK_BYTES))))
        task_bytes.append(max(_LEAST_TASK_BYTES, room // counts[-1] - _BUILDER_BYTES))
    hosts = [host for turn in range(max(counts)) for host, count in enumerate(counts) if turn < count]
    return hosts, min(task_bytes)


class BuildPool:
    def __init__(self, cluster: Cluster, hosts: Sequence[int], plan: Plan) -> None:
        self._cluster, self._hosts, self._plan = cluster, hosts, plan
        self._builders: list[Handle] = []

    def __enter__(self) -> Self:
        job = secrets.token_hex(8)
        self._builders = [
            self._cluster.spawn("builder", host, partial(Builder, self._plan, f"{job}-{host}"))
            for host in self._hosts
        ]
        for builder in self._builders:
            builder.submit("start")  # all at once; a builder that cannot start fails its first task
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # After an error the files may be removed, so no task may still be writing.
        self._cluster.stop(self._builders, orderly=failure is None or issubclass(failure, Exception))

    def run(self, stage: str, task: Task, arguments: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
        """Gives each task to the next free builder, and yields the results in order."""
        free, waiting = self._builders[::-1], list(range(len(arguments)))[::-1]
        running: dict[Future[Any], tuple[int, Handle]] = {}
        finished: dict[int, Any] = {}
        with progress(stage, len(arguments)) as report:
            for index in range(len(arguments)):
                while index not in finished:
                    while free and waiting:
                        builder, number = free.pop(), waiting.pop()
                        future = builder.submit("run", stage, task, number, *arguments[number])
                        running[future] = number, builder
                    for future in wait(running, _SECONDS_BETWEEN_REPORTS, FIRST_COMPLETED).done:
                        number, builder = running.pop(future)
                        try:
                            finished[number] = future.result()
                            free.append(builder)
                        except Lost as error:
                            self._give_up(builder, error)
                            waiting.append(number)
                    report(index + len(finished), "")
                yield finished.pop(index)

    def _give_up(self, builder: Handle, error: Lost) -> None:
        """For a builder that Ray cannot replace: its host is gone, or it died too often."""
        self._builders.remove(builder)
        self._cluster.stop([builder], orderly=False)
        if not self._builders:
            raise error
        log.warning("%s The others take over its tasks", error)
