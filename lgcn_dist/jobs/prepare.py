"""`prepare`: builds the partitioned graph, unless the same input is already prepared."""

import math
import re
import time
from functools import partial
from typing import TypedDict

from lgcn_dist.config import ClusterConfig, Config
from lgcn_dist.config.values import MAX_PARTITIONS
from lgcn_dist.errors import InputError, TryLater
from lgcn_dist.graph.build.builder import BEGIN_AGAIN
from lgcn_dist.graph.build.passes import Passes
from lgcn_dist.graph.build.plan import Plan, Sizes, choose_sizes, estimate_bytes, work_folder
from lgcn_dist.graph.manifest import FORMAT, PreparedGraph
from lgcn_dist.jobs.label_checks import LabelCheck, any_labels, meaning_check
from lgcn_dist.progress import log
from lgcn_dist.runtime.build_pool import BuildPool, builder_hosts
from lgcn_dist.runtime.cluster import Cluster
from lgcn_dist.runtime.placement import open_cluster
from lgcn_dist.runtime.team import Seating
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import PULSE_SECONDS, Claim
from lgcn_dist.storage.commits import MANIFEST
from lgcn_dist.storage.scratch import require_disk
from lgcn_dist.storage.sealed import Damaged, read_sealed, sealed
from lgcn_dist.tables.inputs import Inputs

GRAPH_NAME = re.compile(r"(?P<fingerprint>[0-9a-f]{16})-v(?P<format>\d+)-p(?P<shards>\d+)")
_SHARD_BYTES = 16 << 30


class PrepareResult(TypedDict):
    graph: str
    reused: bool
    nodes: int
    edges: int
    partitions: int
    edge_cut: float
    balance: dict[str, list[float]]
    splits: dict[str, int]
    cleaned: dict[str, int]


def store_url(config: Config) -> str:
    return config.data.store or f"{(config.output or '.').rstrip('/')}/graphs"


def store_of(config: Config) -> Location:
    return Location.of(store_url(config))


def graph_name(fingerprint: str, partitions: int | str) -> str:
    return f"{fingerprint}-v{FORMAT}-p{partitions}"


def find_graph(
    store: Location, fingerprint: str, partitions: int | str, hosts: int = 1
) -> PreparedGraph | None:
    """Finds a graph of this format or an earlier one.

    With `auto`, it is the one with the fewest shards that the hosts can share evenly.
    """
    candidates = []
    for match in filter(None, map(GRAPH_NAME.fullmatch, store.names())):
        number, shards = int(match["format"]), int(match["shards"])
        suits = shards % hosts == 0 if partitions == "auto" else shards == partitions
        if suits and match["fingerprint"] == fingerprint and number <= FORMAT:
            candidates.append((shards, -number, match[0]))
    graphs = (PreparedGraph.find(store / name) for *_, name in sorted(candidates))
    return next(filter(None, graphs), None)


def ensure_graph(
    inputs: Inputs, partitions: int | str, seating: Seating, check: LabelCheck = any_labels
) -> PreparedGraph:
    return _find_or_build(inputs, partitions, seating.cluster, seating.config, len(seating.hosts), check)[0]


