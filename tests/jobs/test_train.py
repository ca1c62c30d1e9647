import json
import os
import signal

import numpy as np
import pytest
import safetensors.numpy
import torch
import yaml

import lgcn_dist
from lgcn_dist import InputError, LgcnError
from lgcn_dist.errors import Interrupted
from lgcn_dist.jobs import driver
from lgcn_dist.tasks.node import NodeTask
from lgcn_dist.training.worker import Worker
from tests.graphs import best_weights, last_checkpoint, make_tables, snapshot, with_column, write_tables

SAMPLED = {
    "sampler": {"batch_size": 32, "fanout": 4, "max_nodes": 200},
    "train": {"steps": 45, "eval_every": 10, "checkpoint_every": 20},
    "model.input_dropout": 0.1,
    "data.partitions": 2,
}


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, small_data):
    run = tmp_path_factory.mktemp("unbroken")
    lgcn_dist.train(small_data, SAMPLED, output=run)
    return run


def assert_same_run(run, other):
    assert (run / "result.json").read_text() == (other / "result.json").read_text()
    assert best_weights(run) == best_weights(other)
    assert last_checkpoint(run).weights == last_checkpoint(other).weights
    assert last_checkpoint(run).optimizer == last_checkpoint(other).optimizer


def after_step(monkeypatch, step, action):
    real = driver.Driver._take_steps

    def take_steps(self):
        self._steps_per_call = 1
        real(self)
        if self._step == step:
            action()

    monkeypatch.setattr(driver.Driver, "_take_steps", take_steps)


def crash():
    raise RuntimeError("crash")


def test_the_run_folder(unbroken):
    result, lines = json.loads((unbroken / "result.json").read_text()), metrics(unbroken)
    assert result["steps"] == 45
    assert result["classes"] == [0, 1, 2]
    assert result["test"]["accuracy"] > 0.8
    assert [line["step"] for line in lines] == [10, 20, 30, 40, 45]
    assert sorted(line["elapsed"] for line in lines) == [line["elapsed"] for line in lines]
    assert result["val"]["accuracy"] >= max(line["val"]["accuracy"] for line in lines[:4])
    assert "auto" not in (unbroken / "config.yaml").read_text().replace("target: auto", "")
    assert len(os.listdir(unbroken / "checkpoints")) == 2
    assert json.loads((unbroken / "status.json").read_text())["outcome"] == "done"


def test_the_saved_config_repeats_the_run(unbroken, tmp_path):
    lgcn_dist.train(unbroken / "config.yaml", output=tmp_path)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("step", [7, 33])
def test_a_crashed_run_resumes_bit_for_bit(unbroken, small_data, tmp_path, monkeypatch, step):
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="crash"):
        after_step(patch, step, crash)
        lgcn_dist.train(small_data, SAMPLED, output=tmp_path)
    lgcn_dist.train(small_data, SAMPLED, "cluster.samplers=3", output=tmp_path)
    assert_same_run(tmp_path, unbroken)
    assert [line["loss"] for line in metrics(tmp_path)] == pytest.approx(
        [line["loss"] for line in metrics(unbroken)]
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_it_met(unbroken, small_data, tmp_path, monkeypatch, number):
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        after_step(patch, 27, lambda: signal.raise_signal(number))
        lgcn_dist.train(small_data, SAMPLED, output=tmp_path)
    assert last_checkpoint(tmp_path).state.position.step == 27
    lgcn_dist.train(small_data, SAMPLED, output=tmp_path)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("damaged", [False, True])
def test_raising_the_steps_continues_as_if_unbroken(unbroken, small_data, tmp_path, damaged):
    lgcn_dist.train(small_data, SAMPLED, "train.steps=23", output=tmp_path)
    if damaged:
        max(tmp_path.glob("checkpoints/*/model.safetensors")).write_bytes(b"torn")
    lgcn_dist.train(small_data, SAMPLED, output=tmp_path)
    assert_same_run(tmp_path, unbroken)


def test_a_finished_run_repeats_its_result(unbroken, small_data):
    before = snapshot(unbroken)
    assert lgcn_dist.train(small_data, SAMPLED, output=unbroken) == json.loads(
        before[f"{unbroken}/result.json"]
    )
    assert snapshot(unbroken) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.lr=0.5", "train.lr was 0.01 and is now 0.5"),
        ("model.k=2", "model.k was 8"),
        ("seed=1", "seed was 0"),
        ("data.directed=true", "data.directed was False"),
        ("train.steps=10", "already trained 45 steps"),
        (None, "input .* has changed"),
    ],
)
def test_another_run_in_the_same_folder_is_refused(unbroken, small_data, tmp_path, change, message):
    before = snapshot(unbroken)
    with pytest.raises(InputError, match=message):
        lgcn_dist.train(
            small_data, SAMPLED, change or write_tables(tmp_path, *make_tables(seed=1)), output=unbroken
        )
    assert snapshot(unbroken) == before


