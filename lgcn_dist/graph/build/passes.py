"""The order of the passes that turn the user's tables into a prepared graph."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lgcn_dist.errors import InputError
from lgcn_dist.graph.build.builder import Task
from lgcn_dist.graph.build.id_index import Listing, sort_keys, write_index
from lgcn_dist.graph.build.moments import summarise
from lgcn_dist.graph.build.partition import partition
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.scan_edges import add_unknown_nodes, cuts_of, sample_times, scan_edges
from lgcn_dist.graph.build.scan_rows import Rows, add_graphs, scan_rows, schema_of, tally_of
from lgcn_dist.graph.build.shards import Findings, deal_bucket, write_shard
from lgcn_dist.graph.build.sort_edges import sort_edges
from lgcn_dist.graph.build.whole_graphs import place_graphs
from lgcn_dist.graph.labels import LabelInfo
from lgcn_dist.graph.manifest import FeatureInfo, Manifest, ShardInfo
from lgcn_dist.graph.sparse import suits_sparse
from lgcn_dist.ops.rows import offsets_of
from lgcn_dist.storage import redact
from lgcn_dist.tables.files import Span
from lgcn_dist.tables.inputs import MAX_NODES, Inputs
from lgcn_dist.tables.problems import Problem, raise_problems
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tables.table import Table

RunStage = Callable[[str, Task, Sequence[tuple[Any, ...]]], Iterable[Any]]
"""Runs a task once for each tuple of arguments, and gives the results in order."""

_REPEATS_FIX = "Set data.repeats=sum to add them up, or data.repeats=keep to keep each as an edge of its own."


def _ranges(bounds: Sequence[int] | np.ndarray) -> list[range]:
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def _collect(results: Iterable[dict[str, Any]], note: Callable[[dict[str, Any]], object] = bool) -> list[str]:
    """The spill files of a pass over a table, unless it met bad rows."""
    files, problems = [], []
    for result in results:
        files += result["files"]
        problems += result["problems"]
        note(result)
    raise_problems(problems)
    return files


def _refuse(
    buckets: Sequence[dict[str, Any]], count: str, urls: Sequence[str], column: str, what: str, fix: str
) -> None:
    """`count` names the number of bad rows in a bucket's result."""
    problem = partial(Problem, file=", ".join(map(redact, urls)), column=column, what=what, fix=fix)
    raise_problems(problem(count=its[count], examples=its["examples"]) for its in buckets if its[count])


