"""Right kernels of many forms pass, and wrong ones fail, with no tolerance given."""

import numpy as np
import pytest

from opverify import ops
from opverify.backend import Result
from opverify.numerics.plain import Plain
from opverify.numerics.precision import FORMATS
from opverify.tensors.dtypes import DTYPES
from tests.judge.judging import cause, examined, normal, rounded, truth, verdict, wide
from tests.ops.samples import IDS, SAMPLES, make, rnn

BF16 = DTYPES["bfloat16"]


def summed(x, **attrs):
    return ops.prepare("reduce", {"kind": "sum", **attrs}, {"x": x})


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("sample", SAMPLES, ids=IDS)
def test_plain_arithmetic_passes_and_one_wrong_element_fails(sample, dtype):
    call = make(*sample, dtype)
    result = ops.compute(call, Plain("float64" if dtype == "float64" else "float32"))
    assert examined(call, result).verdict == "pass"
    y = result.outputs["y"].copy()
    y.flat[np.argmax(np.abs(y))] *= 1.5
    assert examined(call, Result({"y": y})).tensors["outputs.y"].mismatches == 1


@pytest.mark.parametrize("length", [4096, 1_000_000])
def test_a_sequential_sum_may_drift_where_its_terms_cause_it(length):
    x = np.full(length, 0.1, np.float32)
    assert verdict(summed(x), np.cumsum(x)[-1]) == "pass"


@pytest.mark.parametrize(
    "x", [np.random.default_rng(0).random(10**6, np.float32), np.ones(10**6, np.float32)]
)
def test_a_sum_that_drops_a_thousandth_of_a_million_terms_fails(x):
    assert verdict(summed(x), np.cumsum(x)[-1]) == "pass"
    assert verdict(summed(x), wide(x[:-1000]).sum()) == "fail"


def test_a_product_of_constants_may_drift():
    a, b = np.full((4, 8192), 0.1, np.float32), np.full((8192, 4), 0.7, np.float32)
    call = ops.prepare("matmul", {}, {"a": a, "b": b})
    assert verdict(call, np.full((4, 4), np.cumsum(a[0] * b[:, 0])[-1])) == "pass"


def test_half_precision_sums_fail_unless_declared():
    x = normal(512, 32, dtype="float16")
    narrow = np.add.accumulate(x)[-1]
    assert cause(summed(x, axes=0), narrow) == "narrow_accumulator"
    assert verdict(summed(x, axes=0), narrow, {"accumulate": "float16"}) == "pass"


@pytest.mark.parametrize("direction", [np.rint, np.trunc])
def test_tf32_fails_unless_declared(direction):
    call = make("matmul", {}, {"a": (24, 64), "b": (64, 24)}, gradients=False)
    a, b = (FORMATS["tf32"].round(wide(x), direction) for x in call.inputs.values())
    assert cause(call, a @ b) == "tf32"
    assert verdict(call, a @ b, {"operands": "tf32"}) == "pass"


def test_eager_rounding_passes_unless_float32_is_declared():
    x = normal(64, 128, dtype="bfloat16")
    call = ops.prepare("rms_norm", {}, {"x": x})
    eager = x * (1 / np.sqrt(wide(x * x).mean(1, keepdims=True).astype(BF16)))
    assert eager.dtype == BF16
    assert verdict(call, eager) == "pass"
    assert cause(call, eager, {"compute": "float32"}) == "narrow_precision"


def test_a_fault_far_below_bfloat16s_step_is_found_in_the_whole_tensor():
    x = normal(64, 512, dtype="bfloat16")
    call = ops.prepare("layer_norm", {}, {"x": x})
    centred = wide(x) - wide(x).mean(1, keepdims=True)
    report = examined(call, rounded(call, centred / np.sqrt(centred.var(1, ddof=1, keepdims=True) + 1e-5)))
    assert report.tensors["outputs.y"].mismatches == 0
    assert (report.verdict, report.diagnoses[0].cause) == ("fail", "bessel_correction")


def test_truncation_fails_though_it_is_within_an_ulp():
    call = ops.prepare("exp", {}, {"x": normal(256, dtype="bfloat16")})
    assert cause(call, FORMATS["bfloat16"].round(truth(call), np.trunc)) == "truncation"


