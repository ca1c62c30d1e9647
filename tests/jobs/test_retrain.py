import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pyarrow.parquet as pq
import pytest

import lgcn_dist
from lgcn_dist import InputError, LgcnError, TryLater
from lgcn_dist.jobs import train as train_job
from lgcn_dist.jobs.retraining import retrain as retrain_job
from lgcn_dist.jobs.retraining.model_folder import ModelFolder
from lgcn_dist.training import seen
from tests.graphs import make_tables, read_predictions, vector_column, with_column, write_tables
from tests.jobs.days import LENIENT, QUICK, day, tables_of

pytestmark = pytest.mark.usefixtures("short_pulse")


def test_five_days_of_a_growing_graph(tmp_path, monkeypatch):
    models = tmp_path / "models"

    def play(data):
        return lgcn_dist.retrain(data, QUICK, "train.steps=60", output=models)

    monday = day(tmp_path, 600)
    first = play(monday)
    assert (first["status"], first["version"], first["start"]) == ("promoted", 1, "cold")

    tuesday = play(write_tables(tmp_path / "copy", *tables_of(600)))
    assert (tuesday["status"], tuesday["version"]) == ("unchanged", 1)

    wednesday = write_tables(tmp_path / "wednesday", *tables_of(800, classes="abcd"))
    second = play(wednesday)
    assert (second["status"], second["version"], second["start"]) == ("promoted", 2, "warm")
    assert second["candidate"]["accuracy"] > second["current"]["accuracy"] + 0.1
    assert lgcn_dist.evaluate(models)["classes"] == ["b", "c", "d", "a"]

    nodes, edges = tables_of(850, classes="abcd")
    noise = vector_column(np.random.default_rng(0).normal(size=(len(nodes), 8)))
    with pytest.raises(InputError, match=r"constant answer scores 0\.2.*accuracy was .*, and is now 0\.2"):
        play(write_tables(tmp_path / "thursday", with_column(nodes, "features", noise), edges))
    assert lgcn_dist.evaluate(models)["val"] == pytest.approx(second["candidate"])

    friday, train = write_tables(tmp_path / "friday", *tables_of(900, classes="abcd")), retrain_job.train

    def train_beside_a_second_round(*args):
        with pytest.raises(TryLater, match="in use"):
            play(friday)
        assert lgcn_dist.predict(models, friday, output=tmp_path / "during")["model_version"] == 2
        return train(*args)

    monkeypatch.setattr(retrain_job, "train", train_beside_a_second_round)
    assert (play(friday)["version"], play(friday)["status"]) == (3, "unchanged")
    history = ModelFolder(str(models)).history()
    assert [record.status for record in history] == ["promoted", "promoted", "promoted"]
    assert history[-1].state.last_round.lineage == [1, 2]
    assert json.loads((models / "status.json").read_text())["outcome"] == "done"


def test_a_warm_start_needs_at_most_a_third_of_the_steps(tmp_path):
    settings = QUICK | {"train.steps": 100, "train.eval_every": 1, "train.patience": None}
    lgcn_dist.retrain(day(tmp_path, 1000), settings, "train.eval_every=10", output=tmp_path / "models")
    today = day(tmp_path, 1100)
    cold = lgcn_dist.train(today, settings, output=tmp_path / "cold")
    steps = f"train.steps={cold['best_step'] // 3}"
    warm = lgcn_dist.retrain(today, settings, steps, output=tmp_path / "models")
    assert warm["start"] == "warm"
    assert warm["candidate"]["accuracy"] >= cold["val"]["accuracy"]


def test_unchanged_loads_neither_torch_nor_ray_and_reports_the_age(models, tmp_path):
    data = day(tmp_path, 600)
    for file in data.values():
        os.utime(file, (time.time() - 7200,) * 2)
    settings = [f"{key}={value}" for key, value in (data | LENIENT).items()]
    command = ["-X", "importtime", "-m", "lgcn_dist", "retrain", "--json", f"output={models}", *settings]
    done = subprocess.run([sys.executable, *command, "cluster.workers=2"], capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["version"]) == (0, "unchanged", 1)
    assert 7200 <= result["input_age"] < 7800
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported and not imported & {"torch", "ray"}


