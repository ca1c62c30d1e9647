"""How today's input differs from a model's profile, and which differences are gross breaks.

A difference counts only if it is too large to be the luck of the two samples. A graph with under half the
nodes may be any part of the old one, such as one city or one day, so less is asked of it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from lgcn_dist.graph.statistics.column_profile import LEVELS, ColumnProfile, Numbers
from lgcn_dist.graph.statistics.profile import Profile

_STANDARD_ERRORS = 5  # so many, because thousands of columns may be compared every day
_FEWEST_ROWS = 20
_GONE = 0.2  # a share that fell to this fraction of itself is gone
_RARE = 0.02  # values that are in fewer rows may come and go
_OTHER_UNITS = 7  # a factor that growth does not bring between two rounds, and that a shifted digit exceeds
_FEW_VALUES = 32  # whole numbers with no more are flags, codes or years
_NOTABLE_SHARE, _NOTABLE_RANK = 0.03, 0.1  # smaller moves are not worth showing
_QUARTILES = (0.25, 0.5, 0.75)


class Change(TypedDict):
    column: str | None  # None for the graph as a whole
    measure: str
    before: float
    now: float
    fault: str | None  # what a gross break looks like, such as "has gone null". None for ordinary drift


def _is_beyond_luck(share: float, rows: float, other_share: float, other_rows: float) -> bool:
    """Compares two shares on the arcsine scale, where the standard error depends on the rows alone."""
    if min(rows, other_rows) < _FEWEST_ROWS:
        return False
    first, second = (2 * math.asin(math.sqrt(min(1.0, each))) for each in (share, other_share))
    return abs(first - second) > _STANDARD_ERRORS * math.sqrt(1 / rows + 1 / other_rows)


def _spread(numbers: Numbers) -> float:
    return numbers.quantile(0.95) - numbers.quantile(0.05)


@dataclass(frozen=True)
class _ColumnPair:
    then: ColumnProfile
    now: ColumnProfile
    is_part: bool
    most_rows: tuple[float, float] = (math.inf, math.inf)  # the nodes of one small graph count as one row
    rare: float = _RARE

    def change(self) -> Change | None:
        """Returns the gravest difference, if there is one to show."""
        if self.now.kind == "element" and self.is_part:
            return None  # one topic's documents lack most words
        changes = list(filter(None, (self._nulls(), self._units(), self._constancy(), self._categories())))
        return max(changes, key=lambda each: bool(each["fault"])) if changes else self._quantiles()

    def _found(self, measure: str, before: float, now: float, fault: str | None = None) -> Change:
        return Change(column=self.now.name, measure=measure, before=before, now=now, fault=fault)

    def _rows(self, then: float, now: float) -> tuple[float, float]:
        return min(then, self.most_rows[0]), min(now, self.most_rows[1])

    @property
    def _known_rows(self) -> tuple[float, float]:
        return self._rows(self.then.known_rows, self.now.known_rows)

    def _differ(self, before: float, now: float, rows: tuple[float, float]) -> bool:
        return _is_beyond_luck(before, rows[0], now, rows[1])

    def _is_gone(self, before: float, now: float) -> bool:
        lost_most_rows = before - now > 0.5 and not self.is_part
        return before >= self.rare and (now <= _GONE * before or lost_most_rows)

    def _nulls(self) -> Change | None:
        before, now = self.then.known, self.now.known
        if not self._differ(before, now, self._rows(self.then.rows, self.now.rows)):
            return None
        fault = "has gone null" if self._is_gone(before, now) else None
        if fault or abs(now - before) > _NOTABLE_SHARE:
            return self._found("share of nulls", 1 - before, 1 - now, fault)
        return None

    def _constancy(self) -> Change | None:
        before, now = self.then.varied, self.now.varied
        if not (self._is_gone(before, now) and self._differ(before, now, self._known_rows)):
            return None
        fault = None if self.is_part and self._may_be_chosen() else "has collapsed onto one value"
        return self._found("commonest value's share", 1 - before, 1 - now, fault)

    def _may_be_chosen(self) -> bool:
        """Whether the value that today's rows share looks like what they were chosen by, and not a filler."""
        then, now = self.then.numbers, self.now.numbers
        if self.now.kind in ("category", "tokens") or (
            then and then.is_whole and then.distinct <= _FEW_VALUES
        ):
            return self.now.kind != "vector" or now is not None
        if self.now.kind == "vector" or not (then and now):
            return False
        value = now.quantile(0.5)
        return value > 0 and (then.is_whole or self.now.kind == "date" or value >= then.quantile(0.95))

    def _units(self) -> Change | None:
        then, now = self.then.numbers, self.now.numbers
        # A column that never varied has taught the model nothing.
        if not (then and now and then.sizes and now.sizes and self.then.varied):
            return None
        rows = self._rows(self.then.known_rows * then.nonzero, self.now.known_rows * now.nonzero)
        if min(rows) < _FEWEST_ROWS:
            return None
        fault = "looks to be in other units"
        # So many ranks, as a share, may a sample's quantile be off by.
        then_doubt, doubt = (1 / math.sqrt(each) for each in rows)
        grew = all(now.size(q - doubt) > _OTHER_UNITS * then.size(q + then_doubt) for q in _QUARTILES)
        shrank = all(_OTHER_UNITS * now.size(q + doubt) < then.size(q - then_doubt) for q in _QUARTILES)
        is_outside = not then.size(0) <= now.size(0.5) <= then.size(1)
        # Other units stretch a column's spread as much as its values. A counter that moves on does not.
        low, high = sorted((then, now), key=lambda each: each.size(0.5))
        stretched = _spread(low) * high.size(0.5) / low.size(0.5)
        if then.is_whole and now.is_whole and 2 * _spread(high) < stretched:
            return None
        if (shrank or grew) and (is_outside or not self.is_part):
            return self._found("median size", then.size(0.5), now.size(0.5), fault)
        if now.size(0.75 - doubt) > _OTHER_UNITS * then.size(1):
            return self._found("upper quartile of sizes", then.size(0.75), now.size(0.75), fault)
        signs = [np.sign([each.quantile(0.05), each.quantile(0.95)]).sum() for each in (then, now)]
        if signs[0] * signs[1] == -4 and not then.is_whole:
            return self._found("median", then.quantile(0.5), now.quantile(0.5), "has changed its sign")
        return None

    def _categories(self) -> Change | None:
        then, now, rows = self.then.commonest, self.now.commonest, self._known_rows
        if not (then and now and self.then.kind == self.now.kind):
            return None
        # A category that is not among today's commonest is no commoner than the last of them.
        unlisted = max(0.0, 1 - sum(now.values()))
        most_of_one = min(unlisted, *now.values())
        before = sum(then.values())
        kept = sum(now.get(name, 0) for name in then) + min(unlisted, most_of_one * len(then.keys() - now))
        if before > 0.5 and kept <= _GONE * before and self._differ(before, kept, rows):
            fault = "has other values" if self.then.varied >= self.rare and not self.is_part else None
            return self._found("former commonest values' share", before, kept, fault)
        listed = [name for name in then | now if name in now or unlisted < 1e-9]
        name = max(listed, key=lambda each: abs(now.get(each, 0) - then.get(each, 0)))
        before, today = then.get(name, 0.0), now.get(name, 0.0)
        is_known = name in then or sum(then.values()) > 1 - 1e-9 or today > 2 * min(then.values())
        if is_known and abs(today - before) > _NOTABLE_SHARE and self._differ(before, today, rows):
            return self._found(
                f"share of {name!r}" if self.now.kind == "category" else "a value's share", before, today
            )
        return None

    def _quantiles(self) -> Change | None:
        """Shows the quantile that moved furthest in rank, as the Kolmogorov-Smirnov distance does."""
        then, now, rows = self.then.numbers, self.now.numbers, self._known_rows
        if not (then and now):
            return None
        levels, moves = np.array([0.0, *LEVELS, 1.0]), {}
        for name, level in (("median", 0.5), ("first decile", 0.1), ("last decile", 0.9)):
            value = now.quantile(level)
            # Among equal values, a quantile may have had any of their ranks.
            low, high = (np.searchsorted(then.quantiles, value, side) for side in ("left", "right"))
            if low == high and 0 < low < len(LEVELS):
                rank = float(np.interp(value, then.quantiles[low - 1 : low + 1], LEVELS[low - 1 : low + 1]))
            else:
                rank = float(np.clip(level, levels[low], levels[high + 1]))
            if abs(rank - level) > _NOTABLE_RANK / 2 and self._differ(rank, level, rows):
                moves[abs(rank - level)] = self._found(name, then.quantile(level), value)
        return moves[max(moves)] if moves else None

    def renamed_class(self) -> Change | None:
        """Finds a class that is gone, while a new one has taken just its share."""
        then, now = self.then.commonest, self.now.commonest
        if self.is_part or min(sum(then.values()), sum(now.values())) < 1 - 1e-9:
            return None
        for old in (
            name for name in then if name not in now and self._differ(then[name], 0, self._known_rows)
        ):
            for new in (name for name in now if name not in then and 0.8 < now[name] / then[old] < 1.25):
                return self._found(f"share of {old!r}", then[old], 0.0, f"has {new!r} in place of {old!r}")
        return None


