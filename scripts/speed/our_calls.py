"""Our side of the rows that time a call in Python. Each function returns its seconds."""

import logging
import tempfile
from contextlib import closing
from itertools import cycle

import numpy as np

import lgcn_dist
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.storage import Location
from speed.work import seconds_of_a_million, seconds_of_last


def sampling(folder, work, seconds):
    graph = PreparedGraph.find(Location.of(folder))
    nodes, shards = graph.manifest.nodes, range(len(graph.manifest.shards))
    order = np.random.permutation(nodes).astype(np.int32)
    batches = enumerate(cycle(np.array_split(order, -(-nodes // work.batch))))

    def sample():
        key, seeds = next(batches)
        return len(bfs(reader, seeds, Bounds(work.fanouts), key).indices)

    with closing(GraphReader(GraphAccess(graph, "benchmark", [shards], 0))) as reader:
        seconds_of_a_million(sample, seconds / 2)  # maps the pages, as the peers' loading does
        return seconds_of_a_million(sample, seconds)


def inference(runs):
    logging.getLogger("lgcn_dist").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        return seconds_of_last(lambda run: lgcn_dist.predict(run, output=tempfile.mkdtemp(dir=folder)), *runs)
