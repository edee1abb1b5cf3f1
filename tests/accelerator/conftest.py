"""These tests need an NVIDIA GPU, and fail without one.

OPVERIFY_TEST_DEVICE=cpu tries out those that have a counterpart on the CPU.
"""

import os

import pytest

from opverify.backend import Description
from opverify.workers import kernels

DEVICE = os.environ.get("OPVERIFY_TEST_DEVICE", "cuda")
TARGETS = {
    "jax:gpu": f"opverify_backends.jax:{'gpu' if DEVICE == 'cuda' else 'cpu'}",
    "torch:cuda": f"opverify_backends.torch:{DEVICE}",
}


def pytest_terminal_summary(terminalreporter):
    for name, target in TARGETS.items():
        status = kernels.describe(target)
        shown = status.model_dump(exclude={"about", "ops"}) if isinstance(status, Description) else status
        terminalreporter.write_line(f"{name}: {shown}")


@pytest.fixture(scope="session", autouse=True)
def targets():
    """Opening the backends also sets the flags that they run under."""
    for target in TARGETS.values():
        status = kernels.describe(target)
        assert isinstance(status, Description), status
    return TARGETS


@pytest.fixture(scope="session")
def device():
    return DEVICE
