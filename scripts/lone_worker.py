"""A worker on a generated graph, started by hand with neither a driver nor Ray."""

import secrets
from contextlib import closing, contextmanager
from functools import partial

import lgcn_dist
from lgcn_dist.config import load_config
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.graph.reader import GraphAccess
from lgcn_dist.jobs.defaults import bounds_of, schedule_of, settle_defaults
from lgcn_dist.runtime.cluster import Host
from lgcn_dist.runtime.in_process import InProcess
from lgcn_dist.sampling.sampler import Sampler
from lgcn_dist.sampling.schedule import Position
from lgcn_dist.storage import Location
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.reports import Seat
from lgcn_dist.training.worker import Worker

HOST = Host("127.0.0.1", cpus=2, gpus=0, memory=4 << 30)


def generated(folder, **sizes):
    tables = lgcn_dist.dataset("synthetic", folder, **sizes)
    result = lgcn_dist.prepare("cluster.device=cpu", data=dict(tables), output=folder / "run")
    return PreparedGraph.find(Location.of(result["graph"]))


@contextmanager
def started_worker(graph, *settings, device, backend=None, rank=0, workers=1, job=None):
    """The ranks of one group name the same `job`."""
    config = settle_defaults(load_config(*settings), graph.manifest)
    card, bounds = ModelCard.fit(config, graph), bounds_of(config)
    access = GraphAccess(graph, job or secrets.token_hex(8), [range(len(graph.manifest.shards))], 0)
    ranks = list(range(workers))
    seat = Seat(rank, workers, ranks, device, HOST.cpus, HOST.memory, HOST.address, None, backend)
    cluster, schedule = InProcess(HOST), schedule_of(config, graph.manifest, workers)
    samplers = [cluster.spawn("sampler", 0, partial(Sampler, access, bounds))]
    try:
        with closing(Worker(seat, access, card, config.seed, bounds)) as worker:
            worker.start_training(config.train, schedule, Position(), None, [samplers] * workers)
            yield worker
    finally:
        cluster.stop(samplers, orderly=True)
