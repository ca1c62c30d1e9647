"""Strings that spell numbers, dates or vectors are read as those, or refused."""

import json

import numpy as np
import pandas as pd
import pytest

import lgcn_dist
from lgcn_dist.config import load_config
from lgcn_dist.tables.features import FeatureColumn, read_numbers
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.training.preprocessing import Preprocessing
from tests.graphs import with_column, write_tables
from tests.tables.helpers import EDGES, NODES, X, probabilities

NUMBERS, DAYS = X[:, 0].astype(float).round(3), 19_723 + np.arange(300)
DATES = pd.to_datetime(DAYS, unit="D")
WHOLE = np.arange(300) * 7 % 211


def inputs_of(folder, values, *settings, form="parquet", **options):
    tables = write_tables(folder, with_column(NODES, "features", values), EDGES)
    if form == "csv":
        tables["data.nodes"] = f"{folder}/nodes.csv"
        with_column(NODES, "features", values).to_pandas().to_csv(tables["data.nodes"], index=False)
    return Inputs(load_config(tables, {"data.store": str(folder)}, *settings), **options)


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([json.dumps(row.tolist()) for row in X], "vector", X),
        ([np.array2string(row, max_line_width=40) for row in X], "vector", X),
        ([str(row.tolist()).replace(",", " ,") for row in X], "vector", X),
        (NUMBERS.astype(str), "number", NUMBERS),
        (["N/A", *(f" {number:e}" for number in NUMBERS[1:])], "number", np.r_[np.nan, NUMBERS[1:]]),
        (WHOLE.astype(str), "number", WHOLE),
        (list(DATES.strftime("%Y/%m/%d")), "date", DAYS),
        ([f"{date.year}/{date.month}/{date.day}" for date in DATES], "date", DAYS),
        (list(DATES.strftime("%Y-%m-%d 12:00:00 UTC")), "date", DAYS + 0.5),
    ],
    ids=["JSON", "NumPy", "spaced", "fractions", "padded", "whole", "slashes", "short", "zoned"],
)
def test_strings_are_read_as_what_they_spell(tmp_path, form, values, kind, expected):
    inputs = inputs_of(tmp_path, values, form=form)
    (column,) = layout = inputs.schema.nodes.features
    assert column.kind == kind
    numbers = read_numbers(inputs.nodes.head(["features"], 300).columns, layout, np.inf)
    np.testing.assert_allclose(numbers, expected.reshape(300, -1), atol=1e-6)


@pytest.mark.parametrize(
    "spell", [list, lambda row: "{" + ",".join(row) + "}"], ids=["a list of strings", "PostgreSQL"]
)
def test_spelled_vectors_are_stored_as_typed_ones_are(jobs, clean, spell):
    assert (
        jobs.shards(nodes=with_column(NODES, "features", list(map(spell, X.astype(str).tolist())))) == clean
    )


def test_a_frame_may_hold_its_numbers_as_strings(tmp_path):
    nodes = NODES.to_pandas().assign(features=NUMBERS.astype(str))
    found = lgcn_dist.inspect(data={"nodes": nodes, "edges": EDGES}, output=tmp_path)
    assert found["features"] == [{"name": "features", "kind": "number", "width": 1}]


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([" ".join(map(str, row)) for row in X], r"vectors as \[1.5, 2\]"),
        ([f"${1000 + 100 * number:,.2f}" for number in NUMBERS], "numbers as 1234.5"),
        (["unknown", *NUMBERS[1:].astype(str)], "'unknown'.*numbers as 1234.5"),
        (list(DATES.strftime("%d/%m/%Y")), "looks like dates in 100% .* '01/01/2024'"),
        (list(DATES.strftime("%b %d, %Y")), "looks like dates"),
        ([f"the review of user {row}" for row in range(300)], "300 different .* data.columns.text"),
        ([f"u{row}@example.com" if row % 3 else "none given" for row in range(300)], "hardly ever repeats"),
    ],
    ids=["bare vectors", "money", "a word", "day first", "month's name", "free text", "addresses"],
)
def test_strings_that_would_be_useless_as_categories_are_refused(tmp_path, form, values, reason):
    with pytest.raises(lgcn_dist.InputError, match=f"nodes.{form}: column 'features' .*{reason}"):
        inputs_of(tmp_path, values, form=form)
    named = inputs_of(tmp_path, values, "data.columns.categorical=features", form=form)
    assert named.schema.nodes.features[0].kind == "category"


