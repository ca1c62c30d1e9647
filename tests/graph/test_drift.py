import numpy as np
import pytest

from lgcn_dist.graph.statistics.column_profile import of_categories, of_numbers, of_tokens, of_vectors
from lgcn_dist.graph.statistics.drift import compare
from lgcn_dist.graph.statistics.profile import Profile
from lgcn_dist.ops.rows import Ragged

ROWS = 4000


def column(values):
    if isinstance(values, Ragged):
        return of_tokens("x", values)
    if values.ndim == 2:
        return of_vectors("x", values)
    if values.dtype.kind == "U":
        return of_categories("x", *np.unique(values, return_counts=True), len(values))
    return of_numbers("x", "number", values.astype(float))


def profile(values, as_labels=False, degree=8, graphs=None):
    found = column(values)
    degrees = np.random.default_rng(0).poisson(degree, found.rows).astype(float)
    return Profile(
        nodes=found.rows,
        graphs=graphs,
        hides_edges=False,
        mean_degree=degrees.mean(),
        degrees=of_numbers("degree", "number", degrees),
        features=[] if as_labels else [found],
        edge_features=[],
        labels=found if as_labels else None,
    )


def faults(then, now):
    return [change["fault"] for change in compare(then, now) if change["fault"]]


def words(random, rows, each=5):
    return Ragged(np.arange(rows + 1) * each, random.zipf(1.3, rows * each).astype(np.int32) % 5000)


COLUMNS = {
    "normal": lambda random, rows: random.normal(size=rows),
    "heavy tail": lambda random, rows: random.lognormal(0, 3, rows),
    "two modes": lambda random, rows: random.choice([1, 1000], rows) * random.uniform(1, 2, rows),
    "count": lambda random, rows: random.poisson(3, rows),
    "rare flag": lambda random, rows: random.random(rows) < 0.003,
    "mostly zero": lambda random, rows: (random.random(rows) < 0.05) * random.lognormal(0, 2, rows),
    "mostly null": lambda random, rows: np.where(random.random(rows) < 0.9, np.nan, random.normal(size=rows)),
    "category": lambda random, rows: random.zipf(1.5, rows).astype(str),
    "bag of words": lambda random, rows: (random.random((rows, 40)) < 0.03).astype(np.float32),
    "text": words,
}


@pytest.mark.parametrize("name", COLUMNS)
def test_samples_of_one_distribution_never_break_whatever_their_sizes(name):
    random, sizes = np.random.default_rng(0), (1, 5, 25, 60, 300, ROWS)
    profiles = [profile(COLUMNS[name](random, rows)) for rows in sizes * 2]
    assert not [found for then in profiles for now in profiles if (found := faults(then, now))]
    assert not [each for each in compare(profiles[5], profiles[-1]) if each["column"]]


RANDOM = np.random.default_rng(1)
AMOUNT, CITY = RANDOM.lognormal(3, 1, ROWS), RANDOM.choice(["Lyon", "Oslo", "Porto"], ROWS)
DAYS, VECTORS, LUCK = RANDOM.integers(1, 30, ROWS), RANDOM.normal(size=(ROWS, 8)), RANDOM.random(ROWS)


@pytest.mark.parametrize(
    ("then", "now", "fault"),
    [
        (AMOUNT, AMOUNT * np.nan, "null"),
        (AMOUNT, AMOUNT[:50] * np.nan, "null"),
        (AMOUNT, np.where(LUCK < 0.6, np.nan, AMOUNT), "null"),
        (AMOUNT, np.where(LUCK < 0.97, 0, AMOUNT), "one value"),
        (AMOUNT, np.zeros(50), "one value"),
        (LUCK < 0.05, np.zeros(ROWS), "one value"),
        (AMOUNT, AMOUNT * 10, "units"),
        (AMOUNT, AMOUNT[:50] * 100, "units"),
        (AMOUNT, AMOUNT / 1000, "units"),
        (DAYS, DAYS * 24, "units"),
        (AMOUNT, np.where(LUCK < 0.4, 999999, AMOUNT), "units"),
        (AMOUNT, -AMOUNT, "sign"),
        (VECTORS, VECTORS * 100, "units"),
        (VECTORS, np.tile(VECTORS[0], (ROWS, 1)), "one value"),
        (VECTORS, VECTORS[:50] * 0, "one value"),
        (CITY, np.full(ROWS, "Oslo"), "one value"),
        (CITY, np.char.upper(CITY), "other values"),
        (words(RANDOM, ROWS), words(RANDOM, ROWS, each=0), "null"),
    ],
)
def test_gross_breaks(then, now, fault):
    (found,) = faults(profile(then), profile(now))
    assert fault in found


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (AMOUNT, AMOUNT * 3),
        (AMOUNT, np.where(LUCK < 0.3, np.nan, AMOUNT)),
        (AMOUNT, np.sort(AMOUNT)[-200:]),  # the largest customers
        (DAYS, DAYS + 1000),  # a counter
        (DAYS + 1.7e9, DAYS + 1.8e9),
        (DAYS + 20_000, np.full(100, 20_031)),  # one day's new nodes
        (CITY, np.full(100, "Oslo")),
        (CITY, np.where(LUCK < 0.4, "Tartu", CITY)),
        (np.full(ROWS, "January"), np.full(ROWS, "February")),
        (AMOUNT * np.nan, AMOUNT),  # a repaired column
    ],
)
def test_ordinary_drift_is_shown_and_passes(then, now):
    changes = compare(profile(then), profile(now))
    assert "x" in [change["column"] for change in changes]
    assert not any(change["fault"] for change in changes)


def test_a_change_gives_both_figures():
    (change,) = compare(profile(np.full(100, 1.0)), profile(np.repeat([1.0, np.nan], [10, 90])))
    assert change == {
        "column": "x",
        "measure": "share of nulls",
        "before": 0,
        "now": 0.9,
        "fault": "has gone null",
    }


def test_a_rare_label_may_not_vanish_as_a_rare_feature_may():
    rare, gone = np.where(LUCK < 0.01, "yes", "no"), np.full(ROWS, "no")
    assert not faults(profile(rare), profile(gone))
    assert faults(profile(rare, as_labels=True), profile(gone, as_labels=True))


def test_a_renamed_class_is_a_break_and_a_new_one_is_not():
    renamed, added = np.where(CITY == "Oslo", "OSLO", CITY), np.where(LUCK < 0.3, "Tartu", CITY)
    assert faults(profile(CITY, True), profile(renamed, True)) == ["has 'OSLO' in place of 'Oslo'"]
    assert not faults(profile(CITY, True), profile(added, True))


def test_a_whole_graph_may_not_lose_its_edges_as_a_part_may():
    assert faults(profile(AMOUNT), profile(AMOUNT, degree=0.5)) == ["has lost its edges"]
    assert not faults(profile(AMOUNT), profile(AMOUNT[:200], degree=0))


def test_the_nodes_of_a_few_graphs_are_no_large_sample():
    assert not faults(profile(AMOUNT, graphs=400), profile(np.full(ROWS, 7.5), graphs=1))
