"""Bad input is refused with the file, the column, a count, examples and the fix."""

from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import lgcn_dist
from lgcn_dist.graph.build import passes
from lgcn_dist.tables import inputs
from tests.graphs import make_tables, vector_column, with_column
from tests.tables.helpers import EDGES, NODES, X, changed, renamed_ids, write

LISTS = with_column(NODES, "features", X.tolist())
SCALAR = with_column(NODES, "features", X[:, 0].astype(float))
TRAINING = NODES["split"].to_pylist().count("train")


def assert_names(message, *parts):
    assert [part for part in parts if part not in message] == [], message


def every(column, value, table=NODES):
    return with_column(table, column, [value] * len(table))


BAD_NODES = {
    "no id": (NODES.drop_columns("id"), "no column 'id'. It has: features, label, split", "data.columns.id"),
    "no features": (
        NODES.rename_columns(["id", "x", "label", "split"]),
        "no column 'features'",
        "data.columns.features=[a,b,c]",
    ),
    "no label": (NODES.drop_columns("label"), "no column 'label'", "data.columns.label"),
    "no rows": (NODES.slice(0, 0), "has no rows"),
    "two spellings": (NODES.rename_columns(["Id", "features", "ID", "split"]), "any of ['Id', 'ID']"),
    "one name twice": (NODES.append_column("id", NODES["id"]), "two columns named 'id'"),
    "null ids": (
        changed(NODES, "id", {3: None, 8: None}),
        "'id' has null ids in 2 rows (such as row 3, row 8). Remove",
    ),
    "NaN ids": (changed(NODES, "id", {3: np.nan}), "'id' has null ids in 1 row (row 3)"),
    "fractional ids": (changed(NODES, "id", {3: 2.5}), "fractions in 1 row (2.5)", "integers or strings"),
    "rounded ids": (changed(NODES, "id", {3: 2.0**53}), "floats too large to be exact", "as integers"),
    "huge decimal ids": (changed(NODES, "id", {3: Decimal(2**70)}), f"1 row ({2**70})", "as strings"),
    "listed twice": (
        pa.concat_tables([NODES, NODES.slice(7, 1)]),
        "'id' has a node that is listed twice in 1 row (7). Keep one row",
    ),
    "ragged": (
        changed(LISTS, "features", {0: [1.0], 200: []}),
        "'features' has ragged vectors, whose length is not 8, in 2 rows (such as node 0, node 200). Make",
    ),
    "null vector": (changed(LISTS, "features", {5: None}), "null vectors in 1 row (node 5)", "zeros"),
    "null fixed-size vector": (
        changed(NODES, "features", {5: None}, NODES["features"].type),
        "null vectors in 1 row (node 5)",
    ),
    "empty vectors": (with_column(NODES, "features", pa.array([[]] * 300, pa.list_(pa.int8()))), "empty"),
    "not finite": (
        changed(LISTS, "features", {n: [v] * 8 for n, v in enumerate([np.nan, None, -np.inf, 1e300])}),
        "'features' has NaN, null or infinite values in 4 rows (such as node 0, node 1, node 2, node 3)",
    ),
    "infinite scalar": (changed(SCALAR, "features", {9: np.inf}), "infinite", "1 row (node 9)", "null"),
    "durations": (every("features", timedelta(1)), "'features' has type duration", "Convert"),
    "-1 label": (
        with_column(every("split", "train"), "label", [-1, 0, 1, 2] * 75),
        "'label' has -1 beside 0..2 in 75 training rows",
        "data.target=classes",
    ),
    "-100 label": (with_column(NODES, "label", [-100.0, 1, 2] * 100), "-100 beside 1..2", "data.target"),
    "distinct labels": (
        with_column(NODES, "label", range(300)),
        f"'label' has {TRAINING} distinct numbers in {TRAINING} training rows",
        "data.target=classes",
    ),
    "fractional labels": (changed(NODES, "label", {4: 0.5}), "'label' has fractions in 1 row (0.5)"),
    "struct labels": (every("label", {"a": 1}), "'label' has type struct", "A label is a class"),
    "labels that are not text": (every("label", b"caf\xe9"), "'label' has bytes that are not UTF-8", "300"),
    "unknown split": (
        changed(NODES, "split", {1: "holdout", 2: "holdout", 3: "trian"}),
        "'split' has unknown splits in 3 rows (such as 'holdout', 'trian'). Use train, val, test or null.",
    ),
    "numbered splits": (every("split", 0), "'split' has type int64. Use train, val, test or null."),
}
BAD_EDGES = {
    "no src": (EDGES.rename_columns(["from", "to"]), "no column 'src'. It has: from, to", "data.columns.src"),
    "null ids": (changed(EDGES, "dst", {1400: None}), "'dst' has null ids in 1 row (row 1400)"),
    "unknown nodes": (
        changed(EDGES, "src", {0: 999, 1: 999, 2: -4}),
        "'src' has ids of unknown nodes in 3 rows (such as 999, -4)",
        "data.unknown_nodes to drop or add",
    ),
    "text beside integers": (
        with_column(EDGES, "dst", EDGES["dst"].cast(pa.string())),
        "'dst' is string, but 'id' in",
        "nodes.parquet is int64",
    ),
}


