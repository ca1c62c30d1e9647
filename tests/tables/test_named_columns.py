"""What the user names is used or refused, and tables that do not belong together are refused."""

from datetime import date

import pyarrow as pa
import pytest

from lgcn_dist.config import load_config
from tests.tables.helpers import inputs_of, refusal_of, write

ENDS = {"src": [1, 2, 3, 4], "dst": [2, 3, 4, 1]}
DAYS = [1735689600 + 86400 * day for day in (0, 100, 250, 320)]  # of 2025
CUTS = {"task": "link", "data.columns.timestamp": "t", "data.cuts": "2025-09-01,2025-11-01"}


@pytest.fixture
def tables(tmp_path):
    def tables(nodes=None, **edges):
        nodes = pa.table({"id": [1, 2, 3, 4], "label": ["a", "b"] * 2, "age": [5, 6, 7, 8]} | (nodes or {}))
        return {
            "data.nodes": write(nodes, tmp_path / "nodes.parquet"),
            "data.edges": write(pa.table(ENDS | edges), tmp_path / "edges.parquet"),
        }

    return tables


@pytest.mark.parametrize(
    ("key", "name", "others"),
    [
        ("columns.edge_features", "w", ["model.name=sage"]),
        ("columns.weight", "w", ["model.name=gat"]),
        ("columns.weight", "w", ["model.name=lgcn", "model.embedding=linear"]),
        ("columns.features", "w", ["task=link", "data.nodes=null"]),
        ("columns.id", "user", ["task=link", "data.nodes=null"]),
        ("columns.graph_id", "age", []),
        ("columns.label", "label", ["task=link"]),
        ("columns.label", "w", ["task=link"]),
        ("columns.split", "split", [CUTS]),
        ("target", "regression", ["task=link"]),
        ("unknown_labels", "-1", ["task=link"]),
    ],
)
def test_a_setting_without_effect_is_refused_except_in_a_stored_run(tables, key, name, others):
    settings = tables(w=[2.5] * 4, t=DAYS, split=["train"] * 4), {f"data.{key}": name}, *others
    message = refusal_of(*settings)
    assert "would be ignored" in message
    assert f"data.{key}" in message
    assert inputs_of(*settings, run=(load_config(*settings), "")).edges.rows == 4


@pytest.mark.parametrize("role", ["split", "features", "edge_features"])
def test_a_usual_name_must_be_there_if_it_was_typed(tables, role):
    typed = tables(), "model.name=mpnn", f"data.columns.{role}={role}"
    assert f"has no column '{role}'" in refusal_of(*typed)
    assert inputs_of(load_config(*typed).model_dump()).schema == inputs_of(*typed[:2]).schema


def test_prediction_needs_only_the_columns_that_are_named_anew(tables):
    trained = load_config(tables(), "data.columns.label=churned")
    options = {"labels_optional": True, "run": (trained, "")}
    assert inputs_of(trained.model_dump(), **options).schema.nodes.labels is None
    assert "no column 'left'" in refusal_of(trained.model_dump(), "data.columns.label=left", **options)


@pytest.mark.parametrize(
    "labels", [[1, 1, 1, 0], [1.0, 1, 1, 0], [True, True, None, False], [1, 1, 1, -1], ["Yes"] * 3 + ["No"]]
)
@pytest.mark.parametrize(("name", "named"), [("label", False), ("Label", True), ("clicked", True)])
def test_false_pairs_do_not_become_edges(tables, labels, name, named):
    settings = tables(**{name: labels}), "task=link"
    message = refusal_of(*settings, {"data.columns.label": name} if named else {})
    assert "in 1 rows, which would become edges" in message
    assert inputs_of(*settings, "data.columns.label=null").edges.rows == 4


@pytest.mark.parametrize("labels", [[1] * 4, [0, 1, 2, 3], ["cites", "no", "likes", "likes"]])
def test_other_labels_of_edges_are_no_obstacle(tables, labels):
    assert inputs_of(tables(label=labels), "task=link").schema.edges.column_names == ["src", "dst"]


@pytest.mark.parametrize(
    ("times", "cuts", "fix"),
    [
        ([t * 1000 for t in DAYS], None, "milliseconds, set data.cuts=[1756684800000,1761955200000]"),
        ([t * 10**9 for t in DAYS], None, "nanoseconds, set data.cuts=[1756684800000000000,"),
        ([t // 86400 for t in DAYS], None, "days, set data.cuts=[20332,20393]"),
        ([20250101, 20250401, 20250910, 20251120], None, "every edge is for training"),
        (DAYS, [1756684800000, 1761955200000], "every edge is for training"),
        ([date(2025, month, 1) for month in (1, 4, 9, 12)], [0.8, 0.9], "no edge is for training"),
    ],
)
def test_cuts_in_another_unit_are_refused(tables, times, cuts, fix):
    message = refusal_of(tables(t=times), CUTS, {"data.cuts": cuts} if cuts else {})
    assert message.startswith("data.cuts is")
    assert fix in message


def test_cuts_are_judged_by_all_parts(tmp_path):
    for part, time in enumerate([900, 1, 950]):
        write(pa.table({"src": [1], "dst": [2], "t": [time]}), tmp_path / f"{part}.parquet")
    assert inputs_of(CUTS, {"data.edges": tmp_path, "data.cuts": [800, 920]}).schema.edges.split_by == "time"


@pytest.mark.parametrize("unknown", ["drop", "add"])
@pytest.mark.parametrize(
    ("listed", "named"), [("u{}", " u{}"), ("U{}", "u{}"), ("00{}", "{}"), ("{}", "{}.0"), ("{}", "'{}'")]
)
def test_ids_in_two_spellings_are_refused(tables, unknown, listed, named):
    ids = [listed.format(node) for node in ENDS["src"]]
    settings = tables({"id": ids}, src=ids, dst=[named.format(node) for node in ENDS["dst"]])
    message = refusal_of(settings, {"data.unknown_nodes": unknown})
    assert f"such as {named.format(2)!r} for {listed.format(2)!r}" in message


def test_ids_that_a_spreadsheet_rounded_are_refused(save):
    edges = save("src,dst\n17,1.23457E+11\n18,1.23457E+11\n")
    assert "rounded, such as 1.23457E+11, in 2" in refusal_of("task=link", {"data.edges": edges})


def test_padded_ends_are_refused_without_a_nodes_table(tables):
    settings = tables(src=list("abcd"), dst=[" b", " c", " d", " a"])
    assert "' b' for 'b'" in refusal_of(settings, "task=link", "data.nodes=null")


@pytest.mark.parametrize("unknown", ["drop", "add"])
def test_edges_must_touch_a_listed_node(tables, unknown):
    setting = {"data.unknown_nodes": unknown}
    assert "none of the 4 edges touches a node" in refusal_of(tables({"id": [11, 12, 13, 14]}), setting)
    assert inputs_of(tables({"id": [11, 12, 13, 4]}), setting).edges.rows == 4


def test_a_bare_na_among_codes_is_not_guessed_at(tables, save):
    def with_labels(*labels):
        rows = "".join(f"{node},{label}\n" for node, label in enumerate(labels, 1))
        return tables(), {"data.nodes": save(f"id,label\n{rows}")}

    assert "has NA beside EU, AS" in refusal_of(*with_labels("EU", "NA", "AS", "EU"))
    for settings in (
        (*with_labels("EU", "NA", "AS", "EU"), "data.unknown_labels=NA"),
        with_labels("spam", "NA", "ham", "ham"),
    ):
        assert inputs_of(*settings).nodes.head(["label"], 4).columns["label"].null_count == 1
