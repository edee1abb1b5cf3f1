"""Every variant of every kernel, before the judge. It may find hard inputs inconclusive, but never wrong."""

import numpy as np
import pytest

from opverify.cases.encodings import from_case_file
from opverify.ops import prepare
from opverify.tensors.dtypes import FLOATS, INTEGERS
from tests.backends.c import cases
from tests.backends.c.cases import DISTRIBUTIONS, DTYPES, LARGE, SHAPES, TYPICAL, label, make_call


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", TYPICAL, ids=label)
def test_typical_inputs(check, case, dtype):
    check(make_call(*case, dtype), accepted=["pass"])


@pytest.mark.parametrize("case", TYPICAL, ids=label)
def test_forward_only(check, case):
    check(make_call(*case, gradients=False), accepted=["pass"])


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("case", SHAPES, ids=label)
def test_shapes(check, case, dtype):
    check(make_call(*case, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("distribution", [name for name in DISTRIBUTIONS if name != "normal"])
@pytest.mark.parametrize("case", TYPICAL, ids=label)
def test_hard_inputs(check, case, distribution, dtype):
    check(make_call(*case, dtype, distribution))


@pytest.mark.parametrize("distribution", ["normal", "nan"])
@pytest.mark.parametrize("case", [case for case in TYPICAL if case[0] in ("batch_norm", "rnn")], ids=label)
def test_one_upstream_gradient_at_a_time(check, case, distribution):
    op, attrs, _ = case
    call = make_call(*case, distribution=distribution)
    for name, upstream in call.grad_outputs.items():
        check(prepare(op, attrs, call.inputs, {name: upstream}))


@pytest.mark.parametrize("case", LARGE, ids=label)
def test_large_inputs(check, case):
    check(make_call(*case), accepted=["pass"])


@pytest.mark.parametrize("parameters", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_mixed_dtypes(check, dtype, parameters):
    for op, attrs, shapes in [case for case in TYPICAL if len(case[2]) > 1]:
        call = make_call(op, attrs, shapes, parameters)
        first = next(iter(shapes))
        check(make_call(op, attrs, {**call.inputs, first: call.first_input.astype(FLOATS[dtype])}))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_matmul(check, dtype):
    check(make_call(*cases.matmul((2, 5, 17), (17, 3), (3,)), dtype), accepted=["pass"])


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_reductions(check, dtype, kind):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (300, 3, 35), dtype, endpoint=True)
    quantization = {"input_scale": 0.5, "input_zero_point": 3, "output_scale": 0.7, "output_zero_point": 9}
    for axes in ([0], [2], [0, 2], []):
        check(prepare("reduce", {"kind": kind, "axes": axes}, {"x": x}), accepted=["pass"])
        if limits.bits == 8:
            check(prepare("reduce", {"kind": kind, "axes": axes, "quantization": quantization}, {"x": x}))


def test_inputs_of_the_outside_vectors(check, variants, vectors):
    calls = [from_case_file(path.read_bytes()).call for path in sorted(vectors.glob("*/*.safetensors"))]
    supported = [call for call in calls if variants[0].supports(call) is True]
    assert supported
    for call in supported:
        check(call)
