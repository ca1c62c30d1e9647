"""The order of the passes that turn two tables into a prepared graph."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lgcn_dist.errors import InputError
from lgcn_dist.graph.build.builder import Task
from lgcn_dist.graph.build.id_index import sort_keys, write_index
from lgcn_dist.graph.build.moments import summarise
from lgcn_dist.graph.build.partition import partition
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.scan_edges import add_unknown_nodes, scan_edges, sort_edges
from lgcn_dist.graph.build.scan_nodes import NodeTally, scan_nodes
from lgcn_dist.graph.build.shards import Findings, deal_bucket, write_shard
from lgcn_dist.graph.manifest import FeatureInfo, LabelInfo, Manifest
from lgcn_dist.graph.sparse import suits_sparse
from lgcn_dist.ops.rows import offsets_of
from lgcn_dist.storage import redact
from lgcn_dist.tables.inputs import MAX_NODES, Inputs
from lgcn_dist.tables.problems import Problem, raise_problems

RunStage = Callable[[str, Task, Sequence[tuple[Any, ...]]], Iterable[Any]]
"""Runs a task once for each tuple of arguments, and gives the results in order."""


def _ranges(bounds: Sequence[int] | np.ndarray) -> list[range]:
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def _collect(results: Iterable[dict[str, Any]], note: Callable[[dict[str, Any]], None]) -> list[str]:
    """The spill files of a pass over a table, unless it met bad rows."""
    files, problems = [], []
    for result in results:
        files += result["files"]
        problems += result["problems"]
        note(result)
    raise_problems(problems)
    return files


class Passes:
    def __init__(self, inputs: Inputs, plan: Plan, run: RunStage) -> None:
        self._inputs, self._plan, self._run = inputs, plan, run
        self._edge_pieces = inputs.edges.pieces(plan.sizes.bucket_bytes // 16)
        self._cleaned = Counter(self_loops=0, dropped_edges=0)
        self._key_stage = "keys"
        self.tally = NodeTally(plan)

    def read_nodes(self) -> None:
        sizes = self._plan.sizes
        pieces = self._inputs.nodes.pieces(max(1, sizes.bucket_bytes // sizes.node_bytes))
        results = self._run("Reading nodes", scan_nodes, [(spans,) for spans in pieces])
        self._node_files = _collect(results, self.tally.add)
        listed = len(self._node_files)
        self._index_ids(listed)
        if self._plan.data.unknown_nodes == "add":
            tasks = [(spans, self._key_stage, self._nodes) for spans in self._edge_pieces]
            self._node_files += _collect(self._run("Adding nodes", add_unknown_nodes, tasks), lambda _: None)
            self._key_stage = "all keys"
            self._index_ids(listed)

    def _index_ids(self, listed: int) -> None:
        stage = self._key_stage
        tasks = [(stage, self._node_files, listed)] * self._plan.sizes.buckets
        buckets = list(self._run(f"Sorting {stage}", sort_keys, tasks))
        raise_problems(
            Problem(
                file=", ".join(map(redact, self._plan.data.nodes)),
                column=self._plan.data.columns.id,
                what="a node that is listed twice",
                count=bucket["repeats"],
                examples=bucket["examples"],
                fix="Keep one row for each id.",
            )
            for bucket in buckets
            if bucket["repeats"]
        )
        self._ranks = _ranges(offsets_of([bucket["nodes"] for bucket in buckets]))
        self._nodes = self._ranks[-1].stop
        if self._nodes > MAX_NODES:
            raise InputError(f"The graph has {self._nodes:,} nodes, and the limit is {MAX_NODES:,}.")
        list(self._run(f"Indexing {stage}", write_index, [(stage, self._nodes)]))

    def read_edges(self) -> None:
        tasks = [(spans, self._key_stage, self._nodes) for spans in self._edge_pieces]
        results = self._run("Reading edges", scan_edges, tasks)
        files = _collect(results, lambda result: self._cleaned.update(result["cleaned"]))
        buckets = self._run("Sorting edges", sort_edges, [(files, ranks) for ranks in self._ranks])
        self._stored_edges = sum(bucket["edges"] for bucket in buckets)
        (self._plan.work / "edges").remove()

    def write_shards(self) -> Manifest:
        plan, tally, bounds = self._plan, self.tally, [0, self._nodes]
        if plan.partitions > 1:
            totals = (self._nodes, self._stored_edges, tally.labels["train"].total())
            (bounds,) = self._run("Partitioning", partition, [(self._key_stage, totals)])

        classes, width = tally.classes, plan.schema.width
        vocabularies = [sorted(values) for values in tally.categories.values()]
        sparse = suits_sparse(width, tally.nonzeros / max(1, width * self._nodes))
        found = Findings(self._key_stage, self._node_files, classes, vocabularies, sparse, np.array(bounds))
        list(self._run("Dealing nodes", deal_bucket, [(ranks, found) for ranks in self._ranks]))
        for stage in ("nodes", "added", "rows"):
            (plan.work / stage).remove()
        shards = list(self._run("Writing shards", write_shard, [(nodes,) for nodes in _ranges(bounds)]))

        (plan.work / "dealt").remove()

        edges = self._stored_edges // (1 if plan.data.directed else 2)
        return Manifest(
            fingerprint=self._inputs.fingerprint,
            directed=plan.data.directed,
            id_type=plan.schema.id_type,
            features=FeatureInfo(
                columns=plan.schema.features,
                sparse=sparse,
                nonzeros=tally.nonzeros,
                vocabularies=vocabularies,
                **summarise([shard["moments"] for shard in shards], self._nodes),
            ),
            labels=LabelInfo(
                type=plan.schema.label_type,
                classes=classes,
                counts={
                    split: [counts[label] for label in classes] for split, counts in tally.labels.items()
                },
            ),
            shards=[shard["shard"] for shard in shards],
            cleaned={
                **self._cleaned,
                "repeated_edges": self._inputs.edges.rows - self._cleaned.total() - edges,
                "added_nodes": self._nodes - self._inputs.nodes.rows,
            },
        )
