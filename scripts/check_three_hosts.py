"""Prepares, trains and predicts on three test hosts with data and output on S3, and checks the outcome.

Needs root, iproute2, the `s3` extra and SeaweedFS (conda-forge's `seaweedfs`). Exits with 1 if a check fails.
"""

import argparse
import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from benchmark_scale import NARROW_LGCN
from hosts import (
    NETWORKS,
    RAY_ADDRESS,
    Host,
    build_hosts,
    check,
    check_stayed_inside,
    isolate,
    note,
    start_ray,
    start_s3,
)

import lgcn_dist
from lgcn_dist.graph.manifest import PreparedGraph, shard_folder
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.training.checkpoints import Checkpoint

HOSTS, SHARDS = 3, 6
EDGES_OF_A_NODE = 15
FIRST_STEPS, STEPS = 20, 120
SETTINGS = (
    f"data.partitions={SHARDS}",
    f"cluster.workers={HOSTS}",
    "cluster.threads=1",
    "cluster.device=cpu",
    "sampler.fanout=15,10",
    *NARROW_LGCN,
    f"train.eval_every={STEPS}",
)
CLUSTER = f"cluster.address={RAY_ADDRESS}"
MOST_DRIVER_GROWTH = 1.1
TOLERANCE = 1e-5

# The `lgcn-dist` command, and then its peak resident memory.
_DRIVER = """
import atexit
from lgcn_dist.cli import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main()
"""


class Job(NamedTuple):
    result: dict[str, Any]
    driver_bytes: int
    seconds: float
    sent: dict[str, int]  # by network, over all hosts
    cached: list[set[str]]  # the files seen in each host's scratch folders


def run_job(hosts: list[Host], *arguments: str) -> Job:
    def sent() -> dict[str, int]:
        return {network: sum(host.bytes_sent(network) for host in hosts) for network in NETWORKS}

    before, began, cached = sent(), time.monotonic(), [set[str]() for _ in hosts]
    with ThreadPoolExecutor(1) as pool:
        driver = pool.submit(hosts[0].run, sys.executable, "-c", _DRIVER, *arguments, "--json")
        while not wait([driver], 0.1).done:
            for host, names in zip(hosts, cached, strict=True):
                for folder in host.disk.glob("lgcn-scratch-*"):
                    names.update(name for _, _, files in os.walk(folder) for name in files)
    result, kibibytes = driver.result().splitlines()[-2:]
    traffic = {network: count - before[network] for network, count in sent().items()}
    return Job(json.loads(result), int(kibibytes) << 10, time.monotonic() - began, traffic, cached)


def megabytes(count: float) -> str:
    return f"{count / 1e6:.{2 if count < 1e7 else 0}f} MB"


def graph_of(prepare: Job) -> PreparedGraph:
    graph = PreparedGraph.find(Location.of(prepare.result["graph"]))
    assert graph
    return graph


def check_shards_held(graph: PreparedGraph, name: str, job: Job) -> bool:
    shard_of_copy = {
        checksum(str(shard_folder(graph.location, index) / array)): index
        for index, shard in enumerate(graph.manifest.shards)
        for array in shard.arrays
    }
    held = [sorted({shard_of_copy[file] for file in files & shard_of_copy.keys()}) for files in job.cached]
    each_once = sorted(shard for shards in held for shard in shards) == list(range(SHARDS))
    return check(each_once and all(held), f"{name}: the hosts' disks held shards {held}")


def report_costs(run: str, graph: PreparedGraph, jobs: dict[str, Job]) -> bool:
    stored = sum(array.nbytes for shard in graph.manifest.shards for array in shard.arrays.values())
    note(f"shards take {megabytes(stored)} and cut {graph.manifest.edge_cut:.1%} of edges")
    for name, job in jobs.items():
        traffic = ", ".join(f"{network} links {megabytes(count)}" for network, count in job.sent.items())
        note(f"{name}: {job.seconds:.0f} s, driver's peak {megabytes(job.driver_bytes)}, {traffic}")
    # Both calls of `train` start up and evaluate alike, so they differ by their steps alone.
    more_bytes = jobs["resume"].sent["ray"] - jobs["train"].sent["ray"]
    note(f"a step sends {megabytes(more_bytes / (STEPS - 2 * FIRST_STEPS))} over the ray links")

    lines = list(map(json.loads, (Location.of(run) / "metrics.jsonl").read_bytes().splitlines()))
    # The first entry after the resume includes the warm-up, and the last the validation.
    first, *steady = [line for line in lines if FIRST_STEPS < line["step"] < STEPS]
    steps = steady[-1]["step"] - first["step"]
    step_ms = 1000 * (steady[-1]["elapsed"] - first["elapsed"]) / steps
    wait_ms = 1000 * sum(line["data_wait"] for line in steady) / steps
    share = np.mean([line["remote_share"] for line in steady])
    return check(
        0 < share < 1 - 1 / HOSTS,  # which is what a random placement would give
        f"remote_share {share:.3f}; a step takes {step_ms:.0f} ms, of which data_wait is {wait_ms:.1f} ms",
    )