def _of_structure(then: Profile, now: Profile, is_part: bool) -> Iterator[Change]:
    if now.nodes != then.nodes:
        yield Change(column=None, measure="number of nodes", before=then.nodes, now=now.nodes, fault=None)
    before, today = then.mean_degree, now.mean_degree
    first, second = then.degrees.numbers, now.degrees.numbers
    rows = [min(each.degrees.rows, each.graphs or math.inf) for each in (then, now)]
    # One hub can carry the mean, so ordinary nodes must have lost their edges too.
    has_lost_edges = (
        first is not None
        and second is not None
        and today <= _GONE * before
        and min(rows) >= _FEWEST_ROWS
        and (
            second.quantile(0.5) < _GONE * first.quantile(0.5)
            or _is_beyond_luck(first.nonzero, rows[0], min(first.nonzero, second.nonzero), rows[1])
        )
    )
    fault = "has lost its edges" if has_lost_edges and not is_part else None
    is_comparable = then.hides_edges == now.hides_edges
    if fault or (is_comparable and abs(today - before) > _NOTABLE_RANK * before):
        yield Change(column=None, measure="mean degree", before=before, now=today, fault=fault)


def _pairs(
    then: Sequence[ColumnProfile], now: Sequence[ColumnProfile], by_place: bool
) -> list[tuple[ColumnProfile, ColumnProfile]]:
    by_name = {column.name: column for column in now}
    if by_place and len(then) == len(now) and any(column.name not in by_name for column in then):
        return list(zip(then, now, strict=True))
    return [(column, by_name[column.name]) for column in then if column.name in by_name]


