"""A backward kernel is right when it uses what it is given."""

import ml_dtypes
import numpy as np
import pytest

from tests.spellings.verifying import assert_both_pass, drawn, reference, rounded, verify

AXES = (0, 1, 2)


def batch_norm_gradient(y_backprop, x, scale, reserve_space_1, reserve_space_2):
    dy, r = y_backprop.astype(np.float32), 1 / np.sqrt(reserve_space_2 + np.float32(1e-4))
    normalised = (x.astype(np.float32) - reserve_space_1) * r
    dx = scale * r * (dy - dy.mean(AXES) - normalised * (dy * normalised).mean(AXES))
    return {
        "x_backprop": dx.astype(x.dtype),
        "scale_backprop": (dy * normalised).sum(AXES),
        "offset_backprop": dy.sum(AXES),
    }


def batch_norm_inputs(mean=0.0, dtype=np.float32):
    inputs = drawn(y_backprop=(4, 5, 3, 6), x=(4, 5, 3, 6), scale=6)
    x = (inputs["x"] + mean).astype(dtype)
    statistics = {"reserve_space_1": x.astype(float).mean(AXES), "reserve_space_2": x.astype(float).var(AXES)}
    return inputs | {"y_backprop": (inputs["y_backprop"] + 3).astype(dtype), "x": x} | rounded(statistics)


def verdicts(report):
    return [result.verdict for result in report.results.values()]


@pytest.mark.parametrize(("mean", "dtype"), [(0, np.float32), (1e4, np.float32), (5, ml_dtypes.bfloat16)])
def test_rounded_statistics_may_be_used_or_recomputed(mean, dtype):
    inputs = batch_norm_inputs(mean, dtype)
    assert_both_pass("tf.FusedBatchNormGradV3", {}, inputs, batch_norm_gradient(**inputs))


@pytest.mark.parametrize(
    "values", [lambda x: np.maximum(x, 0), lambda x: np.full_like(x, 0.1)], ids=["relu", "constant"]
)
def test_statistics_from_sums_that_drift(values):
    inputs = drawn(y_backprop=(4, 28, 28, 6), x=(4, 28, 28, 6), scale=6)
    x = values(inputs["x"])
    inputs |= {"x": x, "reserve_space_1": x.mean(AXES), "reserve_space_2": x.var(AXES)}
    assert_both_pass("tf.FusedBatchNormGradV3", {}, inputs, batch_norm_gradient(**inputs))


def test_a_constant_upstream_gradient_is_conclusive_as_in_the_catalogue():
    inputs = batch_norm_inputs()
    inputs["y_backprop"][...] = 1
    assert_both_pass("tf.FusedBatchNormGradV3", {}, inputs, batch_norm_gradient(**inputs))


@pytest.mark.parametrize("name", ["reserve_space_1", "reserve_space_2"])
@pytest.mark.parametrize("shift", [1e-3, 1])
def test_statistics_unlike_the_batch_are_the_truth(name, shift):
    true = batch_norm_inputs()
    inputs = true | {name: true[name] + np.float32(shift)}
    used = verify("tf.FusedBatchNormGradV3", {}, inputs, batch_norm_gradient(**inputs))
    assert verdicts(used) == ["pass", "unsupported"]
    assert f"{name} is not" in used.results["backend"].summary
    ignored = verify("tf.FusedBatchNormGradV3", {}, inputs, batch_norm_gradient(**true))
    assert ignored.results["mine"].diagnoses[0].cause == "saved_values_ignored"


def test_an_undeclared_inverse_deviation_is_named():
    true = batch_norm_inputs()
    inputs = true | {"reserve_space_2": 1 / np.sqrt(true["reserve_space_2"] + np.float32(1e-4))}
    case = inputs, batch_norm_gradient(**true)
    assert (
        "set the attribute reserve_space to inverse_deviation"
        in verify("tf.FusedBatchNormGrad", {}, *case).summary
    )
    assert_both_pass("tf.FusedBatchNormGrad", {"reserve_space": "inverse_deviation"}, *case)


def lrn_gradient(input_grads, input_image, output_image):
    """With a window over all channels, bias 1, alpha 1 and beta 1/2."""
    dy, x, y = (tensor.astype(np.float32) for tensor in (input_grads, input_image, output_image))
    total = 1 + np.square(x).sum(-1, keepdims=True)
    dx = dy / np.sqrt(total) - x * (dy * y / total).sum(-1, keepdims=True)
    return {"output": dx.astype(input_image.dtype)}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_lrn_reads_the_output_that_it_is_given(dtype):
    inputs = drawn(0, dtype, input_grads=(2, 3, 4, 5), input_image=(2, 3, 4, 5))
    y = reference("tf.LRN", {}, {"input": inputs["input_image"]}).outputs["output"]
    true, other = (inputs | {"output_image": image.astype(dtype)} for image in (y, y + 0.5))
    assert_both_pass("tf.LRNGrad", {}, true, lrn_gradient(**true))
    assert verdicts(verify("tf.LRNGrad", {}, other, lrn_gradient(**other))) == ["pass", "unsupported"]
    ignored = verify("tf.LRNGrad", {}, other, lrn_gradient(**true))
    assert ignored.results["mine"].diagnoses[0].cause == "saved_values_ignored"


def tanh_backprop(input, input_h, params, output, output_backprop):
    """One layer of 4 units on 3 features, which like cuDNN takes its states from `output`."""
    weight_ih, weight_hh = params[:12].reshape(4, 3), params[12:28].reshape(4, 4)
    dh, steps = 0, []
    for y, dy in zip(output[::-1], output_backprop[::-1], strict=True):
        steps.insert(0, (dy + dh) * (1 - y * y))
        dh = steps[0] @ weight_hh
    before = np.concatenate([input_h, output[:-1]])
    parts = [np.einsum("tbo,tbi->oi", steps, x).ravel() for x in (input, before)] + [
        np.sum(steps, (0, 1))
    ] * 2
    return {
        "input_backprop": steps @ weight_ih,
        "input_h_backprop": dh[None],
        "params_backprop": np.concatenate(parts),
    }


@pytest.mark.parametrize(("error", "verdict"), [(0, "pass"), (1e-3, "pass"), (2, "inconclusive")])
def test_a_recurrent_gradient_is_as_doubtful_as_the_saved_output(error, verdict):
    attrs, inputs = {"rnn_mode": "rnn_tanh"}, drawn(input=(6, 3, 3), input_h=(1, 3, 4), params=36)
    inputs["params"] /= 1.5
    output = reference("tf.CudnnRNNV3", attrs, inputs).outputs["output"]
    noise = drawn(1, output_backprop=output.shape, error=output.shape)
    inputs |= rounded({"output": output + error * noise.pop("error").clip(-0.5, 0.5)}) | noise
    outputs = tanh_backprop(**inputs)
    assert verdicts(verify("tf.CudnnRNNBackpropV3", attrs, inputs, outputs)) == [verdict] * 2
    if verdict == "pass":
        outputs["params_backprop"][-1] = 0
        assert verdicts(verify("tf.CudnnRNNBackpropV3", attrs, inputs, outputs)) == ["fail", "pass"]
