"""However the same tables are cut into files, the prepared graph is the same."""

import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from lgcn_dist.graph.build import plan
from tests.graphs import with_column
from tests.tables.helpers import EDGES, NODES, write


def write_parts(table, folder, rows=70):
    starts = range(0, len(table), rows)
    return [write(table.slice(start, rows), folder / f"part-{start}.parquet") for start in starts]


def test_a_spark_folder_is_one_table(jobs, clean, tmp_path):
    nodes, edges = tmp_path / "nodes", tmp_path / "edges"
    for split, kind in (("train", pa.int16()), ("val", pa.int32()), ("test", pa.int64())):
        part = NODES.filter(pc.field("split") == split).drop_columns("split")
        for name in ("id", "label"):
            part = with_column(part, name, part[name].cast(kind))
        write_parts(part, nodes / "day=2024-01-01" / f"split={split}")
    write_parts(EDGES, edges, 400)
    for folder, table in ((nodes, NODES), (edges, EDGES)):
        write(table.slice(0, 0), folder / "part-empty.snappy.parquet")
        write(pa.table({}), folder / "part-no-schema.parquet")
        (folder / "_SUCCESS").touch()
        (folder / ".part-0.parquet.crc").write_bytes(b"crc")
    assert jobs.shards(f"data.nodes={nodes}", f"data.edges={edges}/") == clean


def test_folders_of_whole_numbers_are_integer_labels_and_the_default_folder_is_null(jobs, tmp_path):
    for label, name in enumerate(["0", "1", "__HIVE_DEFAULT_PARTITION__"]):
        part = NODES.filter(pc.field("label") == label).drop_columns("label")
        write(part, tmp_path / "nodes" / f"label={name}" / "part.parquet")
    manifest = jobs.graph(f"data.nodes={tmp_path}/nodes").manifest
    labels = [None if label == 2 else label for label in NODES["label"].to_pylist()]
    assert manifest.labels.classes == [0, 1]
    assert manifest.shards == jobs.shards(nodes=with_column(NODES, "label", labels))


@pytest.mark.parametrize("partitions", [1, 3])
def test_the_order_of_rows_and_files_does_not_matter(jobs, tmp_path, partitions):
    random, shards = np.random.default_rng(1), f"data.partitions={partitions}"
    files = {
        f"data.{name}": write_parts(table.take(random.permutation(len(table))), tmp_path / name)[::-1]
        for name, table in (("nodes", NODES), ("edges", EDGES))
    }
    assert jobs.shards(files, shards) == jobs.shards(shards)


def test_cutting_the_work_into_many_buckets_changes_nothing(jobs, tmp_path, monkeypatch):
    whole = jobs.graph().manifest
    monkeypatch.setattr(plan, "_LARGEST_BUCKET", 3000)
    nodes = write(NODES, tmp_path / "nodes.parquet", row_group_size=17)
    edges = write(EDGES, tmp_path / "edges.parquet", row_group_size=100)
    cut = jobs.graph({"data.nodes": nodes, "data.edges": edges}).manifest
    assert (cut.shards, cut.features, cut.cleaned) == (whole.shards, whole.features, whole.cleaned)


@pytest.mark.parametrize(
    "form",
    [
        "{0}/nodes/*/*.parquet",
        "{0}/nodes/**/*.parquet",
        "{0}/nodes/*",
        "{0}/no?es",
        "file://{0}/nodes",
        "[{0}/nodes/a,{0}/nodes/b]",
        "[{0}/nodes/b, '{0}/nodes/a/*.parquet', {0}/nodes/a/part-0.parquet]",
    ],
)
def test_globs_and_lists_find_each_file_once(jobs, clean, tmp_path, form):
    write_parts(NODES.slice(0, 100), tmp_path / "nodes" / "a")
    write_parts(NODES.slice(100), tmp_path / "nodes" / "b")
    (tmp_path / "nodes" / "_SUCCESS").touch()
    assert jobs.shards("data.nodes=" + form.format(tmp_path)) == clean


@pytest.mark.parametrize("name", ["nodes [v2]", "données 100%", "_staging", "day=1"])
def test_a_named_folder_may_have_any_name(jobs, clean, tmp_path, name):
    write_parts(NODES, tmp_path / name)
    assert jobs.shards({"data.nodes": tmp_path / name}) == clean


@pytest.mark.parametrize("form", ["links", "links/*", "latest"])
def test_symlinked_files_and_folders_are_followed(jobs, clean, tmp_path, form):
    write_parts(NODES.slice(100), tmp_path / "real")
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "folder").symlink_to(tmp_path / "real")
    (tmp_path / "links" / "file.parquet").symlink_to(write(NODES.slice(0, 100), tmp_path / "blob"))
    (tmp_path / "latest").symlink_to("links")
    (tmp_path / "edges.parquet").symlink_to(write(EDGES, tmp_path / "other-blob"))
    assert jobs.shards(f"data.nodes={tmp_path}/{form}", f"data.edges={tmp_path}/edges.parquet") == clean


@pytest.mark.parametrize("form", ["nodes", "nodes/", "nodes/*.parquet"])
def test_tables_may_be_on_another_file_system(jobs, clean, form):
    root = f"memory://{uuid.uuid4().hex}"
    for name, table in (("nodes/0", NODES.slice(0, 99)), ("nodes/1", NODES.slice(99)), ("edges", EDGES)):
        with fsspec.open(f"{root}/{name}.parquet", "wb") as file:
            pq.write_table(table, file)
    fsspec.filesystem("memory").pipe(f"{root}/nodes/_SUCCESS", b"")
    assert jobs.shards(f"data.nodes={root}/{form}", f"data.edges={root}/edges.parquet") == clean


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip", "version": "1.0"},
        {"compression": "zstd", "data_page_version": "2.0", "write_page_checksum": True},
        {"store_schema": False, "use_compliant_nested_type": False, "write_statistics": False},
        {"row_group_size": 1},
    ],
)
def test_the_writer_s_options_do_not_matter(jobs, clean, tmp_path, options):
    assert jobs.shards({"data.nodes": write(NODES, tmp_path / "nodes.parquet", **options)}) == clean


def test_column_names_match_in_any_letter_case(jobs, clean):
    nodes = NODES.rename_columns(["ID", "Features", "LABEL ", "Split"])
    assert jobs.shards(nodes=nodes, edges=EDGES.rename_columns(["SRC", "Dst"])) == clean


def test_columns_may_have_other_names_and_others_are_ignored(jobs, clean):
    names = {"id": "user.id", "features": "x", "label": "no", "split": "007", "src": "from", "dst": "to"}
    nodes = with_column(NODES.rename_columns(list(names.values())[:4]), "label", [{"a": 1}] * len(NODES))
    edges = with_column(EDGES.rename_columns(["from", "to"]), "weight", [-1.0] * len(EDGES))
    settings = [f"data.columns.{role}={name}" for role, name in names.items()]
    assert jobs.shards(*settings, nodes=nodes, edges=edges) == clean