@pytest.mark.parametrize("case", BAD_NODES)
def test_a_bad_nodes_table_is_refused(jobs, case):
    nodes, *parts = BAD_NODES[case]
    assert_names(jobs.refusal(nodes=nodes), "nodes.parquet", *parts)


@pytest.mark.parametrize("case", BAD_EDGES)
def test_a_bad_edges_table_is_refused(jobs, case):
    edges, *parts = BAD_EDGES[case]
    assert_names(jobs.refusal(edges=edges), "edges.parquet", *parts)


@pytest.mark.parametrize("unknown_nodes", ["drop", "add"])
def test_null_ends_are_refused_even_where_unknown_nodes_are_not(jobs, unknown_nodes):
    message = jobs.refusal(f"data.unknown_nodes={unknown_nodes}", edges=BAD_EDGES["null ids"][0])
    assert "'dst' has null ids in 1 row" in message


@pytest.mark.parametrize(
    ("setting", "nodes", "reason"),
    [
        ("data.columns.features=[features,label]", NODES, "label column 'label', which would leak"),
        ("data.columns.features=[features,Split]", NODES, "split column 'split', which would leak"),
        ("data.columns.split=fold", NODES, "no column 'fold'"),
        ("data.columns.categorical=features", SCALAR, "fractions in 300 rows"),
        ("data.columns.categorical=features", NODES, "Take it out of data.columns.categorical"),
        ("data.precision=fp16", changed(SCALAR, "features", {2: 1e5}), "1 row (node 2). Set data.precision"),
        ("data.nodes=[]", NODES, "data.nodes is not set"),
        ("seed=0", every("label", 1), "only the label 1"),
        ("seed=0", every("label", None), "no labelled node"),
        ("seed=0", every("split", "test"), "no labelled node"),
    ],
)
def test_settings_that_do_not_suit_the_table_are_refused(jobs, setting, nodes, reason):
    assert reason in jobs.refusal(setting, nodes=nodes)


def test_bad_rows_are_counted_over_all_files_with_examples_from_the_one_named(jobs, tmp_path):
    nodes = changed(NODES, "id", dict.fromkeys([110, 111, 250]))
    for part in range(3):
        write(nodes.slice(100 * part, 100), tmp_path / "nodes" / f"{part}.parquet", row_group_size=7)
    message = jobs.refusal(f"data.nodes={tmp_path}/nodes")
    assert "1.parquet and other files: column 'id' has null ids in 3 rows (such as row 10, row 11)" in message


def test_a_long_id_is_cut_short_in_a_message(jobs):
    nodes, edges = renamed_ids(pa.array(["x" * 100_000, *map(str, range(1, 300))]))
    assert len(jobs.refusal(nodes=nodes.slice(1), edges=edges)) < 1000


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (NODES.drop_columns("split"), "b.parquet has no column 'split'"),
        (every("label", "x"), "a.parquet but string in"),
        (with_column(NODES, "features", vector_column(X[:, :5])), "b.parquet: column 'features' has ragged"),
    ],
    ids=["columns", "types", "widths"],
)
def test_parts_that_disagree_are_refused(jobs, tmp_path, other, reason):
    write(NODES.slice(0, 100), tmp_path / "nodes" / "a.parquet")
    write(other.slice(100), tmp_path / "nodes" / "b.parquet")
    assert reason in jobs.refusal(f"data.nodes={tmp_path}/nodes")


@pytest.mark.parametrize("name", ["absent.parquet", "*.pq", "absent/*.parquet", "empty"])
def test_a_path_without_files_is_refused(jobs, tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "_SUCCESS").touch()
    assert f"data.edges: no files at {tmp_path}/{name}." in jobs.refusal(f"data.edges={tmp_path}/{name}")


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: b"src,dst\n0,1\n",
        lambda content: content[:4] + bytes(200) + content[204:],
        lambda content: content[:500] + bytes(8) + content[508:],
    ],
    ids=["truncated", "empty", "csv", "page header", "page content"],
)
def test_a_file_that_is_not_whole_parquet_is_refused(jobs, tmp_path, damage):
    write(EDGES, tmp_path / "edges" / "good.parquet")
    bad = Path(write(EDGES, tmp_path / "edges" / "bad.parquet", write_page_checksum=True))
    bad.write_bytes(damage(bad.read_bytes()))
    assert f"{bad} is not a whole, readable Parquet file" in jobs.refusal({"data.edges": bad.parent})


