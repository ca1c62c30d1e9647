import errno
import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

import lgcn_dist
from lgcn_dist import InputError
from lgcn_dist.jobs.saved_run import SavedRun
from lgcn_dist.storage import Location
from lgcn_dist.tables import predictions
from lgcn_dist.training import inference
from tests.graphs import (
    make_tables,
    matrix_of,
    read_predictions,
    snapshot,
    vector_column,
    with_column,
    write_tables,
)


@pytest.fixture(scope="module")
def run(tmp_path_factory, small_data):
    run = tmp_path_factory.mktemp("run")
    lgcn_dist.train(small_data, "train.steps=20", output=run)
    return run


def test_one_row_a_node_in_several_parts_then_the_manifest(run, tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "_PART_BYTES", 2000)
    monkeypatch.setattr(inference, "_CHUNK_BYTES", 100_000)
    result = lgcn_dist.predict(run, output=tmp_path)
    table, manifest = read_predictions(tmp_path), json.loads((tmp_path / "_manifest.json").read_text())
    assert table.column_names == ["id", "prediction", "probabilities"]
    assert table["id"].to_pylist() == list(range(300))
    assert len(list(tmp_path.glob("part-*"))) > 1
    assert manifest.items() >= result.items()
    assert (manifest["rows"], manifest["classes"]) == (300, [0, 1, 2])
    assert (tmp_path / "_SUCCESS").exists()


def test_one_and_three_shards_agree(run, tmp_path):
    for shards in (1, 3):
        lgcn_dist.predict(run, f"data.partitions={shards}", output=tmp_path / str(shards))
    one, three = (matrix_of(read_predictions(tmp_path / name)["probabilities"]) for name in "13")
    np.testing.assert_allclose(one, three, rtol=0, atol=1e-5)
    assert len(list(run.glob("graphs/*-p3"))) == 1


def test_a_retry_leaves_no_row_twice(run, tmp_path):
    lgcn_dist.predict(run, output=tmp_path)
    (part,) = tmp_path.glob("part-*")
    shutil.copy(part, str(part).replace("-0000-", "-0001-"))  # as a killed attempt with two workers leaves
    for name in ("_SUCCESS", "_manifest.json"):
        (tmp_path / name).unlink()
    lgcn_dist.predict(run, output=tmp_path)
    assert len(read_predictions(tmp_path)) == 300


def test_a_retry_goes_on_after_a_kill_while_the_manifest_was_written(run, tmp_path, monkeypatch):
    replace, out = os.replace, tmp_path / "out"

    def copy_then_replace(draft, file):
        if file.endswith("_manifest.json"):
            shutil.copytree(out, tmp_path / "killed")
        replace(draft, file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_then_replace)
        lgcn_dist.predict(run, output=out)
    lgcn_dist.predict(run, output=tmp_path / "killed")
    assert sorted(os.listdir(tmp_path / "killed")) == sorted(os.listdir(out))


def test_vectors_that_are_pruned_meanwhile_give_way_to_a_newer_model(small_data, tmp_path, monkeypatch):
    settings = small_data | {"model.node_embedding": 4, "train.eval_every": 100, "output": tmp_path / "run"}
    lgcn_dist.train(settings, "train.steps=2")
    perform = SavedRun.perform

    def train_on_then_perform(*args):
        lgcn_dist.train(settings, "train.steps=4")
        return perform(*args)

    older = lgcn_dist.evaluate(tmp_path / "run")["model_version"]
    monkeypatch.setattr(SavedRun, "perform", train_on_then_perform)
    result = lgcn_dist.predict(tmp_path / "run", output=tmp_path / "out")
    assert older != result["model_version"] == lgcn_dist.evaluate(tmp_path / "run")["model_version"]
    assert len(read_predictions(tmp_path / "out")) == 300


