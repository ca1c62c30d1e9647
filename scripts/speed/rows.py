"""The rows of the benchmark: who does what, and the ratio to reach."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from speed import ours
from speed.runner import Timing
from speed.work import Work

PEERS, PYG = ("DGL", "PyG"), ("PyG",)
TUNED = ", allocator"  # ends the name of a peer that runs with glibc's allocator settings
_STEPS, _DEEP_STEPS = 100, 20  # of ours. Peers are timed by the clock

_GRAPHS = {
    "skewed": "",
    "even": ", even degrees",
    "cnr_2000": ", cnr-2000",
    "amazon_photo": ", Amazon Photo",
    "trees": ", 256 trees a step",
}
_SELECTIONS = {
    "small": (2_708, 10_540, 32, 8),
    "large": (20_000, 400_000, 32, 8),
    "wide": (20_000, 400_000, 128, 16),
}

Side = Callable[[], Timing]


class Row(NamedTuple):
    title: str
    unit: str
    sides: dict[str, Side]  # ours is the first
    target: float | None = None  # the fastest other side's time over ours
    tuned_target: float | None = None  # the same, counting the peers that have the allocator settings
    limit: float | None = None  # seconds, for a row with no other side
    graph: str | None = None


class Rows:
    def __init__(self, graphs, own, peers, seconds, score):
        """`own` is a runner, and `peers` has one for each name. `seconds` scales all repeated work."""
        self._graphs, self._own, self._peers, self._seconds, self._score = graphs, own, peers, seconds, score

    def _steps(self, count):
        return 10 * max(1, round(count * self._seconds / 10))

    def _our_step(self, graph, work, *settings, **options):
        steps = self._steps(_DEEP_STEPS if work.model in ("gat", "mpnn") or work.width > 128 else _STEPS)
        steps = self._steps(_STEPS) if work.task == "graph" else steps
        return lambda: ours.step(self._graphs.for_training(graph), work, steps, *settings, **options)

    def _arrays(self, tables):
        self._own.call("peers.arrays:write_arrays", tables=tables)
        return tables

    def _each_peer(self, names, side, tuned=True):
        """`side` takes a runner and the name of its library."""
        endings = ("", TUNED) if tuned else ("",)
        return {
            name + ending: partial(side, self._peers[name + ending], name.lower())
            for ending in endings
            for name in names
        }

    def _timed_by_peers(self, names, function, graph, work):
        def side(runner, library):
            tables = self._arrays(self._graphs.for_training(graph))
            return runner.time(function, library=library, tables=tables, work=work, seconds=self._seconds)

        return self._each_peer(names, side)

    def _training(self, title, work, *targets, graph="skewed", peers=PEERS):
        sides = {"lgcn_dist": self._our_step(graph, work)}
        sides |= self._timed_by_peers(peers, "peers.training:step", graph, work)
        return Row(title + _GRAPHS[graph], "ms a step", sides, *targets, graph=graph)

    def _sampling(self, work):
        def own():
            folder = ours.prepared(self._graphs.for_training("skewed"), work)
            return self._own.time("our_calls:sampling", folder=folder, work=work, seconds=self._seconds)

        peers = self._timed_by_peers(PEERS, "peers.training:sampling", "skewed", work)
        return Row("Sampling on one core", "ms a million edges", {"lgcn_dist": own} | peers, 2)

    def _selection(self, size, skew):
        arguments = dict(zip(("nodes", "edges", "channels", "k"), size, strict=True))
        side = partial(
            self._own.time, "selection:selection", **arguments, skew=skew, seconds=self._seconds / 4
        )
        title = "Selection, {1:,} edges, {2} channels, k = {3}, ".format(*size) + ("even", "skewed")[skew - 1]
        sides = {"lgcn_dist": partial(side, is_ours=True), "torch.topk": partial(side, is_ours=False)}
        return Row(title, "ms", sides, 15)

    def _inference(self, title, work, target, is_sliced):
        """Both sides go from their own files on disk to predictions in Parquet. Imports are not timed."""

        def tables():
            return self._graphs.tiny, self._graphs.for_training("skewed")

        def own():
            small, large = (ours.trained(folder, work, 1) for folder in tables())
            with small as (first, _), large as (second, _):
                return self._own.time("our_calls:inference", runs=[first, second])

        def peer(runner, library):
            arguments = {"tables": list(map(self._arrays, tables())), "work": work, "is_sliced": is_sliced}
            return runner.time("peers.inference:inference", library=library, **arguments)

        return Row(title, "s", {"lgcn_dist": own} | self._each_peer(PEERS, peer, tuned=False), target)

    def _to_score(self, work):
        graphs, score = self._graphs, self._score

        def peer(runner, library):
            return runner.time_script("peers.to_score", library, graphs.with_splits, work.model, score)

        sides = {"lgcn_dist": lambda: ours.to_score(graphs.with_splits, graphs.tiny, work, score)}
        title = f"Parquet to a validation accuracy of {score}, whole process"
        return Row(title, "s", sides | self._each_peer(PEERS, peer, tuned=False), 3)

    def _two_workers(self, work):
        sides = {
            "two workers": self._our_step("skewed", work, workers=2, cores=2),
            "one core": self._our_step("skewed", work, cores=1),
        }
        return Row("Two workers on two cores, against one on one", f"ms for {work.batch:,} seeds", sides, 1.7)

    def _ray(self, work):
        sides = {
            "on Ray": self._our_step("skewed", work, "cluster.address=local"),
            "in process": self._our_step("skewed", work),
        }
        return Row("One worker on Ray, against in process", "ms a step", sides, 1 / 1.15)

    def _cora(self):
        tables = self._graphs.data / "cora"
        sides = {"lgcn_dist": partial(ours.with_defaults, tables)}
        sides["PyG"] = partial(self._peers["PyG"].time_script, "peers.plain_gcn", tables)
        return Row("Cora with defaults, against a plain GCN script", "s", sides, 1, graph="cora")

    def _bf16(self, work, graph):
        """At a rate low enough for the last step's accuracy to be steady."""

        def side(precision):
            tables, steps = self._graphs.for_scoring(graph), self._steps(_STEPS)
            return ours.step(tables, work, steps, "train.lr=0.003", f"train.precision={precision}")

        sides = {precision: partial(side, precision) for precision in ("bf16", "fp32")}
        return Row(f"LGCN in bf16 against our fp32{_GRAPHS[graph]}", "ms a step", sides, graph=graph)

    def all(self):
        lgcn, gcn, sage = Work("lgcn"), Work("gcn"), Work("sage")
        deep = {"width": 256, "fanouts": (15, 10, 5)}
        on_trees = Work("mpnn", fanouts=(None,) * 3, task="graph", batch=256)
        rows = {
            "lgcn": self._training("LGCN", lgcn, 8),
            "gcn": self._training("GCN", gcn, 3, 2),
            "sage": self._training("GraphSAGE", sage, 3, 2),
            "gcn-deep": self._training("GCN, 3 layers of 256", gcn._replace(**deep), 3, 2),
            "sage-deep": self._training("GraphSAGE, 3 layers of 256", sage._replace(**deep), 3, 2),
        }
        for name, graph in {"even": "even", "web": "cnr_2000", "small": "amazon_photo"}.items():
            rows[f"lgcn-{name}"] = self._training("LGCN", lgcn, 8, graph=graph)
            rows[f"gcn-{name}"] = self._training("GCN", gcn, 3, 2, graph=graph)
        rows |= {
            "gat": self._training("GAT", Work("gat"), 1.5, peers=PYG),
            "mpnn": self._training("MPNN with edge features", Work("mpnn"), 1.5, peers=PYG),
            "link": self._training("Links, GraphSAGE", Work("sage", task="link"), 1.5, peers=PYG),
            "graph": self._training("Graphs, MPNN", on_trees, 1.5, graph="trees", peers=PYG),
            "sampling": self._sampling(gcn),
        }
        for name, size in _SELECTIONS.items():
            rows[f"selection-{name}"] = self._selection(size, 2)
            rows[f"selection-{name}-even"] = self._selection(size, 1)
        return rows | {
            "inference": self._inference("Exact inference, against the examples' loop", sage, 3, False),
            "inference-sliced": self._inference("The same, against a loop with no sampler", sage, None, True),
            "to-score": self._to_score(sage),
            "two-workers": self._two_workers(lgcn),
            "ray": self._ray(lgcn),
            "help": Row("`--help`", "s", {"lgcn_dist": ours.help_page}, limit=0.3),
            "cora": self._cora(),
            "bf16": self._bf16(lgcn, "skewed"),
            "bf16-small": self._bf16(lgcn, "amazon_photo"),
        }