def _find_or_build(
    inputs: Inputs,
    partitions: int | str,
    cluster: Cluster,
    config: ClusterConfig,
    hosts: int,
    check: LabelCheck,
) -> tuple[PreparedGraph, bool]:
    """`hosts` is how many will share the graph."""
    store, reused, announced = store_of(inputs.config), True, False
    while not (graph := find_graph(store, inputs.fingerprint, partitions, hosts)):
        reused = False
        store.require_folder("data.store")
        if partitions == "auto":
            each = math.ceil(sum(estimate_bytes(inputs)) / (hosts * _SHARD_BYTES))
            partitions = hosts * max(1, min(each, MAX_PARTITIONS // hosts))
        folder = store / graph_name(inputs.fingerprint, partitions)
        try:
            with Claim(folder) as claim:
                if not PreparedGraph.find(folder):
                    build = partial(_build, inputs, folder, int(partitions), cluster, config, check, claim)
                    try:
                        build()
                    except Damaged as error:  # in the work of an earlier attempt
                        log.warning("%s", error)
                        work_folder(folder).remove()
                        build()
        except TryLater as error:
            if not announced:
                log.info("Waiting for the same graph to be prepared. %s", error)
            announced = True
            time.sleep(PULSE_SECONDS)
        except InputError:
            folder.remove()
            raise
    check(graph.manifest.labels)
    return graph.with_dates_of(inputs.schema), reused


def _resumable_sizes(work: Location, chosen: Sizes) -> Sizes:
    saved = read_sealed(work / "sizes.json", Sizes, FORMAT, BEGIN_AGAIN)
    if saved and saved.bucket_bytes <= 1.25 * chosen.bucket_bytes:
        log.info("Going on from the finished parts of an earlier attempt")
        return saved
    work.remove()
    (work / "sizes.json").write_bytes(sealed(chosen, FORMAT))
    return chosen


def _build(
    inputs: Inputs,
    folder: Location,
    partitions: int,
    cluster: Cluster,
    config: ClusterConfig,
    check: LabelCheck,
    claim: Claim,
) -> None:
    began, work = time.monotonic(), work_folder(folder)
    counts = (f"{table.rows:,} {table.setting.removeprefix('data.')}" for table in inputs.tables)
    log.info("Preparing %s", " and ".join(counts))
    hosts, task_memory = builder_hosts(cluster, config)
    sizes = _resumable_sizes(work, choose_sizes(inputs, task_memory))
    if folder.is_local:
        nodes, edges = estimate_bytes(inputs)
        needed = max(nodes + edges * 3 // 2, 2 * nodes + edges) - folder.fs.du(folder.path)
        require_disk(folder.path, needed, "preparing this graph", "point data.store at a larger disk")

    plan = Plan(folder, inputs.data, inputs.schema, partitions, sizes)
    with BuildPool(cluster, hosts[: max(2, sizes.buckets, len(cluster.hosts))], plan) as pool:
        passes = Passes(inputs, plan, pool.run)
        passes.read_nodes()
        check(passes.labels)
        passes.read_edges()
        inputs.check_unchanged()
        manifest = passes.write_shards()
    claim.verify()
    (folder / MANIFEST).write_bytes(sealed(manifest, FORMAT))
    work.remove()
    facts = [f"{n:,} {what.replace('_', ' ')}" for what, n in manifest.cleaned.items() if n]
    facts += [f"{partitions} shards cut {manifest.edge_cut:.1%} of the edges"] * (partitions > 1)
    log.info("; ".join([f"Prepared in {time.monotonic() - began:.1f} s", *facts]))


def prepare(config: Config) -> PrepareResult:
    return describe_graph(*prepare_graph(Inputs(config), meaning_check(config)))


def prepare_graph(inputs: Inputs, check: LabelCheck) -> tuple[PreparedGraph, bool]:
    """The graph, and whether it was there already."""
    placement, store, partitions = inputs.config.cluster, store_of(inputs.config), inputs.data.partitions
    # On this machine the hosts are known, so no Ray need start to find a graph for them.
    if placement.is_this_machine and (graph := find_graph(store, inputs.fingerprint, partitions)):
        check(graph.manifest.labels)
        return graph, True
    # Counting GPUs would load torch, which preparing does not need.
    with open_cluster(placement.replace(device="cpu")) as (cluster, settings):
        hosts = max(1, min(len(cluster.hosts), int(settings.workers)))
        return _find_or_build(inputs, partitions, cluster, settings, hosts, check)


def describe_graph(graph: PreparedGraph, reused: bool) -> PrepareResult:
    manifest = graph.manifest
    return PrepareResult(
        graph=str(graph.location),
        reused=reused,
        nodes=manifest.nodes,
        edges=manifest.edges,
        partitions=len(manifest.shards),
        edge_cut=manifest.edge_cut,
        balance=manifest.balance,
        splits=manifest.labels.examples,
        cleaned=manifest.cleaned,
    )
