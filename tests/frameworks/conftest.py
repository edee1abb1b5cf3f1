"""Tests that need the outside libraries. `make test-all` installs those, and a missing one is a failure."""

import os
from contextlib import closing

import pytest

from opverify.settings import Settings
from opverify.workers.backends import Backends
from opverify.workers.runner import Runner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def runner():
    """Runs any backend in its worker."""
    runner = Runner()
    with closing(Backends(Settings(disabled_backends="", start_seconds=120))) as runner.backends:
        yield runner