def read_predictions(url: str) -> pa.Table:
    folder = Location.of(url)
    return pq.read_table(folder.path, filesystem=folder.fs).sort_by("id")


def check_against_one_machine(host: Host, root: str, tables: list[str], graph: PreparedGraph) -> list[bool]:
    """The same work on one host's own disk: prepare and predict without Ray, and train on an embedded one."""
    inside, outside = f"{os.environ['TMPDIR']}/single", host.disk / "single"
    settings = (*tables, *SETTINGS, f"output={inside}/run")
    run_job([host], "prepare", *settings, "cluster.workers=1")
    run_job([host], "train", *settings, f"train.steps={STEPS}")
    run_job([host], "predict", f"{inside}/run", "--embeddings", f"--output={inside}/predictions")

    own_graph = PreparedGraph.find(Location.of(outside / "run" / "graphs" / graph.location.name))
    ours, theirs = (Checkpoint.latest(Location.of(f"{r}/run/checkpoints")) for r in (root, outside))
    found, expected = (read_predictions(f"{r}/predictions") for r in (root, outside))
    assert own_graph and ours and theirs
    exact = ["id", "prediction"]
    difference = max(
        np.abs(np.subtract(*(t[name].combine_chunks().flatten().to_numpy() for t in (found, expected)))).max()
        for name in set(expected.column_names) - set(exact)
    )
    outcomes = [
        check(own_graph.manifest.shards == graph.manifest.shards, "shards have one machine's checksums"),
        check(ours.weights == theirs.weights, "weights equal one machine's, bit for bit"),
        check(
            found.select(exact) == expected.select(exact) and difference <= TOLERANCE,
            f"{len(found):,} predictions equal one machine's; their vectors differ by {difference:.1e}",
        ),
    ]
    shutil.rmtree(outside)
    return outcomes


def check_hosts(hosts: list[Host], sizes: list[int]) -> bool:
    outcomes, peaks = [], []
    for nodes in sizes:
        edges = EDGES_OF_A_NODE * nodes
        print(f"{nodes:,} nodes and {edges:,} edges")
        root = f"s3://graphs/{nodes}"
        written = lgcn_dist.dataset("synthetic", f"{root}/tables", nodes=nodes, edges=edges)
        tables, run = [f"data.{name}={url}" for name, url in written.items()], f"{root}/run"
        settings = (*tables, *SETTINGS, CLUSTER, f"output={run}")
        jobs = {
            "prepare": run_job(hosts, "prepare", *settings),
            "train": run_job(hosts, "train", *settings, f"train.steps={FIRST_STEPS}"),
            "resume": run_job(hosts, "train", *settings, f"train.steps={STEPS}"),
            "predict": run_job(
                hosts, "predict", run, CLUSTER, "--embeddings", f"--output={root}/predictions"
            ),
        }
        graph = graph_of(jobs["prepare"])
        peaks.append({name: job.driver_bytes for name, job in jobs.items()})
        outcomes.append(report_costs(run, graph, jobs))
        outcomes += [check_shards_held(graph, name, jobs[name]) for name in ("train", "predict")]
        left = [folder for host in hosts for folder in host.disk.glob("lgcn-scratch-*")]
        outcomes.append(check(not left, f"{len(left)} scratch folders are left"))
    outcomes += check_against_one_machine(hosts[1], root, tables, graph)

    print("All graphs")
    for name in peaks[0] if len(peaks) > 1 else ():
        growth = peaks[-1][name] / peaks[0][name]
        outcomes.append(
            check(growth <= MOST_DRIVER_GROWTH, f"{name}: the driver's peak grew {growth:.2f} times")
        )
    return all([*outcomes, check_stayed_inside(hosts)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weed", default="weed", help="SeaweedFS's program, if it is not on PATH")
    parser.add_argument("--nodes", type=int, nargs="+", default=[20_000, 200_000], help="of each graph")
    args = parser.parse_args()
    if not (weed := shutil.which(args.weed)):
        parser.error("SeaweedFS's `weed` was not found. Put it on PATH, or name it with --weed.")
    isolate()
    with build_hosts(HOSTS) as hosts:
        start_ray(hosts)
        start_s3(hosts, os.path.abspath(weed), "graphs")
        sys.exit(0 if check_hosts(hosts, sorted(args.nodes)) else 1)


if __name__ == "__main__":
    main()
