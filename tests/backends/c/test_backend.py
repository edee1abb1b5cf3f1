"""The backend's protocol, and the extension's own guards."""

import importlib
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from opverify.backend import Unavailable
from opverify.ops import find, prepare
from opverify_backends.c import CBackend
from tests.backends.c import cases
from tests.backends.c.cases import TYPICAL, label, make_call

NATIVE = "opverify_backends.c._native"


def test_describes_what_decides_its_bits(variants):
    for backend in variants:
        details = backend.describe().details
        assert (details["instruction_set"], details["threads"]) == (backend.instruction_set, 3)
        assert details["blas"]


def test_says_why_it_is_unavailable(monkeypatch):
    with pytest.raises(Unavailable, match="not mmx"):
        CBackend("mmx")
    monkeypatch.setitem(sys.modules, NATIVE, None)
    with pytest.raises(Unavailable, match="GCC or Clang"):
        CBackend()


def test_says_why_a_call_is_unsupported():
    assert "conv" in CBackend().supports(prepare("conv", *find("conv").example()))
    assert "int32" in CBackend().supports(prepare("relu", {}, {"x": np.ones(2, np.int32)}))


def test_threads_follow_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert CBackend().threads == 5


def test_gives_the_blas_its_threads_back():
    backend = CBackend()
    with threadpool_limits(2):
        before = threadpool_info()
        backend.run(make_call(*cases.matmul((2, 3), (3, 2))))
        assert threadpool_info() == before


def test_takes_misaligned_read_only_inputs():
    x = np.frombuffer(b"\0" + np.float32([1, -2, 3]).tobytes(), np.float32, offset=1)
    assert CBackend().run(prepare("relu", {}, {"x": x})).outputs["y"].tolist() == [1, 0, 3]


@pytest.mark.parametrize("case", TYPICAL[:21], ids=label)
def test_kernels_refuse_a_short_tensor(monkeypatch, case):
    native = importlib.import_module(NATIVE)
    run, calls = native.run, []
    monkeypatch.setattr(native, "run", lambda *call: calls.append(call) or run(*call))
    CBackend().run(make_call(*case))
    assert calls
    for *head, arguments in calls:
        for position, tensor in enumerate(arguments):
            if isinstance(tensor, np.ndarray):
                short = tensor.ravel()[:-1].copy()
                # The moments pass reads one tensor, whose last row may be short.
                if head[-1] == "batch_norm" and arguments[2] is None and position == 0:
                    continue
                with pytest.raises(ValueError, match="does not fit"):
                    run(*head, (*arguments[:position], short, *arguments[position + 1 :]))


def test_the_extension_refuses_bad_arguments():
    x = np.ones(4, np.float32)
    read_only = np.frombuffer(x.tobytes(), np.float32)
    run, instruction_set = importlib.import_module(NATIVE).run, CBackend().instruction_set
    for kernel, arguments, message in [
        ("missing", (), "no kernel"),
        ("unary", (x,), "takes 5 arguments"),
        ("unary", (x, None, None, None, 0), "bytes-like"),
        ("unary", (x, None, read_only, None, 0), "read-only"),
        ("unary", (x[::2], None, x[:2], None, 0), "contiguous"),
        ("unary", (x.astype(np.int8), None, x, None, 0), "wrong type"),
        ("unary", (x, None, x, None, -1), "negative"),
        ("unary", (x, None, x, None, 99), "no such function"),
        ("softmax", (x, None, x, None, 2**62 + 1, 4, 1, 0), "does not fit"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            run(instruction_set, False, 1, kernel, arguments)
