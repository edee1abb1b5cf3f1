"""What must hold more tightly than the judge asks of any kernel."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

from opverify.ops import prepare
from opverify.tensors.dtypes import FLOATS
from opverify_backends.c import CBackend
from tests.backends.c import cases
from tests.backends.c.cases import LARGE, label, make_call

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt")},
    "erf": special.erf,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def bits(result):
    return {path: x.tobytes() for path, x in result.tensors.items()}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_are_good_to_four_ulps(variants, op, dtype):
    info = np.finfo(dtype)
    sizes = np.concatenate(
        [np.geomspace(float(info.smallest_subnormal), info.max / 2, 3000), np.geomspace(0.01, 760, 9000)]
    )
    x = np.concatenate([sizes, -sizes, [0, 1, -1, np.inf, -np.inf, np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op](x.astype(np.float64)).astype(dtype)
    finite = np.isfinite(expected)
    for backend in variants:
        y = backend.run(prepare(op, {}, {"x": x})).outputs["y"]
        np.testing.assert_array_equal(y[~finite], expected[~finite])
        np.testing.assert_array_max_ulp(y[finite], expected[finite], 4)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_16_bit_value_and_tie_converts_exactly(variants, name):
    every = np.arange(2**16, dtype=np.uint16).view(FLOATS[name])
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        values = np.concatenate(
            [wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e30]]
        )
        values = values.astype(np.float32)
        expected = values.astype(every.dtype).astype(np.float32)
    for backend in variants:
        call = prepare("neg", {}, {"x": np.zeros(len(values), every.dtype)}, {"y": -values})
        np.testing.assert_array_equal(backend.run(call).gradients["x"].astype(np.float32), expected)
        call = prepare("neg", {}, {"x": np.zeros(len(every), np.float32)}, {"y": every})
        np.testing.assert_array_equal(-backend.run(call).gradients["x"], wide)


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
def test_a_large_mean_costs_batch_norm_no_digits(variants, data_format):
    x = (1e6 + np.random.default_rng(0).normal(size=(40, 1, 300, 1))).astype(np.float32)
    inputs = {"x": x, "scale": np.ones(1, np.float32), "offset": np.zeros(1, np.float32)}
    call = prepare("batch_norm", {"is_training": True, "data_format": data_format}, inputs)
    exact = x.astype(np.float64)
    for backend in variants:
        y = backend.run(call).outputs["y"]
        np.testing.assert_allclose(y, (exact - exact.mean()) / np.sqrt(exact.var() + 1e-5), atol=2e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_constant_normalises_to_the_offset(variants, dtype):
    layer_norm = "layer_norm", {}, {"x": (33, 3), "scale": (3,), "offset": (3,)}
    for case in (layer_norm, cases.batch_norm((132, 3), "NHWC", True, epsilon=1e-12)):
        call = make_call(*case, dtype, "constant")
        for backend in variants:
            assert np.all(backend.run(call).outputs["y"] == call.inputs["offset"])


def test_a_long_sum_does_not_drift(variants):
    call = prepare("reduce", {"kind": "mean"}, {"x": np.full(2_000_000, 0.1, np.float32)})
    for backend in variants:
        assert backend.run(call).outputs["y"] == pytest.approx(0.1, rel=4e-6)


def test_padding_is_never_read(variants):
    op, attrs, shapes = cases.rnn("gru", 4, 2, 5, both=True, lengths=[2, 4])
    clean = make_call(op, attrs, shapes)
    x, dy = clean.inputs["x"].copy(), clean.grad_outputs["y"].copy()
    x[2:, 0] = dy[2:, 0] = np.nan
    spoiled = prepare(op, attrs, {**clean.inputs, "x": x}, {**clean.grad_outputs, "y": dy})
    for backend in variants:
        assert bits(backend.run(spoiled)) == bits(backend.run(clean))


@pytest.mark.parametrize("case", LARGE, ids=label)
def test_bits_depend_on_neither_threads_nor_other_callers(variants, case):
    call = make_call(*case)
    alone = bits(CBackend(threads=1).run(call))
    with ThreadPoolExecutor(3) as callers:
        assert all(bits(result) == alone for result in callers.map(variants[0].run, [call] * 6))
