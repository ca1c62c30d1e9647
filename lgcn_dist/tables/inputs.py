"""The tables of a job, with all that can be checked before the passes over their rows."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

from lgcn_dist.config import Config, IdHash
from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.tables.edge_lists import why_not_edges
from lgcn_dist.tables.feature_kinds import Layouts, settle_kinds
from lgcn_dist.tables.features import FeatureColumn, describe_features, node_feature_names, sample_density
from lgcn_dist.tables.ids import ID_FIX, usual_hash
from lgcn_dist.tables.labels import describe_labels
from lgcn_dist.tables.mismatches import (
    check_code_na,
    check_overlap,
    check_pair_labels,
    check_single_ids,
    check_spelling,
)
from lgcn_dist.tables.named_columns import named_roles, refuse_unused, require_named
from lgcn_dist.tables.problems import listing
from lgcn_dist.tables.schema import EdgeSchema, RowSchema, Schema, looks_like_features
from lgcn_dist.tables.splits import check_cuts, check_times, has_split
from lgcn_dist.tables.table import Table, agree_on_ids
from lgcn_dist.tables.values import common_kind, kind_of, result_type

MAX_NODES = 2**31 - 2
MAX_EDGES = 2**40

_IdColumn = tuple[Table | None, str, str]  # a table, the column's name, and its role in `data.columns`


def _id_type(listed: _IdColumn, references: Sequence[_IdColumn], adds: bool) -> str:
    """The type in which ids are given back. With `adds`, the references may bring ids of their own."""
    agree_on_ids(*((table, name) for table, name, _ in (listed, *references) if table))
    columns = [(name, table.types(name, role)) for table, name, role in (listed, *references) if table]
    own_name, own_types = columns[0]
    for name, found in columns:
        common_kind(found, name, {"number", "text"}, ID_FIX)
        for (own, own_file), (end, file) in zip(own_types.items(), found.items(), strict=False):
            if kind_of(own) != kind_of(end):
                raise InputError(
                    f"{file}: column '{name}' is {end}, but '{own_name}' in {own_file} is {own}. "
                    "Make both integers or both strings."
                )
    all_types = {kind: file for _, found in columns for kind, file in found.items()}
    return result_type(all_types if adds else own_types)


class Inputs:
    """Opens and checks the tables of `config`.

    `labels_optional` is for prediction, which also needs no table that holds only labels. `run` has the
    settings and the fingerprint of the run that is resumed or used. Its own input is not questioned again.
    `trained` has the feature columns of the model that is used, which are then read as they were for it.
    """

    def __init__(
        self,
        config: Config,
        *,
        labels_optional: bool = False,
        run: tuple[Config, str] | None = None,
        trained: Layouts | None = None,
    ) -> None:
        self.data, self.config, self._labels_optional = config.data, config, labels_optional
        data, task = config.data, config.task
        earlier = run[0].data if run else None
        named = named_roles(data.columns, earlier.columns if earlier else None)
        refuse_unused(config, named, earlier)
        if not (data.columns.label or task == "link" or labels_optional):
            raise InputError(f"task={task} needs labels. Name their column with data.columns.label.")
        self.edges = Table(data.edges, "data.edges", data.allow_incomplete, data.store)
        self.nodes = self._open("nodes", task == "graph" or (task == "node" and not labels_optional))
        self.graphs = self._open("graphs", task == "graph" and not labels_optional)
        for table in self.tables:
            limit = MAX_EDGES if table is self.edges and task != "link" else MAX_NODES
            if table.rows > limit:
                raise InputError(
                    f"{table.setting} has {table.rows:,} rows, and the limit is {limit:,}. "
                    "Train on a part of the graph."
                )
            if not table.rows and (table is not self.edges or self.nodes is None):
                raise InputError(f"{table.setting}: {table.locations[0]} has no rows. Check its export.")
        require_named(config, named, self.edges, self.nodes, self.graphs)
        # What is not a list of edges explains the errors that would follow, so it is looked for first.
        not_edges = why_not_edges(self.edges, data.columns)
        if not_edges and not run:
            raise InputError(not_edges)
        self.schema = Schema(task, self._node_schema(), self._edge_schema(), self._graph_schema())
        usual = usual_hash(self.schema.labelled.id_type)
        self.hash_ids_as: IdHash = usual if data.hash_ids_as == "auto" else data.hash_ids_as
        if self.hash_ids_as == usual:  # the same graph, so it must have the same fingerprint
            self.data = data.replace(hash_ids_as="auto")
        self._readings: list[tuple[str, str]] = []
        if trained or not (run and run[1] == self.fingerprint):
            self.schema, self._readings = settle_kinds(
                self.schema, self.nodes, self.edges, data.columns, trained
            )
            if self._readings:
                vars(self).pop("fingerprint", None)
        if self.edges.rows and not (run and run[1] == self.fingerprint):
            if not_edges:
                raise InputError(not_edges)
            self._check_rows("label" in named, is_new_run=not run)

    def _check_rows(self, names_label: bool, is_new_run: bool) -> None:
        """Makes the checks that read rows. In sound tables, all but that of links' labels read only a few."""
        data, names, nodes, edges = self.data, self.data.columns, self.nodes, self.edges
        if edges.files[0].find(names.src) == edges.files[0].find(names.dst):
            raise InputError(f"{edges.files[0].location}: data.columns.src and dst both name '{names.src}'.")
        takes_unknown = not nodes or data.unknown_nodes != "error"
        if takes_unknown and usual_hash(self.schema.nodes.id_type) == "strings":
            check_single_ids(edges, names)
            check_spelling(edges, nodes, names)
        if self.config.task == "link" and names.label and edges.has(names.label):
            check_pair_labels(edges, names.label, names_label)
        if self._labels_optional:
            return
        if nodes and takes_unknown:
            check_overlap(edges, nodes, names)
        if data.cuts and names.timestamp:
            check_cuts(edges, names.timestamp, data.cuts, is_new_run)
        if self.schema.labelled.labels and (labelled := self.graphs or nodes):
            check_code_na(labelled, names.label, data.unknown_labels)

    def _open(self, name: str, required: bool) -> Table | None:
        urls = getattr(self.data, name)
        if not (urls or required):
            return None
        return Table(urls, f"data.{name}", self.data.allow_incomplete, self.data.store)

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.nodes, self.edges, self.graphs) if table]

    @property
    def adds_nodes(self) -> bool:
        return self.nodes is None or self.data.unknown_nodes == "add"

    @cached_property
    def density(self) -> float:
        """A guess at the share of the nodes' numbers that are not zero."""
        layout = self.schema.nodes.features
        return sample_density(self.nodes, layout) if self.nodes and layout else 1.0

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the content of the tables and for the settings that shape the graph."""
        schema = self.schema
        read = (self.nodes, schema.nodes), (self.edges, schema.edges), (self.graphs, schema.graphs)
        contents = [table.fingerprint(its.column_names) if table and its else None for table, its in read]
        read_as = [schema.task, schema.labelled.labels, schema.edges.column_names, *self._readings]
        shaping = {"columns", "directed", "repeats", "inductive", "cuts", "unknown_nodes", "precision"}
        settings = self.data.model_dump(include=shaping | {"unknown_labels"})
        # These count only where they are set, so that stored runs and graphs keep their fingerprints.
        for group, name in ((settings["columns"], "text"), (settings, "unknown_labels")):
            if not group[name]:
                del group[name]
        if self.data.hash_ids_as != "auto":
            settings["hash_ids_as"] = self.data.hash_ids_as
        return checksum(json.dumps([contents, read_as, settings]))[:16]

    def check_unchanged(self) -> None:
        for table in self.tables:
            table.check_unchanged()

    def _with_labels(self, schema: RowSchema, table: Table) -> RowSchema:
        table.accept_names([self.data.columns.label] * (self.data.target == "classes"))
        labels = describe_labels(table, self.data, self._labels_optional)
        schema = self._with_split(schema, table)
        return replace(schema, label=self.data.columns.label, labels=labels) if labels else schema

    def _with_split(self, schema: RowSchema, table: Table) -> RowSchema:
        if has_split(table, self.data.columns.split, self._labels_optional):
            return replace(schema, split=self.data.columns.split)
        if not self._labels_optional:
            log.info(
                "%s has no split column, so its rows are split 80/10/10 by a hash of the id", table.setting
            )
        return schema

    def _node_schema(self) -> RowSchema:
        names, task, nodes = self.data.columns, self.config.task, self.nodes
        ends = [(self.edges, names.src, "src"), (self.edges, names.dst, "dst")]
        schema = RowSchema(names.id, _id_type((nodes, names.id, "id"), ends, self.adds_nodes))
        if task == "graph" and self.adds_nodes:
            raise InputError("data.unknown_nodes=add cannot tell which graph a node is in. Use drop.")
        if nodes is None:
            if self.data.inductive and not self._labels_optional:
                raise InputError("data.inductive holds nodes out, which needs data.nodes.")
            return schema
        schema = replace(schema, features=self._features(nodes))
        if task == "graph":
            return replace(schema, graph_id=names.graph_id)
        schema = replace(schema, holds_out=self.data.inductive)
        if task == "node":
            return self._with_labels(schema, nodes)
        return self._with_split(schema, nodes) if schema.holds_out else schema

    def _features(self, nodes: Table) -> list[FeatureColumn]:
        names = self.data.columns
        if (wanted := node_feature_names(names, nodes)) or not names.features:
            return describe_features(nodes, wanted, names.categorical, names.text)
        first = nodes.files[0]
        used = {first.find(name) for name in (names.id, names.label, names.split, names.graph_id) if name}
        others = [name for name in first.types if name not in used]
        if any(looks_like_features(first.types[name]) for name in others):
            raise InputError(
                f"{first.location} has no column 'features'. It has: {listing(list(first.types))}. Say "
                "which to use with data.columns.features=[a,b,c], or use none with data.columns.features=[]."
            )
        if others:
            log.info(
                "data.nodes has no column 'features'. To use %s, set data.columns.features", listing(others)
            )
        return []

    def _graph_schema(self) -> RowSchema | None:
        if self.config.task != "graph":
            return None
        name = self.data.columns.graph_id
        id_type = _id_type((self.graphs, name, "graph_id"), [(self.nodes, name, "graph_id")], False)
        schema = RowSchema(name, id_type, holds_out=True)
        return self._with_labels(schema, self.graphs) if self.graphs else schema

    def _edge_schema(self) -> EdgeSchema:
        names, edges = self.data.columns, self.edges
        wanted = names.edge_features if self.config.model.takes_edge_features and edges.rows else []
        if wanted == ["edge_features"] and not edges.has(wanted[0]):
            wanted = []
        features = describe_features(edges, wanted, names.categorical, names.text, "edge_features")
        if names.weight:
            common_kind(edges.types(names.weight, "weight"), names.weight, {"number"}, "Weights are numbers.")
        weighted = bool(names.weight) or self.data.repeats == "sum"
        return EdgeSchema(names.src, names.dst, features, names.weight, weighted, *self._edge_split())

    def _edge_split(self) -> tuple[Literal["column", "time", "hash"] | None, str | None]:
        names, optional = self.data.columns, self._labels_optional
        if self.config.task != "link":
            return None, None
        timestamp = names.timestamp if not optional or self.edges.has(names.timestamp or "") else None
        if timestamp:
            check_times(self.edges, timestamp)
        if not self.data.cuts and has_split(self.edges, names.split, optional):
            return "column", names.split
        return ("time", timestamp) if timestamp else ("hash", None)