def test_overwrite_replaces_other_predictions_and_nothing_else(run, tmp_path):
    lgcn_dist.predict(run, output=tmp_path)
    with pytest.raises(InputError, match=r"other predictions.*--overwrite"):
        lgcn_dist.predict(run, output=tmp_path, embeddings=True)
    lgcn_dist.predict(run, output=tmp_path, embeddings=True, overwrite=True)
    assert read_predictions(tmp_path)["embedding"].length() == 300 and len(os.listdir(tmp_path)) == 3
    (tmp_path / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        lgcn_dist.predict(run, output=tmp_path, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("full_at", [".parquet", "_manifest.json", "_SUCCESS"])
def test_a_full_disk_leaves_older_predictions_alone(run, tmp_path, monkeypatch, full_at):
    lgcn_dist.predict(run, output=tmp_path)
    before, real_open = snapshot(tmp_path), Location.open

    def open_on_a_full_disk(file, mode="rb", **options):
        if mode == "wb" and full_at in file.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(file, mode, **options)

    monkeypatch.setattr(Location, "open", open_on_a_full_disk)
    with pytest.raises(OSError, match="the disk is full"):
        lgcn_dist.predict(run, output=tmp_path, embeddings=True, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("link", [False, True])
def test_overwrite_keeps_predictions_that_are_the_input(run, small_data, tmp_path, link):
    out = tmp_path / "out"
    lgcn_dist.predict(run, output=out)
    (part,) = out.glob("part-*")
    shutil.copy(small_data["data.nodes"], part)
    (tmp_path / "nodes").mkdir()
    (tmp_path / "nodes" / "a.parquet").symlink_to(part)
    before, nodes = snapshot(out), tmp_path / ("nodes" if link else "ou*/part-*")
    with pytest.raises(InputError, match="overlaps the table"):
        lgcn_dist.predict(run, f"data.nodes={nodes}", output=out, embeddings=True, overwrite=True)
    assert snapshot(out) == before


@pytest.mark.parametrize("scores", [[0.5, np.nan, 1.0], [[0.5], [1.0, np.inf], []]])
def test_predictions_that_are_not_finite_are_refused(tmp_path, scores):
    batch = pa.record_batch({"id": ["a", "b", "c"], "scores": scores})
    with pytest.raises(InputError, match=r"'scores' is NaN or infinite in at least 1 .* id is \['b'\]"):
        predictions.PredictionFolder(Location.of(tmp_path), "0" * 12).write_parts(0, [batch])


def test_a_huge_feature_gives_finite_predictions_or_none(run, tmp_path):
    nodes, edges = make_tables()
    x = matrix_of(nodes["features"])
    x[7] = 3e38
    tables = write_tables(tmp_path, with_column(nodes, "features", vector_column(x)), edges)
    try:
        lgcn_dist.predict(run, tables, "data.allow_shift=true", output=tmp_path / "out")
    except lgcn_dist.LgcnError as error:
        assert "NaN or infinite" in str(error) and not snapshot(tmp_path / "out")
    else:
        assert np.isfinite(matrix_of(read_predictions(tmp_path / "out")["probabilities"])).all()


def test_overwrite_never_deletes_the_run_or_the_input(run, small_data):
    before = snapshot(run)
    graph = next(run.glob("graphs/*"))
    for folder in (run, run.parent, run / "model", graph, os.path.dirname(small_data["data.nodes"])):
        with pytest.raises(InputError, match="Choose another folder"):
            lgcn_dist.predict(run, output=folder, overwrite=True)
    assert snapshot(run) == before


def test_bad_input_leaves_older_predictions_alone(run, tmp_path):
    lgcn_dist.predict(run, output=tmp_path / "out")
    before, (nodes, edges) = snapshot(tmp_path / "out"), make_tables()
    with pytest.raises(InputError, match="unknown nodes"):
        lgcn_dist.predict(
            run, write_tables(tmp_path, nodes[5:], edges), output=tmp_path / "out", overwrite=True
        )
    assert snapshot(tmp_path / "out") == before


def test_a_moved_run_works_without_its_tables(tmp_path):
    result = lgcn_dist.train(
        write_tables(tmp_path / "in", *make_tables()), "train.steps=5", output=tmp_path / "a"
    )
    shutil.rmtree(tmp_path / "in")
    assert lgcn_dist.evaluate(shutil.move(tmp_path / "a", tmp_path / "b"))["test"] == result["test"]


def test_settings_that_training_fixed_are_refused(run):
    with pytest.raises(InputError, match=r"model\.k was fixed"):
        lgcn_dist.evaluate(run, "model.k=3")
