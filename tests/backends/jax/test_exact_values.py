"""Results that are known without the reference: conventions, and the places where plain JAX goes wrong."""

import math

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from opverify.ops import prepare
from opverify.tensors.dtypes import DTYPES

LONG = 10_000  # XLA's CPU max keeps NaN in short tensors only


@pytest.fixture
def with_unit_upstream(backend):
    """Runs a float32 case, and returns `y` and the gradients of its sum."""

    def run(op, attrs, **inputs):
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        arrays |= {name: x.astype(np.float32) for name, x in arrays.items() if x.dtype == np.float64}
        ones = np.ones(*prepare(op, attrs, arrays).outputs["y"])
        result = backend.run(prepare(op, attrs, arrays, {"y": ones}))
        return result.outputs["y"], result.gradients

    return run


@pytest.mark.parametrize(
    ("op", "attrs", "names"),
    [
        ("reduce", {"kind": "max"}, "x"),
        ("reduce", {"kind": "min"}, "x"),
        ("max_pool", {"window": [LONG]}, "x"),
        ("relu", {}, "x"),
        ("maximum", {}, "ab"),
        ("maximum", {}, "ba"),
        ("minimum", {}, "ab"),
        ("minimum", {}, "ba"),
    ],
)
def test_nan_propagates_through_long_tensors(run, op, attrs, names):
    for position in (0, 4321, LONG - 1):
        inputs = {name: np.ones((1, LONG, 1)) for name in names}
        inputs[names[0]][0, position] = nan
        assert np.isnan(run(op, attrs, inputs, "float32")["outputs.y"]).sum() == 1


@pytest.mark.parametrize(("op", "slopes"), [("relu", [0, 0, 1]), ("abs", [-1, 0, 1])])
def test_gradient_at_a_kink_is_zero(with_unit_upstream, op, slopes):
    assert_array_equal(with_unit_upstream(op, {}, x=[-1.0, 0, 1])[1]["x"], slopes)


def test_pow_at_zero(with_unit_upstream):
    y, gradients = with_unit_upstream("pow", {}, a=[0.0, 0, 0, 2], b=[0.0, 1, 2, 0])
    assert_array_equal(y, [1, 0, 0, 1])
    assert_array_equal(gradients["a"], [0, 1, 0, 0])
    assert_allclose(gradients["b"], [0, 0, 0, math.log(2)], rtol=1e-6)


def test_pow_gradient_does_not_round_the_exponent(with_unit_upstream):
    _, gradients = with_unit_upstream("pow", {}, a=[-1.0, -1.0], b=[1e-12, 2.0**25])
    assert_array_equal(gradients["a"], [nan, -(2.0**25)])


def test_division_neither_inverts_nor_squares_the_divisor(with_unit_upstream):
    assert_allclose(with_unit_upstream("div", {}, a=[3e38, 1e38], b=2e38)[0], [1.5, 0.5], rtol=1e-6)
    assert_allclose(with_unit_upstream("div", {}, a=[1e-25], b=[1e-25])[1]["b"], -1e25, rtol=1e-6)


def test_log1p_keeps_its_digits_in_float64(run):
    x = np.linspace(-0.6, -0.1, 500)
    assert_allclose(run("log1p", {}, {"x": x})["outputs.y"], np.log1p(x), rtol=2.0**-50)


def test_max_pool_gives_no_gradient_to_its_padding(with_unit_upstream):
    y, gradients = with_unit_upstream("max_pool", {"window": [2], "padding": [[1, 1]]}, x=[[[-inf], [-inf]]])
    assert_array_equal(y, -inf)
    assert_array_equal(gradients["x"], 1)


@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("size", [1e-30, 1e30, 3e38])
def test_normalisation_survives_squares_out_of_range(with_unit_upstream, op, size):
    y, _ = with_unit_upstream(op, {"epsilon": 0}, x=[size, size, -size, -size])
    assert_allclose(y, [1, 1, -1, -1], rtol=1e-6)


def test_normalised_constant_is_exactly_zero(with_unit_upstream):
    assert_array_equal(with_unit_upstream("layer_norm", {}, x=np.full(999, 1234.567))[0], 0)


@pytest.mark.parametrize("mask", [[[False, False], [True, False]], [[-inf, -inf], [0, -inf]]])
def test_attention_row_with_every_key_masked(with_unit_upstream, mask):
    x = np.array([[[[1.0, 2], [3, 4]]]])
    y, gradients = with_unit_upstream("attention", {}, q=x, k=x, v=x, mask=mask)
    assert_array_equal(y[0, 0], [[0, 0], [1, 2]])
    assert_array_equal(gradients["v"][0, 0], [[1, 1], [0, 0]])
    assert_array_equal([gradients["q"], gradients["k"]], 0)


