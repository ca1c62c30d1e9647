"""Whole jobs on a stand-in for a GPU, where a tensor that was left on the CPU fails."""

import pytest
import torch

import lgcn_dist
from lgcn_dist.nn.network import Network
from lgcn_dist.ops.gpu import memory
from lgcn_dist.training.inference import Inference
from tests.stand_in_device import DEVICE, stand_in_device
from tests.task_tables import predicted
from tests.training.test_device_path import ROOMY, TIGHT, job


def test_the_stand_in_computes_and_refuses_what_a_gpu_refuses():
    with stand_in_device():
        x = torch.tensor([1.0, 2.0], device=DEVICE)
        assert (x * torch.arange(2, device=DEVICE) + 1).cpu().tolist() == [1, 3]
        with pytest.raises(AssertionError, match="on the CPU"):
            x + torch.ones(2)
        with pytest.raises((RuntimeError, TypeError)):
            x.numpy()


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")  # the stand-in keeps the values
@pytest.mark.parametrize(
    ("task", "features", "free"),
    [("node", "sparse", ROOMY), ("link", "dense", TIGHT), ("graph", "dense", ROOMY)],
)
def test_a_job_trains_resumes_and_predicts_as_on_the_cpu(tmp_path, monkeypatch, task, features, free):
    settings = *job(tmp_path, task, features), {"model": {"dropout": 0, "input_dropout": 0}, "train.steps": 2}
    expected = lgcn_dist.train(*settings, output=tmp_path / "cpu")

    monkeypatch.setattr(memory, "free_bytes", lambda device: free)
    monkeypatch.setattr(Inference, "_measure_gpu", lambda self: 1 << 24)
    devices, forward = set(), Network.forward
    monkeypatch.setattr(Network, "forward", lambda *args: devices.add((out := forward(*args)).device) or out)
    with stand_in_device():
        lgcn_dist.train(*settings, "train.steps=1", output=tmp_path / "device")
        found = lgcn_dist.train(*settings, output=tmp_path / "device")
        lgcn_dist.predict(tmp_path / "device", output=tmp_path / "predictions")
    assert devices == {DEVICE}
    assert found["test"]["loss"] == pytest.approx(expected["test"]["loss"], rel=1e-3)
    assert len(predicted(tmp_path / "predictions")) > 0
