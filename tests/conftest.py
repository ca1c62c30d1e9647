import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.graphs import make_tables, write_tables

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or actors starve beside the other test process)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("LGCN_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real graphs are absent; LGCN_DATA names their folder")
    return folder.resolve()


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """The `data.*` settings of a 300-node graph. Tests must not change its files."""
    return write_tables(tmp_path_factory.mktemp("small"), *make_tables())
