"""Conventions that are more than a renaming, on values that can be worked out on paper."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from opverify import ops
from tests.spellings.verifying import assert_both_pass, drawn, reference, rounded, verify

IMAGE = [[[[1.0], [3.0]]], [[[5.0], [7.0]]]]  # mean 4, variance 5, and 20/3 with Bessel's correction
NORMALISED = np.array([-3, -1, 1, 3]) / 3  # with epsilon 4
QUANTIZATION = {"input_scale": 0.5, "input_zero_point": 0, "output_scale": 0.25, "output_zero_point": 10}
SIGMOID_1 = 1 / (1 + math.exp(-1))
GRU = {
    "X": [[[0.0]]],
    "W": [[[0.0]] * 3],
    "R": [[[0.0], [1.0], [2.0]]],
    "B": [[0, 0, 0, 0, 0, 1.0]],
    "initial_h": [[[1.0]]],
}

KNOWN = {
    "tensorflow's statistics": (
        "tf.FusedBatchNormV3",
        {"epsilon": 4, "exponential_avg_factor": 0.25},
        {"x": IMAGE, "scale": [1], "offset": [0], "mean": [8], "variance": [4]},
        {
            "y": NORMALISED,
            "batch_mean": 7,
            "batch_variance": 3 + 5 / 3,
            "reserve_space_1": 4,
            "reserve_space_2": 5,
        },
    ),
    "cudnn's inverse deviation": (
        "tf.FusedBatchNorm",
        {"epsilon": 4, "reserve_space": "inverse_deviation"},
        {"x": IMAGE, "scale": [1], "offset": [0], "mean": [], "variance": []},
        {"batch_variance": 20 / 3, "reserve_space_2": 1 / 3},
    ),
    "the side input comes before the relu": (
        "tf._FusedBatchNormEx",
        {"epsilon": 4, "activation_mode": "Relu", "num_side_inputs": 1},
        {"x": IMAGE, "scale": [3], "offset": [0], "side_input": np.full((2, 1, 2, 1), 2, np.float32)},
        {"y": [0, 1, 3, 5]},
    ),
    "the gradient in training": (
        "tf.FusedBatchNormGrad",
        {"epsilon": 4, "reserve_space": "inverse_deviation"},
        {
            "y_backprop": [[[[0], [0]]], [[[0], [12]]]],
            "x": IMAGE,
            "scale": [3],
            "reserve_space_1": [4],
            "reserve_space_2": [1 / 3],
        },
        {"x_backprop": [0, -2, -4, 6], "scale_backprop": 12, "offset_backprop": 12},
    ),
    "the frozen gradient takes the plain variance": (
        "tf.FusedBatchNormGradV3",
        {"epsilon": 1, "is_training": False, "reserve_space": "inverse_deviation"},
        {"y_backprop": IMAGE, "x": IMAGE, "scale": [4], "reserve_space_1": [1], "reserve_space_2": [3]},
        {"x_backprop": [2, 6, 10, 14], "scale_backprop": 34, "offset_backprop": 16},
    ),
    "onnx has no bessel": (
        "onnx.BatchNormalization",
        {"epsilon": 4, "momentum": 0.75, "training_mode": 1},
        {"X": [[[1, 3]], [[5, 7]]], "scale": [1], "B": [0], "input_mean": [8], "input_var": [4]},
        {"Y": NORMALISED, "running_mean": 7, "running_var": 4.25},
    ),
    "pytorch without parameters": (
        "torch.batch_norm",
        {"eps": 4, "momentum": 0.25, "training": True},
        {"input": [[[1, 3]], [[5, 7]]], "running_mean": [8], "running_var": [4]},
        {"output": NORMALISED, "running_mean": 7, "running_var": 3 + 5 / 3},
    ),
    "a radius": (
        "tf.LRN",
        {"depth_radius": 1, "beta": 1},
        {"input": [[[[1, 2, 3]]]]},
        {"output": [1 / 6, 2 / 15, 3 / 14]},
    ),
    "onnx's even window": (
        "onnx.LRN",
        {"size": 2, "alpha": 2, "beta": 1},
        {"X": [[[1], [2], [3]]]},
        {"Y": [1 / 6, 2 / 14, 3 / 10]},
    ),
    "pytorch's even window": (
        "torch.local_response_norm",
        {"size": 2, "alpha": 2, "beta": 1},
        {"input": [[[1], [2], [3]]]},
        {"output": [1 / 2, 2 / 6, 3 / 14]},
    ),
    "onnx's gates": (
        "onnx.LSTM",
        {},
        {"X": [[[1.0]]], "W": [[[1.0], [0.0], [-1.0], [2.0]]], "R": [[[0.0]] * 4], "initial_c": [[[3.0]]]},
        {"Y_c": (c := 3 * (1 - SIGMOID_1) + SIGMOID_1 * math.tanh(2)), "Y_h": math.tanh(c) / 2},
    ),
    "linear before reset": (
        "onnx.GRU",
        {"linear_before_reset": 1},
        GRU,
        {"Y": (1 + math.tanh(3 * SIGMOID_1)) / 2},
    ),
    "skipped input": (
        "tf.CudnnRNNV3",
        {"rnn_mode": "rnn_relu", "input_mode": "auto_select"},
        {"input": [[[1]], [[2]]], "input_h": [[[5]]], "params": [2, 10, 100]},
        {"output": [121, 354]},
    ),
    "squares": (
        "xnn.static_reduce",
        {"reduce_operator": "xnn_reduce_mean_squared", "reduction_axes": [-1]},
        {"input": [[1, 3], [2, -4]]},
        {"output": [5, 10]},
    ),
    "the clamp": (
        "xnn.global_sum_pooling",
        {"output_min": 0, "output_max": 6},
        {"input": [[[-1, 1, 4, math.nan], [-1, 2, 4, 0]]]},
        {"output": [0, 3, 6, math.nan]},
    ),
    "the quantised clamp": (
        "xnn.global_average_pooling",
        {"output_min": -0.3, "output_max": math.inf, "quantization": QUANTIZATION},
        {"input": np.array([[[-8, 2, 127], [-8, 4, 127]]], np.int8)},
        {"output": [9, 16, 127]},
    ),
}


@pytest.mark.parametrize(("op", "attrs", "inputs", "expected"), KNOWN.values(), ids=KNOWN)
def test_known_values(op, attrs, inputs, expected):
    outputs = reference(op, attrs, inputs).outputs
    for name, values in expected.items():
        assert_allclose(outputs[name].ravel(), values, rtol=1e-6, atol=1e-6)
    assert_both_pass(op, attrs, inputs)


def test_the_gru_that_resets_first_is_judged_but_not_run():
    report = verify("onnx.GRU", {}, GRU, {"Y_h": [[[(1 + math.tanh(2 * SIGMOID_1 + 1)) / 2]]]})
    assert [result.verdict for result in report.results.values()] == ["pass", "unsupported"]


@pytest.mark.parametrize("time_major", [True, False])
@pytest.mark.parametrize(("mode", "rows"), [("lstm", 8), ("gru", 6)])
def test_flat_params_hold_all_matrices_and_then_all_biases(mode, rows, time_major):
    def swapped(state):
        return state if time_major else state.swapaxes(0, 1)

    layers = {"l0": 3, "l0_reverse": 3, "l1": 4, "l1_reverse": 4}
    shapes = {}
    for layer, features in layers.items():
        shapes |= {f"weight_ih_{layer}": (rows, features), f"weight_hh_{layer}": (rows, 2)}
    weights = drawn(**shapes, **{f"bias_{side}_{layer}": rows for layer in layers for side in ("ih", "hh")})
    states = "hc" if mode == "lstm" else "h"
    given = drawn(1, x=(3, 3, 3), **{f"{s}0": (4, 3, 2) for s in states})
    upstream = drawn(2, y=(3, 3, 4), h_n=(4, 3, 2))
    lengths = {"sequence_lengths": np.array([3, 1, 2], np.int32)}
    attrs = {"mode": mode, "num_layers": 2, "bidirectional": True, "time_major": time_major}
    truth = ops.reference(ops.prepare("rnn", attrs, given | weights | lengths, upstream))

    def flat(parts):
        return np.concatenate([parts[name].ravel() for name in weights])

    def spelt(tensors):
        return {"input": tensors["x"], "params": flat(tensors)} | {
            f"input_{s}": swapped(tensors[f"{s}0"]) for s in states
        }

    attrs = {"rnn_mode": mode, "direction": "bidirectional", "time_major": time_major}
    inputs, gradients = spelt(given | weights) | lengths, rounded(spelt(truth.gradients))
    outputs = rounded(
        {"output": truth.outputs["y"]} | {f"output_{s}": swapped(truth.outputs[f"{s}_n"]) for s in states}
    )
    upstream = {"output": upstream["y"], "output_h": swapped(upstream["h_n"])}
    assert_both_pass("tf.CudnnRNNV3", attrs, inputs, outputs, gradients, grad_outputs=upstream)

    def backprop(tensors):
        return {f"{name}_backprop": x for name, x in tensors.items()}

    assert_both_pass(
        "tf.CudnnRNNBackpropV3", attrs, inputs | outputs | backprop(upstream), backprop(gradients)
    )


def test_a_reverse_pass_is_a_forward_one_over_reversed_time():
    inputs = drawn(X=(4, 2, 3), W=(1, 8, 3), R=(1, 8, 2), B=(1, 16), initial_h=(1, 2, 2))
    forward = reference("onnx.LSTM", {}, inputs | {"X": inputs["X"][::-1]}).outputs
    outputs = rounded(forward | {"Y": forward["Y"][::-1]})
    assert_both_pass("onnx.LSTM", {"direction": "reverse"}, inputs, outputs)


def test_no_gradient_passes_a_clamped_output():
    case = (
        "xnn.global_average_pooling",
        {"output_min": 0, "output_max": 6},
        {"input": [[[-1, 1, 9], [-1, 2, 9]]]},
    )
    assert_both_pass(*case, None, {"input": [[[0, 2, 0], [0, 2, 0]]]}, grad_outputs={"output": [[4, 4, 4]]})
