import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.api.serving import WITHOUT_FRAMEWORKS, serving

os.environ.update(WITHOUT_FRAMEWORKS)
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def vectors():
    """The folder of case files with results from outside libraries."""
    folder = os.environ.get("OPVERIFY_VECTORS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("OPVERIFY_VECTORS does not name a folder")
    return Path(folder)


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A real `opverify serve` with its default settings."""
    with serving(tmp_path_factory.mktemp("service")) as running:
        yield running
