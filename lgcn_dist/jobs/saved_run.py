"""A trained run or a model folder's current version, opened to score or predict on any graph."""

import functools
from collections.abc import Callable, Sequence

from lgcn_dist.config import Source, load_config, overrides_of
from lgcn_dist.errors import InputError, TryLater
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.graph.statistics.drift import Change, compare
from lgcn_dist.graph.statistics.profile import Profile
from lgcn_dist.jobs.graph_uses import GraphUses
from lgcn_dist.jobs.id_hash import hashing_ids_like
from lgcn_dist.jobs.prepare import ensure_graph, find_graph, store_of
from lgcn_dist.jobs.shift import log_changes, refuse_breaks
from lgcn_dist.jobs.trained import open_trained
from lgcn_dist.progress import log
from lgcn_dist.runtime.placement import check_placement, open_cluster
from lgcn_dist.runtime.supervisor import Supervisor
from lgcn_dist.runtime.team import Seating, Team, assemble_team
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import CLAIMS
from lgcn_dist.tables.inputs import Inputs

_RESTARTS = 2
_SAME_GRAPH = ("data.partitions", "data.store", "data.allow_shift")  # settings that choose no other input


class _ModelPruned(TryLater):
    """Workers read learned node vectors themselves, and by then a newer model may have taken their place."""


def on_the_newest_model[**Arguments, Result](job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Starts a job that opens a `SavedRun` again if its model is pruned before the workers hold it."""

    @functools.wraps(job)
    def run(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        for _ in range(_RESTARTS):
            try:
                return job(*args, **options)
            except _ModelPruned:
                log.info("The model was replaced while it was being read. Starting again with the new one")
        return job(*args, **options)

    return run


class SavedRun:
    """Makes every check that needs no cluster."""

    def __init__(self, url: str, sources: Sequence[Source], *, for_prediction: bool) -> None:
        model, record, self.version, self._folders, self._is_model_folder = open_trained(url)
        self.model, self._own_fingerprint, self._for_prediction = model, record.fingerprint, for_prediction
        self.profile: Profile | None = None  # of the graph, if it is compared with the model's
        self.drift: list[Change] = []  # known once `perform` has the graph

        overrides = overrides_of(sources)
        if fixed := [key for key in overrides if not key.startswith(("data.", "cluster."))]:
            raise InputError(f"{fixed[0]} was fixed by training. Only data.* and cluster.* can be set here.")
        tables = [f"data.{name}" for name in ("edges", "nodes") if getattr(record.config.data, name)]
        names_tables = "data.edges" in overrides or "data.nodes" in overrides
        if for_prediction and self._is_model_folder and not overrides.keys() >= set(tables):
            raise InputError(
                f"{Location.of(url)} is a model folder, whose own graph may be old. "
                f"Name the tables to predict on with {' and '.join(tables)}."
            )
        # The cluster that trained the model may be long gone, so only its memory budget carries over.
        inherited = {
            "output": url,
            **record.config.model_dump(include={"task", "data", "model"}),
            "data.target": model.card.target.kind if model.card.target else "auto",
            "cluster.memory": record.config.cluster.memory,
            "data.allow_shift": False,  # it was said of that day's input
        }
        if names_tables:
            inherited |= {"data.partitions": "auto", "data.allow_incomplete": False}
        if "data.nodes" in overrides:
            inherited |= {"data.graphs": []}  # the old table would not list the new graphs
        self.config = config = hashing_ids_like(load_config(inherited, overrides), *record)
        self._store = store_of(config)
        self._graphs = GraphUses(config)
        check_placement(config.cluster)

        is_own_graph = not any(key.startswith("data.") and key not in _SAME_GRAPH for key in overrides)
        self._source: PreparedGraph | Inputs
        if is_own_graph and (graph := find_graph(self._store, record.fingerprint, config.data.partitions)):
            self._source, self.fingerprint = graph, record.fingerprint
            return
        trained = model.card.preprocessing.columns, model.card.edge_preprocessing.columns
        self._source = inputs = Inputs(config, labels_optional=for_prediction, run=record, trained=trained)
        files = (table.locations[0] for table in (inputs.nodes, inputs.edges) if table)
        model.card.check_fits(inputs.schema.nodes.features, inputs.schema.edges.columns, *files)
        self.fingerprint = inputs.fingerprint
        if is_own_graph and self.fingerprint != record.fingerprint:
            raise InputError(
                f"The run's graph is not in {self._store}, and its tables have changed since training. "
                "To use them as they are now, name them with data.edges and data.nodes."
            )

    @property
    def id_type(self) -> str:
        source = self._source
        return source.schema.nodes.id_type if isinstance(source, Inputs) else source.manifest.id_type

    @property
    def sources(self) -> list[Location]:
        """What the job reads."""
        folders = (self._store / name for name in self._store.names())
        graphs = [folder for folder in folders if (folder / CLAIMS).exists()]
        tables = map(Location.of, self.config.data.edges + self.config.data.nodes + self.config.data.graphs)
        return [*self._folders, self._graphs.marks, *graphs, *tables]

    def perform[Result](self, work: Callable[[Team, PreparedGraph], Result]) -> Result:
        """Gives `work` a team that holds the model. After a lost worker or host it is called again."""
        with (
            self._graphs.reading(self.fingerprint, for_model_folder=self._is_model_folder),
            open_cluster(self.config.cluster) as (cluster, settings),
        ):
            return Supervisor(cluster, settings).run(lambda seating: self._attempt(seating, work))

    def _compare(self, graph: PreparedGraph) -> None:
        """Notes how another graph than the model's own has drifted, and refuses a gross break."""
        if self.profile or not (then := self.model.card.profile) or self.fingerprint == self._own_fingerprint:
            return
        now = Profile.of(graph, self.config.data.columns.label, seen_only=False)
        if self._for_prediction:
            now.labels = None  # they change no prediction, and may be placeholders
        self.profile, self.drift = now, refuse_breaks(compare(then, now), self.config)
        log_changes(self.drift)

    def _attempt[Result](self, seating: Seating, work: Callable[[Team, PreparedGraph], Result]) -> Result:
        graph = self._source
        if isinstance(graph, Inputs):
            graph = ensure_graph(graph, self.config.data.partitions, seating)
            self._graphs.note_prepared()
        elif not PreparedGraph.find(graph.location):
            raise TryLater(f"{graph.location} has just been pruned.")
        self._compare(graph)
        with assemble_team(seating, graph, self.model.card) as team:
            try:
                team.each("load_weights", self.model.weights)
            except FileNotFoundError as error:
                raise _ModelPruned(f"The model was replaced while it was being read: {error}") from None
            return work(team, graph)