def test_a_rollback_stands_until_the_input_changes(models, tmp_path):
    with pytest.raises(InputError, match="no earlier version"):
        lgcn_dist.rollback(models)
    before, second = lgcn_dist.evaluate(models), write_tables(tmp_path / "b", *tables_of(700, "abcd"))
    lgcn_dist.retrain(second, LENIENT, output=models)
    assert lgcn_dist.rollback(models) == {"status": "rolled_back", "version": 1, "withdrawn": 2}
    again = lgcn_dist.retrain(second, LENIENT, "retrain.tolerance=2", output=models)
    assert (again["status"], again["version"]) == ("unchanged", 1)
    assert lgcn_dist.evaluate(models) == before
    assert lgcn_dist.retrain(day(tmp_path, 800), LENIENT, output=models)["version"] == 3
    assert lgcn_dist.evaluate(models)["classes"] == ["b", "c", "d", "a"]


def test_a_damaged_version_is_named_and_can_be_rolled_back(models, tmp_path):
    lgcn_dist.retrain(day(tmp_path, 700), LENIENT, output=models)
    max(models.glob("versions/*/model/*/model.safetensors")).write_bytes(b"ruined")
    with pytest.raises(LgcnError, match=r"damaged.*rollback"):
        lgcn_dist.evaluate(models)
    lgcn_dist.rollback(models)
    assert lgcn_dist.evaluate(models)["model_version"] == 1


def test_predict_needs_tables_and_spares_the_folder(models, tmp_path):
    data = day(tmp_path, 700)
    with pytest.raises(InputError, match=r"data\.edges and data\.nodes"):
        lgcn_dist.predict(models, output=tmp_path / "out")
    with pytest.raises(InputError, match="overlaps"):
        lgcn_dist.predict(models, data, output=models / "versions", overwrite=True)
    assert lgcn_dist.predict(models, data, output=tmp_path / "out")["model_version"] == 1
    assert len(read_predictions(tmp_path / "out")) == len(tables_of(700)[0])


def test_the_gate_leaves_out_what_ancestors_trained_on(models, tmp_path, monkeypatch):
    monkeypatch.setattr(seen, "_MOST_SMALL_FILES", 1)
    nodes, edges = tables_of(600)
    trained = np.array(nodes["split"].to_pylist()) == "train"
    for seed in range(3):
        split = np.random.default_rng(seed).choice(["train", "val"], len(nodes), p=[0.3, 0.7])
        data = write_tables(tmp_path / str(seed), with_column(nodes, "split", split), edges)
        result = lgcn_dist.retrain(data, LENIENT, "retrain.min_validation=1", "retrain.keep=2", output=models)
        assert result["examples"] == ((split == "val") & ~trained).sum()
        trained |= split == "train"
    assert len(list(models.glob("versions/*"))) == 2
    assert len(ModelFolder(str(models)).current().info.seen) == 1


def test_too_little_validation_data_is_refused_and_the_candidate_kept(models, tmp_path, monkeypatch):
    data = day(tmp_path, 700)
    with pytest.raises(InputError, match=r"retrain\.min_validation is 5,000"):
        lgcn_dist.retrain(data, LENIENT, "retrain.min_validation=5000", output=models)
    assert lgcn_dist.evaluate(models)["model_version"] == 1
    assert json.loads((models / "status.json").read_text())["retry"] is False
    monkeypatch.setattr(train_job, "assemble_team", None)  # it must not train again
    result = lgcn_dist.retrain(data, LENIENT, output=models)
    assert (result["version"], result["start"]) == (2, "warm")