def test_a_folded_batch_norm_passes_and_a_one_pass_variance_fails():
    x = normal(256, 8, mean=1000)
    call = ops.prepare(
        "batch_norm", {"is_training": True}, {"x": x, "scale": np.ones(8, "f"), "offset": np.zeros(8, "f")}
    )
    mean = x.mean(0)
    a = 1 / np.sqrt(x.var(0) + np.float32(1e-5))
    assert verdict(call, a * x - a * mean) == "pass"
    assert cause(call, (x - mean) / np.sqrt((x * x).mean(0) - mean * mean)) == "one_pass_variance"


def test_an_error_shared_by_a_channel_may_add_up_in_its_gradient():
    x, one = normal(16384, 4, dtype="bfloat16"), np.ones(4, BF16)
    call = ops.prepare(
        "batch_norm", {"is_training": True}, {"x": x, "scale": one, "offset": one}, {"y": np.ones_like(x)}
    )
    eager = (x - wide(x).mean(0).astype(BF16)) * (1 / wide(x).std(0)).astype(BF16)
    assert np.abs(wide(eager).sum(0)).max() > 5
    assert verdict(call, eager + one, scale=wide(eager).sum(0)) == "pass"


def test_compute_grants_rounding_but_not_range():
    x = normal(8, 16, dtype="float16", spread=400)
    with np.errstate(over="ignore"):
        y = wide(x) / np.sqrt(wide(x * x).mean(1, keepdims=True))
    assert cause(ops.prepare("rms_norm", {}, {"x": x}), y) == "intermediate_overflow"


def test_what_overflows_the_accumulator_is_noted_and_not_judged():
    x = normal(4, 16) * np.float32([[1e30], [1], [1], [1]])
    call = ops.prepare("rms_norm", {}, {"x": x})
    report = examined(call, rounded(call, truth(call) * [[0], [1], [1], [1]]))
    assert (report.verdict, report.tensors["outputs.y"].unjudged) == ("pass", 16)
    assert "16 elements of outputs.y were not judged" in report.notes[0]


def test_an_answer_out_of_range_must_be_infinite():
    call = ops.prepare("exp", {}, {"x": np.float32([1, 100])})
    assert verdict(call, [np.e, np.inf]) == "pass"
    assert [verdict(call, [np.e, wrong]) for wrong in (0, 3.4e38, -np.inf)] == ["fail"] * 3


def test_float64s_own_overflow_condemns_no_kernel():
    call = ops.prepare("reduce", {"kind": "mean", "axes": 1}, {"x": np.array([[1.5e308, 1.5e308], [1, 2]])})
    assert verdict(call, [1.5e308, 1.5]) == "pass"


def test_flushed_subnormals_are_accepted_and_noted():
    call = ops.prepare("exp", {}, {"x": np.float32([1, -95])})
    assert "1 subnormal elements" in examined(call, rounded(call, [np.e, 0])).notes[0]
    assert verdict(call, [np.e, 0]) == "pass"
    assert verdict(call, [np.e, 0], {"flush_subnormals": False}) == "fail"


def test_nan_must_propagate_and_must_not_spread():
    call = ops.prepare("reduce", {"kind": "max", "axes": 1}, {"x": np.float32([[1, np.nan], [2, 3], [4, 5]])})
    assert verdict(call, [np.nan, 3, 5]) == "pass"
    assert cause(call, [1, 3, 5]) == "nan_dropped"
    assert cause(call, [np.nan, np.nan, 5]) == "nan_spread"


def test_either_side_of_a_kink_is_right_only_within_noise():
    inputs = {
        "x": np.float32([[1 / 3], [2]]),
        "scale": np.float32([3]),
        "offset": np.float32([-1]),
        "mean": np.float32([0]),
        "variance": np.float32([1]),
    }
    call = ops.prepare(
        "batch_norm",
        {"is_training": False, "epsilon": 0, "activation": "relu"},
        inputs,
        {"y": np.ones((2, 1), "f")},
    )
    assert [verdict(call, x=dx) for dx in ([[3], [3]], [[0], [3]], [[3], [0]])] == ["pass", "pass", "fail"]


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_any_split_of_a_tie_that_sums_to_the_whole_is_right(dtype):
    x, upstream = np.array([5, 1, 5, 5], DTYPES[dtype]), np.array(3, DTYPES[dtype])
    call = ops.prepare("reduce", {"kind": "max"}, {"x": x}, {"y": upstream})
    assert {verdict(call, x=split) for split in ([3.0, 0, 0, 0], [1.0, 0, 1, 1], [0, 0, 0.5, 2.5])} == {
        "pass"
    }
    assert cause(call, x=[3.0, 0, 3, 3]) == "tie_gradient"
    assert verdict(call, x=[0, 3.0, 0, 0]) == "fail"