def test_attention_with_huge_scores_picks_the_best_key(with_unit_upstream):
    x = np.diag([1.1e7, 1.3e7, 1.7e7])[None, None]
    assert_array_equal(with_unit_upstream("attention", {}, q=x, k=x, v=x)[0], x)


def test_cross_entropy_skips_ignored_rows_and_impossible_classes(with_unit_upstream):
    y, gradients = with_unit_upstream(
        "cross_entropy", {}, logits=[[0, 0, -inf], [nan, inf, 0]], labels=[0, -100]
    )
    assert_allclose(y, math.log(2), rtol=1e-6)
    assert_array_equal(gradients["logits"], [[-0.5, 0.5, 0], [0, 0, 0]])


def test_rnn_never_reads_past_a_sequence(with_unit_upstream):
    weights = {f"weight_{side}_l0{way}": [[1.0]] for side in ("ih", "hh") for way in ("", "_reverse")}
    y, gradients = with_unit_upstream(
        "rnn",
        {"mode": "rnn_relu", "bidirectional": True, "time_major": False},
        x=[[[1], [2], [nan]], [[nan], [inf], [nan]]],
        h0=[[[0], [nan]]] * 2,
        sequence_lengths=[2, 0],
        **weights,
    )
    assert_array_equal(y, [[[1, 3], [3, 2], [0, 0]], np.zeros((3, 2))])
    assert_array_equal(gradients["x"][..., 0], [[3, 3, 0], [0, 0, 0]])
    assert [gradients[name].item() for name in weights] == [4, 5, 1, 2]


def test_batch_norm_with_factor_one_ignores_the_given_statistics(run):
    inputs = {"x": [[1.0], [3.0]], "scale": [1.0], "offset": [0.0], "mean": [nan], "variance": [nan]}
    tensors = run("batch_norm", {"is_training": True}, inputs, "float32")
    assert tensors["outputs.running_mean"] == tensors["outputs.running_variance"] == 2
    assert tensors["gradients.mean"] == tensors["gradients.variance"] == 0


@pytest.mark.parametrize(
    ("op", "attrs", "dtype", "x", "expected"),
    [
        ("reduce", {"kind": "sum"}, "int8", [100, 100], -56),
        ("reduce", {"kind": "mean"}, "int8", [-128, -127], -127),
        ("reduce", {"kind": "mean"}, "uint64", [2**63, 2], 2**62 + 1),
        ("reduce", {"kind": "max"}, "uint32", [1, 2**32 - 1], 2**32 - 1),
        ("reduce", {"kind": "min"}, "uint8", [200, 0], 0),
        ("cumsum", {}, "uint8", [200, 100], [200, 44]),
        ("abs", {}, "int8", [-128, -3], [-128, 3]),
        ("abs", {}, "uint8", [200], [200]),
        ("neg", {}, "uint8", [1], [255]),
        ("relu", {}, "int64", [-1, 2**62 + 1], [0, 2**62 + 1]),
        ("transpose", {"perm": [1, 0]}, "bool", [[True, False]], [[True], [False]]),
        ("cast", {"dtype": "int8"}, "float32", [-1.9, 1.9, 300, -inf, nan], [-1, 1, 127, -128, 0]),
        ("cast", {"dtype": "uint64"}, "float32", [-1, 1e30, nan], [0, 2**64 - 1, 0]),
    ],
)
def test_integers(run, op, attrs, dtype, x, expected):
    assert run(op, attrs, {"x": np.array(x, dtype)})["outputs.y"].tolist() == expected


@pytest.mark.parametrize(("kind", "expected"), [("sum", 255), ("mean", 135), ("max", 255), ("min", 0)])
def test_quantised_reduction_rounds_and_saturates(run, kind, expected):
    quantization = {"input_scale": 1, "input_zero_point": 10, "output_scale": 0.5, "output_zero_point": 4}
    x = np.array([0, 27, 200], np.uint8)
    assert run("reduce", {"kind": kind, "quantization": quantization}, {"x": x})["outputs.y"] == expected


@pytest.mark.parametrize(
    ("dtype", "step"),
    [("float16", 2**-10), ("bfloat16", 2**-7), ("float8_e4m3fn", 2**-3), ("float8_e5m2", 2**-2)],
)
def test_cast_from_float64_rounds_once(run, dtype, step):
    x = 1 + np.array([step / 2, step / 2 + 2**-40, 3 * step / 2 - 2**-40])
    y = run("cast", {"dtype": dtype}, {"x": [x, -x]})["outputs.y"]
    assert y.dtype == DTYPES[dtype]
    assert_array_equal(y.astype(float), np.outer([1, -1], [1, 1 + step, 1 + step]))


def test_cast_to_e4m3_overflows_to_nan(run):
    y = run("cast", {"dtype": "float8_e4m3fn"}, {"x": [448, 464, 465, -inf]}, "float32")["outputs.y"]
    assert_array_equal(y.astype(float), [448, 448, nan, nan])
