"""Against the real libraries, with local stores."""

import sys
import threading

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lgcn_dist
from lgcn_dist.jobs.driver import Driver
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.jobs.tracking import relay
from lgcn_dist.jobs.tracking.tensorboard import TensorBoard
from tests.jobs.days import LENIENT, day
from tests.task_tables import link_tables, written


def scalars(folder, tag):
    return {event.step: event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)}


def test_a_crashed_and_continued_run_stays_one_run_with_each_step_once(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    settings = written(tmp_path, link_tables()) | {
        "task": "link",
        "track": ["tensorboard", "mlflow"],
        "train.checkpoint_every": 20,
        "train.patience": None,
        "data.store": f"memory://user:hunter2@host/{tmp_path.name}",
        "output": tmp_path / "run",
    }
    take_steps = Driver._take_steps
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Driver, "_take_steps", lambda self: take_steps(self) if self._step < 30 else 1 / 0)
        lgcn_dist.train(settings, "train.steps=40")
    client = MlflowClient()
    experiments = [client.get_experiment_by_name("lgcn_dist").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["FAILED"]

    result = lgcn_dist.train(settings, "train.steps=50")
    losses = {entry["step"]: entry["loss"] for entry in RunFolder(str(tmp_path / "run")).logged()}
    (run,) = client.search_runs(experiments)
    history = client.get_metric_history(run.info.run_id, "train/loss")
    assert sorted((metric.step, metric.value) for metric in history) == list(losses.items())
    assert (run.info.status, run.data.tags["train.steps"]) == ("FINISHED", "50")
    assert run.data.metrics["test/hits_at_10"] == result["test"]["hits@10"]
    assert run.data.params["data.store"].startswith("memory://host")
    assert b"hunter2" not in (tmp_path / "mlflow.db").read_bytes()
    events = tmp_path / "run" / "tensorboard"
    assert scalars(events, "train/loss") == pytest.approx(losses)
    assert scalars(events, "test/mrr") == pytest.approx({50: result["test"]["mrr"]})


def test_a_round_of_retraining_keeps_its_events(tmp_path):
    lgcn_dist.retrain(day(tmp_path, 600), LENIENT, track="tensorboard", output=tmp_path / "models")
    (events,) = tmp_path.glob("models/tracking/*/tensorboard")
    assert len(scalars(events, "val/accuracy")) > 0


@pytest.mark.parametrize("fault", ["error", "hang"])
def test_a_broken_tracker_costs_a_warning_and_not_the_run(tmp_path, small_data, monkeypatch, capsys, fault):
    released = threading.Event()
    monkeypatch.setattr(relay, "SECONDS_TO_FINISH", 0.2)
    monkeypatch.setattr(TensorBoard, "add", lambda *_: released.wait() if fault == "hang" else 1 / 0)
    result = lgcn_dist.train(small_data, "train.steps=20", track="tensorboard", output=tmp_path)
    released.set()
    assert result["steps"] == 20
    assert capsys.readouterr().err.count("not answering" if fault == "hang" else "has stopped") == 1


@pytest.mark.parametrize("job", [lgcn_dist.train, lgcn_dist.retrain, lgcn_dist.tune])
def test_a_missing_extra_is_refused_before_any_work(tmp_path, small_data, monkeypatch, job):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(lgcn_dist.InputError, match=r'pip install "\.\[mlflow\]"'):
        job(small_data, track="mlflow", output=tmp_path)
    assert not (tmp_path / "graphs").exists()