class Passes:
    def __init__(self, inputs: Inputs, plan: Plan, run: RunStage) -> None:
        self._inputs, self._plan, self._run = inputs, plan, run
        self._edge_pieces = inputs.edges.pieces(plan.sizes.bucket_bytes // (16 + 8 * plan.schema.edges.width))
        self._cleaned = Counter(self_loops=0, dropped_edges=0)
        self._tallies = {table: tally_of(plan, table) for table in ("nodes", "graphs")}
        self._graphs: Listing | None = None
        self._cuts = plan.data.cuts

    @property
    def labels(self) -> LabelInfo:
        return self._tallies["graphs" if self._graphs else "nodes"].labels.summary()

    def read_nodes(self) -> None:
        inputs, nodes, files = self._inputs, None, []
        if self._plan.schema.edges.split_by == "time" and not self._cuts:
            times: list[float] = []
            tasks = [(spans, inputs.edges.rows) for spans in self._edge_pieces]
            samples = self._run("Reading times", sample_times, tasks)
            _collect(samples, lambda found: times.extend(found["times"]))
            self._cuts = cuts_of(times)
        if inputs.graphs:
            self._graphs = self._read_rows("graphs", inputs.graphs)
        elif self._plan.schema.graphs and inputs.nodes:
            pieces = [(spans,) for spans in self._pieces(inputs.nodes)]
            named = self._run("Finding graphs", add_graphs, pieces)
            self._graphs = self._index("graphs", "graph keys", _collect(named), 0)
        if inputs.nodes:
            self._nodes = nodes = self._read_rows("nodes", inputs.nodes)
            files = list(nodes.files)
        if inputs.adds_nodes:
            tasks_to_add = [(spans, nodes, self._cuts) for spans in self._edge_pieces]
            added = _collect(self._run("Adding nodes", add_unknown_nodes, tasks_to_add))
            self._nodes = self._index("nodes", "all keys", files + added, len(files))

    def _for_each_bucket(self, stage: str, task: Task, *args: Any) -> list[Any]:
        return list(self._run(stage, task, [args] * self._plan.sizes.buckets))

    def _pieces(self, table: Table) -> list[list[Span]]:
        return table.pieces(max(1, self._plan.sizes.bucket_bytes // self._plan.sizes.node_bytes))

    def _read_rows(self, name: Rows, table: Table) -> Listing:
        tasks = [(spans, name, self._graphs) for spans in self._pieces(table)]
        files = _collect(self._run(f"Reading {name}", scan_rows, tasks), self._tallies[name].add)
        return self._index(name, f"{name[:-1]} keys", files, len(files))

    def _index(self, table: Rows, stage: str, files: Sequence[str], listed: int) -> Listing:
        plan = self._plan
        buckets = self._for_each_bucket(f"Sorting {stage}", sort_keys, stage, files, listed)
        what, urls = f"a {table[:-1]} that is listed twice", getattr(plan.data, table)
        _refuse(buckets, "repeats", urls, schema_of(plan, table).id, what, "Keep one row for each id.")
        listing = Listing(stage, files, _ranges(offsets_of([bucket["rows"] for bucket in buckets]).tolist()))
        if listing.count > MAX_NODES:
            raise InputError(f"The graph has {listing.count:,} nodes, and the limit is {MAX_NODES:,}.")
        self._visible = sum(bucket["visible"] for bucket in buckets)
        self._seeds = sum(bucket["seeds"] for bucket in buckets)
        list(self._run(f"Indexing {stage}", write_index, [(listing,)]))
        return listing

    def read_edges(self) -> None:
        plan, schema = self._plan, self._plan.schema.edges
        if plan.data.repeats == "sum" and (hashed := [own.name for own in schema.columns if own.is_hashed]):
            raise InputError(
                f"data.repeats=sum adds up the edges' features, and column '{hashed[0]}' holds no numbers. "
                "Set data.repeats=keep, or take the column out of data.columns.edge_features."
            )
        tasks = [(spans, self._nodes, self._cuts) for spans in self._edge_pieces]
        results = self._run("Reading edges", scan_edges, tasks)
        files = _collect(results, lambda result: self._cleaned.update(result["cleaned"]))
        buckets = self._for_each_bucket("Sorting edges", sort_edges, files, self._nodes)
        columns = "' or '".join(column.name for column in schema.columns)
        what = "different values for repeats of an edge"
        _refuse(buckets, "differing", plan.data.edges, columns, what, _REPEATS_FIX)
        (plan.work / "edges").remove()

        self._seen_entries = sum(bucket[plan.views[0]] for bucket in buckets)
        self._edges = sum(bucket["all"] for bucket in buckets) // (1 if plan.data.directed else 2)
        self._cleaned["repeated_edges"] = self._inputs.edges.rows - self._cleaned.total() - self._edges
        listed = self._inputs.nodes
        self._cleaned["added_nodes"] = self._nodes.count - listed.rows if listed else 0
        if plan.schema.task == "link":
            self._cleaned["held_out_repeats"] = sum(bucket["held_out_repeats"] for bucket in buckets)

    def _place(self) -> tuple[list[int], list[int]]:
        """The shards' bounds in nodes and in graphs."""
        if self._graphs:
            (placed,) = self._run("Placing graphs", place_graphs, [(self._nodes, self._graphs)])
            self._cleaned["empty_graphs"] = placed["empty"]
            return placed["bounds"], placed["graph_bounds"]
        bounds = [0, self._nodes.count]
        if self._plan.partitions > 1:
            totals = (self._nodes.count, self._seen_entries, self._seeds)
            (bounds,) = self._run("Partitioning", partition, [(self._nodes.stage, totals)])
        return bounds, [0] * len(bounds)

    def write_shards(self) -> Manifest:
        plan, schema, tally, labels = self._plan, self._plan.schema, self._tallies["nodes"], self.labels
        bounds, graph_bounds = self._place()
        vocabularies = {name: sorted(values) for name, values in tally.categories.items()}
        unseen = [sorted(tally.categories[name] - seen) for name, seen in tally.seen_categories.items()]
        nonzeros = tally.nonzeros / max(1, self._visible)
        sparse = suits_sparse(schema.nodes.width, nonzeros / max(1, schema.nodes.width))
        found = Findings(self._nodes, self._graphs, labels.classes, vocabularies, sparse, np.array(bounds))
        self._for_each_bucket("Dealing nodes", deal_bucket, found)
        for stage in ("nodes", "rows"):
            (plan.work / stage).remove()
        tasks = [(*own, found) for own in zip(_ranges(bounds), _ranges(graph_bounds), strict=True)]
        written = list(self._run("Writing shards", write_shard, tasks))
        (plan.work / "dealt").remove()

        shards = [ShardInfo.model_validate(result["shard"]) for result in written]
        if schema.task == "link":
            labels.examples = {name: sum(shard.rows(f"pairs.{name}") for shard in shards) for name in SPLITS}
        return Manifest(
            fingerprint=self._inputs.fingerprint,
            task=schema.task,
            directed=plan.data.directed,
            weighted=schema.edges.weighted,
            views=list(plan.views),
            id_type=schema.nodes.id_type,
            graph_id_type=schema.graphs.id_type if schema.graphs else None,
            hash_ids_as=plan.data.hash_ids_as,
            features=FeatureInfo(
                columns=[own if own.name in vocabularies else own.hashed() for own in schema.nodes.features],
                sparse=sparse,
                vocabularies=list(vocabularies.values()),
                unseen_values=unseen,
                nonzeros=round(nonzeros),
                tokens=round(sum(result["tokens"] for result in written) / max(1, self._visible)),
                **summarise([result["nodes"] for result in written], self._visible),
            ),
            edge_features=FeatureInfo(
                columns=schema.edges.columns,
                **summarise([result["edges"] for result in written], sum(shard.edges for shard in shards)),
            ),
            labels=labels,
            edges=self._edges,
            visible_nodes=self._visible,
            cuts=self._cuts,
            shards=shards,
            cleaned=self._cleaned,
        )