@pytest.mark.parametrize(
    "values",
    [
        (10_115 + WHOLE // 2).astype(str),
        [f"{code // 2:03}" for code in WHOLE],
        (WHOLE % 5).astype(str),
        np.array(["1", "2.5", "3+"])[WHOLE % 3],
        [f"shop {row % 150}" for row in range(300)],
        [f"city {code}" for code in np.random.default_rng(0).zipf(1.3, 300)],
    ],
    ids=["postal codes", "leading zeros", "few digits", "sizes", "each twice", "a long tail"],
)
def test_categories_stay_categories(tmp_path, monkeypatch, values):
    monkeypatch.setattr("lgcn_dist.tables.feature_kinds._BATCH_ROWS", 100)
    monkeypatch.setattr("lgcn_dist.tables.feature_kinds._SAMPLE_VALUES", 100)
    assert inputs_of(tmp_path, values).schema.nodes.features[0].kind == "category"


def test_a_stray_word_after_the_first_rows_is_refused(jobs, monkeypatch):
    monkeypatch.setattr("lgcn_dist.tables.feature_kinds._BATCH_ROWS", 100)
    monkeypatch.setattr("lgcn_dist.tables.feature_kinds._SAMPLE_VALUES", 100)
    nodes = with_column(NODES, "features", [*NUMBERS[:-2].astype(str), "12 kg", "12 kg"])
    assert "text that is no number like the others in 2 rows (such as '12 kg')" in jobs.refusal(nodes=nodes)


def test_a_stored_run_and_a_trained_model_keep_their_reading(tmp_path):
    values, category = NUMBERS.astype(str), [FeatureColumn("features", "category", 0)]
    new, trained = inputs_of(tmp_path, values), inputs_of(tmp_path, values, trained=(category, []))
    assert new.fingerprint != trained.fingerprint
    for earlier in (new, trained):
        resumed = inputs_of(tmp_path, values, run=(earlier.config, earlier.fingerprint))
        assert (resumed.schema, resumed.fingerprint) == (earlier.schema, earlier.fingerprint)
    assert trained.schema.nodes.features == category


def test_a_few_rows_are_predicted_as_the_whole_table_was_read(jobs):
    nodes, no_edges = with_column(NODES, "features", WHOLE.astype(str)), EDGES.slice(0, 0)
    run, _ = jobs.train(nodes=nodes, edges=no_edges)
    whole, few = (probabilities(jobs.predict(run, nodes=own, edges=no_edges)) for own in (nodes, nodes[:5]))
    np.testing.assert_allclose(few, whole[:5], atol=1e-6)


@pytest.mark.parametrize(
    ("names", "fits"),
    [
        ("a b c", True),
        ("A b2 c", True),
        ("x y z", True),
        ("b a c", False),
        ("b2 a c", False),
        ("B x y", False),
    ],
)
def test_a_known_feature_must_keep_its_place(names, fits):
    def layout(names):
        return [FeatureColumn(name, "number", 1) for name in names.split()]

    fitted = Preprocessing(
        columns=layout("a b c"), shift=[], scale=[], by_row=False, nullable=[], vocabularies=[]
    )
    if fits:
        fitted.check_fits(layout(names), "later")
    else:
        with pytest.raises(lgcn_dist.InputError, match="same width, kind and order"):
            fitted.check_fits(layout(names), "later")
