import pytest

from opverify.judge import Entry, judge
from opverify.judge.options import Options
from opverify_backends.c import CBackend


@pytest.fixture(scope="session")
def variants():
    """A backend for each instruction set that this CPU runs."""
    return [CBackend(name, threads=3) for name in CBackend().instruction_sets]


@pytest.fixture(scope="session")
def check(variants):
    """Runs a call on every variant, and asserts that the judge fails none."""

    def run_and_judge(call, accepted=("pass", "inconclusive")):
        entries = {}
        for backend in variants:
            assert backend.supports(call) is True
            result = backend.run(call)
            assert {path: (x.shape, x.dtype) for path, x in result.tensors.items()} == call.specs
            bits = b"".join(x.tobytes() for x in result.tensors.values())
            entries.setdefault(bits, (backend.instruction_set, Entry(result)))
        report = judge(call, dict(entries.values()), Options(blind_spots=False))
        for name, result in report.results.items():
            assert result.verdict in accepted, f"{name}: {result.summary}"

    return run_and_judge