def test_ties_are_linked_through_overlapping_windows():
    x, upstream = np.float32([[[2], [2], [2], [0]]]), np.float32([[[1], [4], [16]]])
    call = ops.prepare("max_pool", {"window": 2, "strides": 1}, {"x": x}, {"y": upstream})
    assert verdict(call, x=np.reshape([1.0, 4, 16, 0], x.shape)) == "pass"
    assert verdict(call, x=np.reshape([1.0, 5, 20, 0], x.shape)) == "fail"


def test_near_a_half_either_quantised_neighbour_is_right_but_truncation_is_not():
    quantization = {"input_scale": 1, "input_zero_point": 0, "output_scale": 1, "output_zero_point": 0}
    x = np.int8([[1] * 5 + [2] * 5, [1] + [2] * 9])
    call = ops.prepare("reduce", {"kind": "mean", "axes": 1, "quantization": quantization}, {"x": x})
    assert [verdict(call, np.int8(y)) for y in ([1, 2], [2, 2], [1, 1])] == ["pass", "pass", "fail"]


def test_integers_must_be_exact_past_float64s_digits():
    call = summed(np.array([2**60, 1], np.int64))
    assert [verdict(call, np.int64(y)) for y in (2**60 + 1, 2**60)] == ["pass", "fail"]


def test_a_cast_must_round_to_nearest_and_float8_may_saturate():
    call = ops.prepare("cast", {"dtype": "float8_e4m3fn"}, {"x": np.float32([1.1, 1000])})
    assert [verdict(call, y) for y in ([1.125, np.nan], [1.125, 448], [1.0, 448])] == ["pass", "pass", "fail"]


def test_a_test_that_doing_nothing_would_pass_is_inconclusive():
    x = normal(4, 16, dtype="bfloat16")
    report = examined(call := ops.prepare("lrn", {}, {"x": x}), rounded(call, x))
    assert report.verdict == "inconclusive"
    assert "the input, returned unchanged, would pass" in report.summary


def test_an_exact_answer_of_zeros_or_the_input_passes():
    assert verdict(ops.prepare("relu", {}, {"x": np.float32([-1, -2])}), [0.0, 0.0]) == "pass"
    assert verdict(ops.prepare("relu", {}, {"x": np.float32([1, 2])}), [1.0, 2.0]) == "pass"
    assert verdict(ops.prepare("relu", {}, {"x": np.float32([])}), []) == "pass"


def long_rnn(gain):
    op, attrs, shapes = rnn("rnn_tanh", steps=300, batch=1, hidden=32)
    shapes |= {"weight_hh_l0": normal(32, 32, spread=gain / 32**0.5), "x": normal(300, 1, 2, spread=0.1)}
    return make(op, attrs, {name: x for name, x in shapes.items() if "bias" not in name}, gradients=False)


def test_chaos_is_inconclusive_but_an_early_fault_still_fails():
    call = long_rnn(gain=4)
    y = ops.compute(call, Plain("float32")).outputs["y"]
    assert np.abs(y - truth(call)).max() > 1
    assert verdict(call, y) == "inconclusive"
    y[3] *= 1.001
    assert verdict(call, y) == "fail"


def test_a_calm_loop_stays_tightly_judged_to_its_end():
    call = long_rnn(gain=0.9)
    y = ops.compute(call, Plain("float32")).outputs["y"]
    assert verdict(call, y) == "pass"
    y[-1] *= 1.001
    assert verdict(call, y) == "fail"


