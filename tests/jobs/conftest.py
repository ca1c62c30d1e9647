import shutil

import pytest

import lgcn_dist
from lgcn_dist.storage import claims
from tests.jobs.days import LENIENT, day


@pytest.fixture
def short_pulse(monkeypatch):
    monkeypatch.setattr(claims, "PULSE_SECONDS", 0.1)


@pytest.fixture(scope="session")
def first_version(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first_version")
    lgcn_dist.retrain(day(folder, 600), LENIENT, output=folder / "models")
    return folder / "models"


@pytest.fixture
def models(first_version, tmp_path):
    """With version 1, of 600 nodes."""
    return shutil.copytree(first_version, tmp_path / "models")
