"""The shard servers, samplers and workers of one job, each on the host where it belongs."""

import itertools
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from lgcn_dist.config import ClusterConfig
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.handles import Handle
from lgcn_dist.runtime.cluster import Cluster, results
from lgcn_dist.runtime.placement import memory_budget
from lgcn_dist.sampling.bfs import Bounds
from lgcn_dist.sampling.sampler import Sampler
from lgcn_dist.storage.scratch import sweep
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.rendezvous import free_port
from lgcn_dist.training.reports import Seat

_MOST_THREADS = 16  # a step's kernels are too small for more
_SERVER_THREADS = 4
BACKENDS = {
    "cpu": "gloo",
    "cuda": "cpu:gloo,cuda:nccl",
}  # gradients on a GPU go over NCCL, all else over gloo


def _make_worker(*args: Any) -> Any:
    from lgcn_dist.training.worker import Worker  # torch is loaded only where a worker runs

    return Worker(*args)


class _ShardServer(GraphReader):
    """The first of a job's processes to come to a host, and the last to leave it."""

    def __init__(self, access: GraphAccess) -> None:
        sweep()  # killed jobs may have left their shards, and the disk is needed now
        super().__init__(access)

    def close(self) -> None:
        self.scratch.remove()
        super().close()


@dataclass(frozen=True)
class Seating:
    """The hosts that a job's workers got, and its `cluster.*` settings with nothing left at `auto`."""

    cluster: Cluster
    config: ClusterConfig
    host_of_rank: list[int]

    @classmethod
    def reserve(cls, cluster: Cluster, config: ClusterConfig) -> "Seating":
        host_of_rank = cluster.reserve(int(config.workers), config.device)
        cpus = min(cluster.hosts[host].cpus // count for host, count in Counter(host_of_rank).items())
        if config.samplers == "auto":
            # A process of its own pays only with a core to spare, or with other hosts to wait for.
            each = max(min(cpus // 4, 4), int(len(set(host_of_rank)) > 1))
            config = config.replace(samplers=len(host_of_rank) * each)
        if config.threads == "auto":
            config = config.replace(threads=max(1, min(cpus, _MOST_THREADS)))
        return cls(cluster, config, host_of_rank)

    @property
    def hosts(self) -> list[int]:
        return sorted(set(self.host_of_rank))

    @property
    def worker_memory(self) -> int:
        shares = Counter(self.host_of_rank).items()
        return min(memory_budget(self.config, self.cluster.hosts[host]) // count for host, count in shares)

    def shards_by_host(self, shards: int) -> list[range]:
        """Consecutive shards, in proportion to the hosts' workers."""
        firsts = [*map(self.host_of_rank.index, self.hosts), len(self.host_of_rank)]
        cuts = [-(-first * shards // len(self.host_of_rank)) for first in firsts]
        return list(itertools.starmap(range, itertools.pairwise(cuts)))

    def seat(self, rank: int, rendezvous: tuple[str, int] | None, gpu: int | None = None) -> Seat:
        host = self.host_of_rank[rank]
        return Seat(
            rank=rank,
            workers=len(self.host_of_rank),
            host_ranks=[other for other, its_host in enumerate(self.host_of_rank) if its_host == host],
            device=self.config.device,
            threads=int(self.config.threads),
            memory=self.worker_memory,
            address=self.cluster.hosts[host].address,
            rendezvous=rendezvous,
            backend=BACKENDS[self.config.device] if len(self.host_of_rank) > 1 else None,
            gpu=gpu,
        )


@dataclass(frozen=True)
class Team:
    workers: Sequence[Handle]
    samplers_by_rank: Sequence[Sequence[Handle]]

    def each(self, method: str, *args: Any) -> list[Any]:
        return results([worker.submit(method, *args) for worker in self.workers])

    def first(self, method: str) -> Any:
        return self.workers[0].submit(method).result()


@contextmanager
def assemble_team(
    seating: Seating,
    graph: PreparedGraph,
    card: ModelCard,
    seed: int = 0,
    sampling: Bounds | None = None,
) -> Iterator[Team]:
    cluster, hosts, ranks = seating.cluster, seating.hosts, range(len(seating.host_of_rank))
    job, shards = secrets.token_hex(8), seating.shards_by_host(len(graph.manifest.shards))
    # Ranks take samplers in turn. With too few to go round, they share.
    sampler_ranks = [number % len(ranks) for number in range(int(seating.config.samplers))]
    servers = [
        cluster.spawn(
            "shard server",
            host,
            partial(_ShardServer, GraphAccess(graph, job, shards, here)),
            _SERVER_THREADS,
        )
        for here, host in enumerate(hosts)
    ]

    def access(rank: int) -> GraphAccess:
        return GraphAccess(graph, job, shards, hosts.index(seating.host_of_rank[rank]), servers)

    samplers = [
        cluster.spawn("sampler", seating.host_of_rank[rank], partial(Sampler, access(rank), sampling))
        for rank in sampler_ranks
        if sampling
    ]
    workers = [cluster.spawn_worker(rank) for rank in ranks]
    succeeded = False
    try:
        results([server.submit("fetch_shards") for server in servers])
        rendezvous = None
        if len(hosts) > 1:
            address = cluster.hosts[hosts[0]].address
            rendezvous = address, workers[0].submit("apply", free_port, address).result()
        calls = [sampler.submit("start") for sampler in samplers]
        for rank, gpu in enumerate(cluster.assign_gpus(workers)):
            seat = seating.seat(rank, rendezvous, gpu)
            calls.append(
                workers[rank].submit("create", _make_worker, seat, access(rank), card, seed, sampling)
            )
        results(calls)
        yield Team(workers, [samplers[rank % max(1, len(samplers)) :: len(ranks)] for rank in ranks])
        succeeded = True
    finally:
        # Each group still calls on those after it.
        cluster.stop(workers, orderly=succeeded)
        cluster.stop(samplers, orderly=succeeded)
        cluster.stop(servers, orderly=True)