def test_a_fast_tanh_fails_unless_declared():
    call = make("tanh", {}, {"x": (256,)}, gradients=False)
    y = truth(call) * (1 + 5e-6 * normal(256, seed=1))
    assert cause(call, y) == "fast_function"
    assert verdict(call, y, {"function_bits": 16}) == "pass"


def test_an_accumulator_may_start_at_the_bias():
    a, b, bias = normal(4, 512, spread=1e-3), normal(512, 64, spread=1e-3), normal(64, mean=4)
    y = np.add.accumulate([np.tile(bias, (4, 1)), *(np.outer(a[:, k], b[k]) for k in range(512))])[-1]
    assert verdict(ops.prepare("matmul", {}, {"a": a, "b": b, "bias": bias}), y) == "pass"


def test_a_gradient_may_be_taken_from_an_output_that_overflowed():
    call = ops.prepare("exp", {}, {"x": np.float16([0, 11.5])}, {"y": np.float16([2, 0.25])})
    assert [verdict(call, [1, np.inf], x=dx) for dx in ([2, np.inf], [np.inf, np.inf])] == ["pass", "fail"]


def test_a_closed_form_gradient_may_drift_in_its_sum_of_equal_terms():
    x, scale = normal(512, 16), normal(16, seed=1)
    upstream = {"y": np.ones_like(x), "running_variance": normal(16, seed=2)}
    call = ops.prepare(
        "batch_norm", {"is_training": True}, {"x": x, "scale": scale, "offset": scale}, upstream
    )
    drift = (scale - np.cumsum(np.tile(scale, (512, 1)), 0)[-1] / 512) / np.sqrt(wide(x).var(0) + 1e-5)
    assert verdict(call, x=ops.reference(call).gradients["x"] + drift) == "pass"


@pytest.mark.parametrize("seed", range(4))
def test_a_folded_offset_may_absorb_a_tiny_mean(seed):
    x = normal(512, 16, dtype="bfloat16", seed=seed, mean=1e-5, spread=1e-5)
    scale, offset = normal(16, dtype="bfloat16", seed=5), normal(16, dtype="bfloat16", seed=6, mean=4)
    call = ops.prepare("batch_norm", {"is_training": True}, {"x": x, "scale": scale, "offset": offset})
    a = scale * (1 / np.sqrt(wide(x).var(0) + 1e-5)).astype(BF16)
    assert verdict(call, x * a + (offset - wide(x).mean(0).astype(BF16) * a)) == "pass"


def test_a_gradient_from_rounded_statistics_is_no_pattern_of_a_fault():
    x, dy = normal(1, 80, dtype="bfloat16", mean=30), normal(1, 80, dtype="bfloat16", seed=1)
    call = ops.prepare("layer_norm", {}, {"x": x, "scale": np.ones(80, BF16)}, {"y": dy})
    mean, inverse = (wide(np.array(value).astype(BF16)) for value in (wide(x).mean(), 1 / wide(x).std()))
    assert verdict(call, truth(call), scale=(wide(dy) * (wide(x) - mean) * inverse)[0]) == "pass"


def test_a_gradient_of_zeros_fails_even_where_the_envelope_is_wide():
    call = ops.prepare(
        "layer_norm", {}, {"x": np.full((4, 48), 3.3, BF16)}, {"y": normal(4, 48, dtype="bfloat16")}
    )
    assert cause(call, truth(call), x=np.zeros((4, 48))) == "zeros"


def test_one_winner_may_gather_the_gradients_of_many_windows():
    x, upstream = np.full((1, 70, 256), 0.1, "f"), normal(1, 19, 256)
    attrs = {"window": 67, "strides": 2, "padding": [[33, 0]]}
    dx = np.zeros_like(x)
    dx[:, 3] = np.cumsum(upstream, 1)[:, -1]
    assert verdict(ops.prepare("max_pool", attrs, {"x": x}, {"y": upstream}), x=dx) == "pass"


def test_a_library_function_may_err_alike_over_a_narrow_range():
    x, dy = normal(1000, mean=1000, spread=0.01), normal(1000, seed=1)
    y = 1 / np.sqrt(wide(x)) * (1 + 2 * 2.0**-24)
    assert verdict(ops.prepare("rsqrt", {}, {"x": x}, {"y": dy}), y, x=-0.5 * dy * y**3) == "pass"
