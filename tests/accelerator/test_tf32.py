"""TF32 in place of float32 fails by name, and passes once it is declared."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opverify.backend import Result
from opverify.judge import Entry, judge
from opverify.numerics.precision import Precision
from opverify_backends.torch.backend import TorchBackend
from tests.accelerator.cases import random_call

CASES = {
    "matmul": ({}, {"a": (256, 512), "b": (512, 128)}),
    "conv": ({"padding": "same"}, {"x": (8, 16, 16, 64), "w": (64, 64, 3, 3)}),
}


def assert_is_named(call, result):
    declared = dataclasses.replace(result, precision=Precision(operands="tf32"))
    reports = judge(call, {"silent": Entry(result), "declared": Entry(declared)}).results
    assert reports["silent"].verdict == "fail"
    assert "tf32" in reports["silent"].diagnoses[0].cause, reports["silent"].summary
    assert reports["declared"].verdict == "pass", reports["declared"].summary


@pytest.mark.parametrize("op", CASES)
def test_pytorch(op, device):
    attrs, shapes = CASES[op]
    call, backend = random_call(op, attrs, "float32", shapes), TorchBackend(device)
    report = judge(call, {"float32": Entry(backend.run(call))})
    assert report.verdict == "pass", report.summary
    try:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        assert_is_named(call, backend.run(call))
    finally:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


def test_jax_by_default():
    attrs, shapes = CASES["matmul"]
    call = random_call("matmul", attrs, "float32", shapes, gradients=False)
    assert_is_named(call, Result({"y": np.asarray(jnp.matmul(*call.inputs.values()))}))
