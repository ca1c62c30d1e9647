import pytest

from tests.tables.helpers import Jobs


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The shards of the clean tables."""
    return Jobs(tmp_path_factory.mktemp("clean")).shards()