def _of_columns(pairs: Iterator[_ColumnPair]) -> Iterator[Change]:
    """A vector that is broken as a whole is not named again for each of its numbers."""
    is_broken_vector = False
    for pair in pairs:
        if pair.now.kind == "element" and is_broken_vector:
            continue
        change = pair.change()
        if pair.now.kind != "element":
            is_broken_vector = bool(change and change["fault"])
        if change:
            yield change


def _of_labels(
    then: ColumnProfile, now: ColumnProfile, is_part: bool, for_training: bool
) -> Iterator[Change]:
    pair = _ColumnPair(then, now, is_part, rare=0.0)
    change = pair.change()
    if not (change and change["fault"]):
        change = pair.renamed_class() or change
    if change:
        yield change
    if for_training and now.rows != then.rows:
        is_gone = now.rows <= _GONE * then.rows and then.rows >= _FEWEST_ROWS and not is_part
        fault = "has gone null" if is_gone else None
        yield Change(
            column=now.name, measure="number of training labels", before=then.rows, now=now.rows, fault=fault
        )


def is_a_part(then: Profile, now: Profile) -> bool:
    return now.nodes < then.nodes / 2


def compare(then: Profile, now: Profile, *, for_training: bool = False) -> list[Change]:
    """Returns the gross breaks and the ordinary drift.

    A trained model reads a renamed column by its place. For training, it is another column.
    """
    is_part = is_a_part(then, now)
    most_rows = then.graphs or math.inf, now.graphs or math.inf
    columns = (
        _ColumnPair(*pair, is_part, most_rows)
        for groups in ((then.features, now.features), (then.edge_features, now.edge_features))
        for pair in _pairs(*groups, by_place=not for_training)
    )
    return [
        *_of_structure(then, now, is_part),
        *(_of_labels(then.labels, now.labels, is_part, for_training) if then.labels and now.labels else ()),
        *_of_columns(columns),
    ]