def test_a_broken_link_is_refused(jobs, tmp_path):
    write(EDGES, tmp_path / "edges" / "good.parquet")
    (tmp_path / "edges" / "gone.parquet").symlink_to("nowhere")
    assert "gone.parquet" in jobs.refusal({"data.edges": tmp_path / "edges"})


@pytest.mark.parametrize("form", ["nodes", "nodes/*/*.parquet"])
@pytest.mark.parametrize("where", ["nodes", "nodes/day=1"])
def test_a_half_written_export_is_refused_unless_allowed(jobs, clean, tmp_path, form, where):
    write(NODES, tmp_path / "nodes" / "day=1" / "part.parquet")
    write(NODES, tmp_path / where / "_temporary" / "part.parquet")
    setting = f"data.nodes={tmp_path}/{form}"
    assert_names(jobs.refusal(setting), f"{where} holds a _temporary folder", "data.allow_incomplete=true")
    assert jobs.shards(setting, "data.allow_incomplete=true") == clean


def test_a_table_that_changes_while_it_is_read_is_refused(jobs, tmp_path, monkeypatch):
    file, read_nodes = tmp_path / "nodes.parquet", passes.Passes.read_nodes
    monkeypatch.setattr(passes.Passes, "read_nodes", lambda self: (read_nodes(self), write(NODES[1:], file)))
    assert "data.nodes changed while it was being read" in jobs.refusal({"data.nodes": write(NODES, file)})


def test_a_delta_table_is_refused(jobs, tmp_path):
    write(NODES, tmp_path / "nodes" / "part.parquet")
    (tmp_path / "nodes" / "_delta_log").mkdir()
    assert "Export it as plain Parquet" in jobs.refusal(f"data.nodes={tmp_path}/nodes")


def test_features_over_the_limit_of_width_are_refused(jobs):
    nodes = with_column(NODES.slice(0, 2), "features", vector_column(np.zeros((2, 100_001))))
    assert "100,001 wide, and the limit is 100,000" in jobs.refusal(nodes=nodes)


def test_too_many_classes_are_refused(jobs):
    column, limit = "label", 10_000
    nodes, edges = make_tables(nodes=limit + 1, features=1)
    nodes = with_column(nodes, column, nodes["id"].cast(pa.string()))
    message = jobs.refusal(nodes=nodes, edges=edges)
    assert_names(message, f"nodes.parquet: column '{column}' has over {limit:,} distinct", "such as '0'")


@pytest.mark.parametrize(
    ("module", "constant", "limit", "reason"),
    [
        (inputs, "MAX_NODES", 299, "data.nodes has 300 rows, and the limit is 299"),
        (inputs, "MAX_EDGES", 1499, "data.edges has 1,500 rows, and the limit is 1,499"),
        (passes, "MAX_NODES", 300, "301 nodes, and the limit is 300"),
    ],
)
def test_too_many_nodes_or_edges_are_refused(jobs, monkeypatch, module, constant, limit, reason):
    monkeypatch.setattr(module, constant, limit)
    assert reason in jobs.refusal("data.unknown_nodes=add", edges=changed(EDGES, "src", {0: 300}))


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (with_column(NODES, "features", vector_column(X[:, :5])), "'features' (5 wide), but the model was"),
        (every("features", "a"), "'features' has text that is no vector like the others"),
        (BAD_NODES["not finite"][0], "NaN"),
    ],
    ids=["width", "kind", "values"],
)
def test_a_model_refuses_other_features_and_writes_no_predictions(jobs, tmp_path, nodes, reason):
    run, _ = jobs.train()
    with pytest.raises(lgcn_dist.InputError) as error:
        lgcn_dist.predict(
            run, {"data.nodes": write(nodes, tmp_path / "later.parquet")}, output=tmp_path / "out"
        )
    assert_names(str(error.value), "later.parquet", reason)
    assert not (tmp_path / "out").exists()


def test_a_mended_table_trains_into_the_output_that_was_refused(jobs, tmp_path):
    output = {"output": tmp_path / "run"}
    jobs.refusal(output, edges=BAD_EDGES["unknown nodes"][0])
    assert jobs.train(output)[1] == jobs.train()[1]