def test_a_rejection_is_repeated_until_the_tolerance_changes(models, tmp_path):
    data, idle = day(tmp_path, 700), QUICK | {"retrain.warm_start": False, "train.lr": 1e-9}
    statuses = [lgcn_dist.retrain(data, idle, output=models)["status"] for _ in range(2)]
    assert statuses == ["rejected", "unchanged"]
    assert lgcn_dist.retrain(data, idle, "retrain.tolerance=1", output=models)["status"] == "promoted"


def test_other_features_or_another_model_start_cold(models, tmp_path):
    nodes, edges = tables_of(700)
    wider = write_tables(tmp_path / "wider", with_column(nodes, "size", np.arange(len(nodes))), edges)
    other = lgcn_dist.retrain(wider, LENIENT, "model.hidden_channels=8", output=models)
    assert (other["start"], other["version"]) == ("cold", 2) and other["current"]
    result = lgcn_dist.retrain(wider, LENIENT, "data.columns.features=[features,size]", output=models)
    assert (result["start"], result["version"], result["current"]) == ("cold", 3, {})


def test_another_target_is_refused(models, tmp_path):
    with pytest.raises(InputError, match="none in common"):
        lgcn_dist.retrain(write_tables(tmp_path / "in", *make_tables(600, 5000)), LENIENT, output=models)


def test_a_table_that_shrank_by_over_a_fifth_is_refused(models, tmp_path):
    nodes, edges = tables_of(600)
    short = write_tables(tmp_path / "short", nodes, edges[: len(edges) * 79 // 100])
    with pytest.raises(InputError, match=r"data\.edges shrank.*allow_incomplete"):
        lgcn_dist.retrain(short, LENIENT, output=models)
    assert lgcn_dist.retrain(short, LENIENT, "data.allow_incomplete=true", output=models)["version"] == 2
    assert lgcn_dist.retrain(short, LENIENT, output=models)["status"] == "unchanged"


def as_parts(folder, size, success):
    (folder / "edges" / "kind=a").mkdir(parents=True)
    data = day(folder, size)
    shutil.move(data["data.edges"], folder / "edges" / "kind=a" / "part-0.parquet")
    if success:
        (folder / "edges" / "_SUCCESS").touch()
    return data | {"data.edges": str(folder / "edges")}


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet"])
def test_a_table_that_lost_its_success_file_is_refused(models, tmp_path, pattern):
    whole, marked_not = as_parts(tmp_path / "a", 650, True), as_parts(tmp_path / "b", 700, False)
    for data in (whole, marked_not):
        data["data.edges"] += pattern
    lgcn_dist.retrain(whole, LENIENT, output=models)
    with pytest.raises(InputError, match=r"data\.edges had a _SUCCESS.*allow_incomplete"):
        lgcn_dist.retrain(marked_not, LENIENT, output=models)
    assert lgcn_dist.retrain(marked_not, LENIENT, "data.allow_incomplete=true", output=models)["version"] == 3


@pytest.mark.parametrize(("part", "message"), [("part-0", "changed while"), ("part-1", "gained files")])
def test_input_that_changes_while_it_is_read_is_refused(models, tmp_path, monkeypatch, part, message):
    data, train = as_parts(tmp_path, 700, False), retrain_job.train

    def train_as_the_export_goes_on(*args):
        pq.write_table(tables_of(700)[1][:100], f"{data['data.edges']}/kind=a/{part}.parquet")
        return train(*args)

    monkeypatch.setattr(retrain_job, "train", train_as_the_export_goes_on)
    with pytest.raises(InputError, match=message):
        lgcn_dist.retrain(data, LENIENT, output=models)
    assert lgcn_dist.evaluate(models)["model_version"] == 1


def test_a_folder_with_other_things_is_not_made_a_model_folder(tmp_path, small_data):
    (tmp_path / "versions").mkdir()
    with pytest.raises(InputError, match="not a model folder"):
        lgcn_dist.retrain(small_data, output=tmp_path)
    with pytest.raises(InputError, match="not a model folder"):
        lgcn_dist.rollback(tmp_path)
    assert os.listdir(tmp_path) == ["versions"]
