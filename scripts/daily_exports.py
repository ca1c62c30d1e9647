"""A graph that grows and drifts from day to day, and the ways in which its export can break."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

TARGETS = ("classes", "rare", "quantity", "links")
FEATURES = ["features", "amount", "city", "joined", "visits", "promotion"]
_FIRST_NODES, _NODES_A_DAY, _EDGES_A_NODE, _GROUPS = 1200, 10, 5, 8
_FIRST_DATE = 20_000  # days since 1970


class Export(NamedTuple):
    nodes: pa.Table
    edges: pa.Table

    def with_column(self, name: str, values: object) -> "Export":
        place = self.nodes.schema.get_field_index(name)
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
        return self._replace(nodes=self.nodes.set_column(place, name, column))


def _vectors(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.astype(np.float32).ravel(), matrix.shape[1])


class World:
    """Each node belongs to a hidden group, which its features hint at and its edges mostly stay in.

    From `new_class_day` on, half of the new nodes are of a new group, in a new city. On `change_day`
    behaviour changes for good: the groups' labels turn around, or for links the nodes find other friends.
    """

    def __init__(self, target: str, days: int, new_class_day: int, change_day: int, seed: int) -> None:
        self._target, self._change_day, self._seed = target, change_day, seed
        random, size = np.random.default_rng(seed), _FIRST_NODES + days * _NODES_A_DAY
        later = np.arange(size - _FIRST_NODES) // _NODES_A_DAY + 1
        self._born = np.concatenate([np.sort(random.integers(-100, 1, _FIRST_NODES)), later])
        is_new = (self._born >= new_class_day) & (random.random(size) < 0.5)
        self._group = np.where(is_new, _GROUPS, random.integers(_GROUPS, size=size))
        self._x = 1.5 * np.eye(_GROUPS + 1)[self._group] + 0.4 * random.normal(size=(size, _GROUPS + 1))
        self._amount = np.where(random.random(size) < 0.05, np.nan, random.lognormal(3 + self._group / 4))
        self._city = np.where(is_new, "Tartu", random.choice(["Lyon", "Oslo", "Porto"], size))
        self._split = random.choice(["train", "val", "test"], size, p=[0.6, 0.3, 0.1])
        self._luck, self._activity = random.random(size), random.gamma(2, size=size)
        self._edges = self._edges_within(self._group, random)
        self._later_edges = self._edges_within(random.permutation(self._group), random)

    @staticmethod
    def _edges_within(group: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Returns rows of two ends, which link each node to earlier ones of its group."""
        parts = []
        for members in (np.flatnonzero(group == each) for each in np.unique(group)):
            own = np.arange(len(members)).repeat(_EDGES_A_NODE)
            parts.append(np.stack([members[own], members[random.integers(own + 1)]], axis=1))
        edges = np.concatenate(parts)
        return edges[np.argsort(edges[:, 0], kind="stable")]

    def _labels(self, has_changed: bool) -> np.ndarray:
        group = np.where(has_changed & (self._group < _GROUPS), _GROUPS - 1 - self._group, self._group)
        if self._target == "classes":
            return np.array(list("aabbccdde"))[np.where(self._luck < 0.1, (group + 3) % _GROUPS, group)]
        if self._target == "rare":
            return (self._luck < np.where(group == 0, 0.3, 0.002)).astype(int)
        return 200 + 30 * group + 80 * self._luck

    def export(self, day: int) -> Export:
        size, has_changed = _FIRST_NODES + day * _NODES_A_DAY, day >= self._change_day
        columns = {
            "id": np.arange(len(self._group)),
            "features": _vectors(self._x + 0.005 * day),
            "amount": pa.array(self._amount * 1.01**day, from_pandas=True),
            "city": self._city,
            "joined": pa.array((_FIRST_DATE + self._born).astype(np.int32)).cast(pa.date32()),
            "visits": (self._activity * (day - self._born).clip(0)).astype(int),
            # A rare flag that is set only on some days.
            "promotion": np.random.default_rng([self._seed, day]).random(len(self._x))
            < 0.01 * (day % 3 == 0),
        }
        if self._target != "links":
            columns |= {"label": self._labels(has_changed), "split": self._split}
        edges = self._later_edges if has_changed and self._target == "links" else self._edges
        src, dst = edges[edges[:, 0] < size].T
        return Export(pa.table(columns)[:size], pa.table({"src": src, "dst": dst}))


_Damage = Callable[[Export, np.random.Generator], Export]


class Break(NamedTuple):
    name: str
    apply: _Damage
    needs_labels: bool = False  # whether only known answers show it, so that `predict` cannot


def _numbers(export: Export, name: str) -> np.ndarray:
    return export.nodes[name].to_numpy()


def _misjoined(export: Export, random: np.random.Generator) -> Export:
    order = random.permutation(len(export.nodes))
    for name in FEATURES:
        export = export.with_column(name, export.nodes[name].take(order))
    return export


def _collapsed(export: Export, random: np.random.Generator) -> Export:
    labels = _numbers(export, "label")
    return export.with_column("label", np.where(random.random(len(labels)) < 0.97, min(labels), labels))


def _inverted(export: Export, random: np.random.Generator) -> Export:
    values, places = np.unique(_numbers(export, "label"), return_inverse=True)
    return export.with_column("label", np.roll(values, len(values) // 2)[places])


def _shuffled(export: Export, random: np.random.Generator) -> Export:
    return export.with_column("label", random.permutation(_numbers(export, "label")))


def _rewired(export: Export, random: np.random.Generator) -> Export:
    ends = {"src": export.edges["src"], "dst": random.permutation(export.edges["dst"])}
    return export._replace(edges=pa.table(ends))


def _changing(name: str, change: Callable[[np.ndarray], object]) -> _Damage:
    return lambda export, _: export.with_column(name, change(_numbers(export, name)))


_OF_ANY_TARGET = [
    Break("a feature all null", _changing("amount", lambda old: pa.nulls(len(old), pa.float64()))),
    Break("a feature times 100", _changing("amount", lambda old: old * 100)),
    Break("vectors all zero", _changing("features", lambda old: _vectors(np.stack(old) * 0))),
    Break("one category everywhere", _changing("city", lambda old: ["Oslo"] * len(old))),
    Break("nine edges in ten lost", lambda day, _: day._replace(edges=day.edges[: len(day.edges) // 10])),
    Break("half of the nodes lost", lambda day, _: day._replace(nodes=day.nodes[: len(day.nodes) // 2])),
    Break("features joined to other nodes", _misjoined, needs_labels=True),
]
_OF_LABELS = [
    Break("97% of labels one value", _collapsed, needs_labels=True),
    Break("labels inverted", _inverted, needs_labels=True),
]
_SHUFFLED = Break("labels shuffled", _shuffled, needs_labels=True)
_DIVIDED = Break("labels over 1,000", _changing("label", lambda old: old / 1000), needs_labels=True)
_OF_LINKS = [
    Break("edges rewired", _rewired, needs_labels=True),
    Break("categories recoded", _changing("city", lambda old: [city[:2] for city in old])),
    Break("dates all 1970", _changing("joined", lambda old: np.zeros(len(old), "datetime64[D]"))),
]
BREAKS = {
    "classes": [*_OF_ANY_TARGET, *_OF_LABELS, _SHUFFLED],
    "rare": [*_OF_ANY_TARGET, *_OF_LABELS, _SHUFFLED],
    "quantity": [*_OF_ANY_TARGET, *_OF_LABELS, _DIVIDED],
    "links": [*_OF_ANY_TARGET, *_OF_LINKS],
}