def test_settings_that_do_not_load_replace_an_older_status_and_start_no_folder(small_data, tmp_path):
    lgcn_dist.train(small_data, "train.steps=1", output=tmp_path / "run")
    for name in ("run", "new"):
        with pytest.raises(InputError):
            lgcn_dist.train(small_data, "train.step=2", output=tmp_path / name)
    assert "train.step" in json.loads((tmp_path / "run" / "status.json").read_text())["reason"]
    assert not (tmp_path / "new").exists()


def test_a_users_own_files_are_not_overwritten(small_data, tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(small_data))
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"overwrite its config\.yaml"):
        lgcn_dist.train(tmp_path / "config.yaml", output=tmp_path)
    assert snapshot(tmp_path) == before


def test_row_order_and_test_labels_do_not_reach_the_weights(unbroken, tmp_path):
    nodes, edges = make_tables()
    labels = np.where(np.array(nodes["split"]) == "test", 7, nodes["label"])
    nodes, random = with_column(nodes, "label", labels), np.random.default_rng(0)
    shuffled = (table.take(random.permutation(len(table))) for table in (nodes, edges))
    result = lgcn_dist.train(write_tables(tmp_path, *shuffled), SAMPLED, output=tmp_path)
    assert best_weights(tmp_path) == best_weights(unbroken)
    assert result["test"]["accuracy"] == 0


def test_early_stopping_keeps_the_best_model_and_scores_the_test_split_once(
    small_data, tmp_path, monkeypatch
):
    splits, real = [], Worker.evaluate
    monkeypatch.setattr(Worker, "evaluate", lambda self, split, _: splits.append(split) or real(self, split))
    settings = {"metric": "loss", "lr": 0.2, "patience": 10, "eval_every": 2}
    result = lgcn_dist.train(
        small_data, "train.steps=500", "model.linear_path=false", train=settings, output=tmp_path
    )
    assert result["stopped_early"]
    assert result["steps"] == result["best_step"] + 10
    assert result["val"]["loss"] == min(line["val"]["loss"] for line in metrics(tmp_path))
    assert splits.count("test") == 1
    scores = lgcn_dist.evaluate(tmp_path)
    assert (scores["val"], scores["test"]) == (result["val"], result["test"])


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(small_data, tmp_path, monkeypatch):
    after_step(
        monkeypatch,
        25,
        lambda: monkeypatch.setattr(NodeTask, "loss_sum", lambda _, x, y: x.sum() * np.nan),
    )
    with pytest.raises(LgcnError, match="NaN") as caught:
        lgcn_dist.train(small_data, SAMPLED, output=tmp_path)
    checkpoint = last_checkpoint(tmp_path)
    assert caught.value.exit_code == 1
    assert checkpoint.state.position.step == 20
    assert all(
        np.isfinite(value).all() for value in safetensors.numpy.load(checkpoint.weights.network).values()
    )
    assert json.loads((tmp_path / "status.json").read_text())["retry"] is False


@pytest.mark.parametrize("name", ["lgcn", "gcn"])
def test_bf16_learns(small_data, tmp_path, name):
    result = lgcn_dist.train(
        small_data, SAMPLED, "train.precision=bf16", f"model.name={name}", output=tmp_path
    )
    assert result["val"]["accuracy"] > 0.8


def test_the_callers_torch_is_left_as_it_was(small_data, tmp_path):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    with torch.no_grad():
        lgcn_dist.train(small_data, "train.steps=2", "cluster.threads=3", output=tmp_path)
        assert not torch.is_grad_enabled()
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)
