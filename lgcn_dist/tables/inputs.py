"""The nodes and edges tables of a job, with all that can be checked without reading their rows."""

import json
from dataclasses import dataclass
from functools import cached_property

from lgcn_dist.config import DataConfig
from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.storage.commits import checksum
from lgcn_dist.tables.features import FeatureColumn, describe_features
from lgcn_dist.tables.ids import ID_FIX
from lgcn_dist.tables.labels import LABEL_FIX
from lgcn_dist.tables.table import Table, agree_on_ids
from lgcn_dist.tables.values import common_kind, kind_of, result_type

MAX_NODES = 2**31 - 2
MAX_EDGES = 2**40


@dataclass(frozen=True)
class NodeSchema:
    id_type: str
    label_type: str | None  # None without labels
    has_split: bool
    features: list[FeatureColumn]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.features)

    @property
    def categories(self) -> list[str]:
        return [column.name for column in self.features if column.kind == "category"]

    def column_names(self, data: DataConfig) -> list[str]:
        names = [data.columns.id, *(column.name for column in self.features)]
        return names + [data.columns.label] * bool(self.label_type) + [data.columns.split] * self.has_split


class Inputs:
    def __init__(self, data: DataConfig, *, labels_optional: bool = False) -> None:
        self.data = data
        self.edges = Table(data.edges, "data.edges", data.allow_incomplete, data.store)
        self.nodes = Table(data.nodes, "data.nodes", data.allow_incomplete, data.store)
        if not self.nodes.rows:
            raise InputError(f"data.nodes: {self.nodes.locations[0]} has no rows. Check its export.")
        for table, limit in ((self.nodes, MAX_NODES), (self.edges, MAX_EDGES)):
            if table.rows > limit:
                raise InputError(
                    f"{table.setting} has {table.rows:,} rows, and the limit is {limit:,}. "
                    "Train on a part of the graph."
                )
        names = data.columns
        agree_on_ids((self.nodes, names.id), (self.edges, names.src), (self.edges, names.dst))
        self.nodes.accept_names(names.categorical + [names.label] * (data.target == "classes"))
        self.schema = NodeSchema(
            self._id_type(),
            self._label_type(labels_optional),
            self._has_split(labels_optional),
            describe_features(self.nodes, data.columns),
        )

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the content of the tables and for the settings that shape the graph."""
        data, names = self.data, self.data.columns
        return checksum(
            json.dumps(
                [
                    self.edges.fingerprint([names.src, names.dst]),
                    self.nodes.fingerprint(self.schema.column_names(data)),
                    data.model_dump(include={"columns", "directed", "unknown_nodes", "precision"}),
                ]
            )
        )[:16]

    def check_unchanged(self) -> None:
        self.nodes.check_unchanged()
        self.edges.check_unchanged()

    def _id_type(self) -> str:
        names = self.data.columns
        ids = self.nodes.types(names.id, "id")
        common_kind(ids, names.id, {"number", "text"}, ID_FIX)
        ends = {}
        for role, name in (("src", names.src), ("dst", names.dst)):
            found = self.edges.types(name, role)
            common_kind(found, name, {"number", "text"}, ID_FIX)
            for (own, own_file), (end, file) in zip(ids.items(), found.items(), strict=False):
                if kind_of(own) != kind_of(end):
                    raise InputError(
                        f"{file}: column '{name}' is {end}, but '{names.id}' in {own_file} is {own}. "
                        "Make both integers or both strings."
                    )
            ends.update(found)
        return result_type(ids | ends if self.data.unknown_nodes == "add" else ids)

    def _label_type(self, optional: bool) -> str | None:
        name = self.data.columns.label
        if optional and not self.nodes.has(name):
            return None
        found = self.nodes.types(name, "label")
        if not (kind := common_kind(found, name, {"number", "text", "boolean"}, LABEL_FIX)):
            return None
        # Some writers leave strings unmarked, as binary.
        return "string" if kind == "text" and "string" not in result_type(found) else result_type(found)

    def _has_split(self, optional: bool) -> bool:
        name = self.data.columns.split
        if (optional or name == "split") and not self.nodes.has(name):
            if not optional:
                log.info("data.nodes has no column 'split', so nodes are split 80/10/10 by a hash of the id")
            return False
        common_kind(self.nodes.types(name, "split"), name, {"text"}, "Use train, val, test or null.")
        return True
