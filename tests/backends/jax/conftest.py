import os

import numpy as np
import pytest

import opverify_backends.jax
from opverify.judge import Entry, judge
from opverify.ops import prepare
from opverify.tensors.dtypes import DTYPES, convert, is_float


@pytest.fixture(scope="session")
def platform():
    return os.environ.get("OPVERIFY_TEST_JAX_DEVICE", "cpu")


@pytest.fixture(scope="session")
def backend(platform):
    return getattr(opverify_backends.jax, platform)()


@pytest.fixture(scope="session")
def make_call():
    """Makes a call with its float inputs in `dtype`, and a random upstream gradient for each float output."""

    def make(op, attrs, inputs, dtype=None):
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        if dtype:
            arrays |= {name: convert(x, DTYPES[dtype]) for name, x in arrays.items() if is_float(x.dtype)}
        random = np.random.default_rng(0)
        upstream = {
            name: convert(np.asarray(random.normal(size=spec.shape)), spec.dtype)
            for name, spec in prepare(op, attrs, arrays).outputs.items()
            if is_float(spec.dtype) and any(is_float(x.dtype) for x in arrays.values())
        }
        return prepare(op, attrs, arrays, upstream or None)

    return make


@pytest.fixture(scope="session")
def run(backend, make_call):
    """Runs a case, checks that it gave exactly the tensors asked for, and returns them by path."""

    def run(*case):
        return _checked_result(backend, make_call(*case)).tensors

    return run


@pytest.fixture(scope="session")
def assert_verdict(backend, make_call):
    def check(*case, accepted=("pass",)):
        call = make_call(*case)
        report = judge(call, {"jax": Entry(_checked_result(backend, call))})
        assert report.verdict in accepted, report.summary

    return check


def _checked_result(backend, call):
    assert backend.supports(call) is True
    result = backend.run(call)
    for tensors, specs in ((result.outputs, call.outputs), (result.gradients, call.gradients)):
        assert {name: (x.shape, x.dtype) for name, x in tensors.items()} == dict(specs)
    return result
