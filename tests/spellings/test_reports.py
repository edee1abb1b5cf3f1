"""Diagnoses and refusals are in the framework's own words."""

import re

import numpy as np
import pytest

from opverify import ops
from opverify.cases import Case
from opverify.errors import InvalidCase
from tests.spellings.verifying import drawn, reference, rounded, verify

CHANNELS = drawn(x=(2, 7, 3))["x"]
NORM = {name: np.abs(x) for name, x in drawn(X=(3, 2, 2), scale=2, B=2, input_mean=2, input_var=2).items()}
TORCH_NORM = dict(zip(("input", "weight", "bias", "running_mean", "running_var"), NORM.values(), strict=True))
LSTM = drawn(X=(3, 2, 2), W=(1, 8, 2), R=(1, 8, 2), initial_h=(1, 2, 2))
GRU = drawn(X=(3, 2, 2), W=(1, 6, 2), R=(1, 6, 2), B=(1, 12))
STACK = drawn(input=(3, 4, 2), input_h=(3, 2, 2), params=24)
BATCH_MAJOR = {"rnn_mode": "rnn_tanh", "time_major": False}
IMAGES = drawn(y_backprop=(2, 3, 2, 4), x=(2, 3, 2, 4), scale=4)


def result(op, attrs, inputs, **names):
    outputs = rounded(reference(op, attrs, inputs).outputs)
    return {new: outputs[old] for new, old in names.items()} or outputs


def pytorch_lstm():
    weights = {"weight_ih_l0": LSTM["W"][0], "weight_hh_l0": LSTM["R"][0], "h_0": LSTM["initial_h"]}
    return result("torch.LSTM", {"bias": False}, {"input": LSTM["X"]} | weights, Y_h="h_n")


MISTAKES = {
    "alpha_not_divided_by_size": (
        ("onnx.LRN", {"size": 3, "alpha": 1}, {"X": CHANNELS}),
        lambda: result("lrn", {"size": 3, "alpha": 1, "data_format": "NCHW"}, {"x": CHANNELS}, Y="y"),
        "instead of being divided",
    ),
    "even_window_mirrored": (
        ("torch.local_response_norm", {"size": 4, "alpha": 1}, {"input": CHANNELS}),
        lambda: result("onnx.LRN", {"size": 4, "alpha": 1}, {"X": CHANNELS}, output="Y"),
        "above the centre, as in ONNX",
    ),
    "window_off_by_one": (
        ("torch.local_response_norm", {"size": 4, "alpha": 4, "beta": 1}, {"input": [[[1], [2], [3], [4]]]}),
        lambda: {"output": [[[1 / 2], [2 / 6], [3 / 15], [4 / 31]]]},
        "c − 3 to c + 0",
    ),
    "running_variance_with_bessel": (
        ("onnx.BatchNormalization", {"training_mode": 1}, NORM),
        lambda: result("torch.batch_norm", {"training": True}, TORCH_NORM, running_var="running_var"),
        "fails at outputs.running_var",
    ),
    "gate_order": (
        ("onnx.LSTM", {}, LSTM),
        pytorch_lstm,
        "i,f,c,o, as in PyTorch and cuDNN, instead of i,o,f,c",
    ),
    "initial_state_ignored": (
        ("onnx.LSTM", {}, LSTM),
        lambda: result("onnx.LSTM", {}, LSTM | {"initial_h": 0 * LSTM["initial_h"]}),
        "the input initial_h is ignored",
    ),
    "gru_reset_after_product": (
        ("onnx.GRU", {}, GRU),
        lambda: result("onnx.GRU", {"linear_before_reset": 1}, GRU),
        "linear_before_reset is 0",
    ),
    "state_layout_misread": (
        ("tf.CudnnRNNV3", BATCH_MAJOR, STACK),
        lambda: result(
            "tf.CudnnRNNV3",
            BATCH_MAJOR,
            STACK | {"input_h": STACK["input_h"].reshape(2, 3, 2).swapaxes(0, 1)},
            output="output",
        ),
        "[B, layers·directions, H]",
    ),
    "frozen_gradient_when_training": (
        ("tf.FusedBatchNormGradV3", {}, IMAGES),
        lambda: result(
            "tf.FusedBatchNormGradV3",
            {"is_training": False},
            IMAGES
            | {"reserve_space_1": IMAGES["x"].mean((0, 1, 2)), "reserve_space_2": IMAGES["x"].var((0, 1, 2))},
        ),
        "fails at outputs.x_backprop",
    ),
    "clamp_omitted": (
        ("xnn.global_sum_pooling", {"output_min": 0}, {"input": CHANNELS}),
        lambda: {"output": CHANNELS.sum(1)},
        "not clamped to output_min",
    ),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_another_convention_is_named(cause):
    case, mistaken, words = MISTAKES[cause]
    report = verify(*case, mistaken())
    assert report.results["mine"].diagnoses[0].cause == cause
    assert words in report.summary


def test_blind_spots_name_the_framework_s_tensors():
    inputs = LSTM | {"initial_h": 0 * LSTM["initial_h"], "sequence_lens": [3, 3]}
    spots = {spot.cause: spot for spot in verify("onnx.LSTM", {}, inputs, blind_spots=True).blind_spots}
    assert spots["initial_state_ignored"].explanation == "The input initial_h is ignored."
    assert spots["padding_not_zeroed"].revealed_by == "sequences shorter than X"


def changed(op, attrs=(), **inputs):
    example_attrs, example = ops.find(op).example()
    inputs = {name: x for name, x in (example | inputs).items() if x is not None}
    return {"op": op, "attrs": example_attrs | dict(attrs), "inputs": inputs}


@pytest.mark.parametrize(
    ("case", "field", "words"),
    [
        ({"op": "tf.FusedBatchNormV4"}, "op", "did you mean 'tf.FusedBatchNormV"),
        (changed("tf.LRN", {"T": "DT_HALF"}), "attrs.T", "got float16, but the dtype of input is float32"),
        (changed("tf.LRN", {"size": 5}), "attrs.size", "depth_radius"),
        (changed("tf.LRNGrad", output_image=[1]), "inputs.output_image", "the shape of input_image"),
        (changed("tf.LRNGrad") | {"gradients": True}, "gradients", "backward op"),
        (changed("tf.LRNGrad") | {"grad_outputs": {"output": [1]}}, "grad_outputs.output", "backward op"),
        (changed("tf.FusedBatchNormV2", x=np.ones((1, 1, 1, 1, 3))), "inputs.x", "rank must be 4"),
        (changed("tf.FusedBatchNormV3", {"is_training": False}), "inputs.mean", "is required"),
        (changed("tf._FusedBatchNormEx", {"num_side_inputs": 1}), "attrs.num_side_inputs", "is 0"),
        (changed("tf.FusedBatchNormGrad", reserve_space_2=None), "inputs.reserve_space_2", "is required"),
        (changed("tf.FusedBatchNormGrad", scale=[1]), "inputs.scale", "must have [2]"),
        (
            changed("tf.FusedBatchNormV3") | {"candidates": {"mine": {"outputs": {"reserve_space_3": [0]}}}},
            "candidates.mine",
            "not judged",
        ),
        (changed("onnx.BatchNormalization", input_var=[1]), "inputs.input_var", "each channel of X"),
        (changed("onnx.BatchNormalization", {"spatial": 0}), "attrs.spatial", "cannot be verified"),
        (changed("onnx.LRN", X=[1]), "inputs.X", "rank must be"),
        (changed("torch.batch_norm", weight=[1]), "inputs.weight", "each channel of input"),
        (changed("torch.batch_norm", input=[[1, 2, 3]]), "inputs.input", "more than one value"),
        (changed("tf.CudnnRNNV3", {"num_proj": 1}), "attrs.num_proj", "projection cannot be verified"),
        (changed("tf.CudnnRNNV3", {"rnn_mode": "lstm"}), "inputs.input_c", "is required"),
        (changed("tf.CudnnRNNV3", {"input_mode": "skip_input"}), "inputs.params", "must have [24]"),
        (changed("tf.CudnnRNNV3", {"direction": "bidirectional"}), "inputs.input_h", "[layers·2, 1, H]"),
        (changed("tf.CudnnRNNV3", input_h=np.empty((10**9, 1, 0), np.float32)), "inputs.input_h", "1 to 64"),
        (changed("tf.CudnnRNNV3", BATCH_MAJOR | {"dropout": 0.5}, **STACK), "attrs.dropout", "random mask"),
        (changed("onnx.LSTM", P=[[0] * 6]), "inputs.P", "peepholes"),
        (changed("onnx.LSTM", {"clip": 3.0}), "attrs.clip", "cannot be verified"),
        (changed("onnx.LSTM", {"hidden_size": 3}), "attrs.hidden_size", "R is 2"),
        (changed("onnx.GRU", {"activations": ["Relu", "Tanh"]}), "attrs.activations", "['Sigmoid', 'Tanh']"),
        (changed("onnx.GRU", sequence_lens=[4]), "inputs.sequence_lens", "the time steps of X."),
        (changed("torch.GRU", {"bias": True}), "inputs.bias_ih_l0", "is required"),
        (changed("torch.LSTM", c_0=[1]), "inputs.c_0", "must have [1, 1, 2]"),
        (changed("xnn.static_reduce", {"reduction_axes": [2]}), "attrs.reduction_axes", "rank 2"),
        (changed("xnn.static_reduce", input=np.ones((2, 2), np.int8)), "attrs.quantization", "is required"),
        (changed("xnn.global_sum_pooling", {"output_min": 7}), "attrs.output_min", "above output_max"),
    ],
)
def test_refusals(case, field, words):
    with pytest.raises(InvalidCase) as refusal:
        Case.of(**case)
    assert refusal.value.field == field
    assert words in refusal.value.message


JUNK = [
    None,
    -1,
    0,
    1,
    2,
    10**30,
    1e300,
    float("nan"),
    "",
    b"\xff",
    [],
    [0],
    ["a"],
    {},
    "reverse",
    "skip_input",
]


@pytest.mark.parametrize("op", ops.SPELLINGS.values(), ids=ops.SPELLINGS)
def test_odd_input_is_evaluated_or_refused_by_one_of_its_own_names(op):
    attrs, inputs = op.example()
    tensors = {*inputs, *(entry.name.format(k=0) for entry in op.inputs)}
    odd = [({name: junk}, {}) for name in op.attrs.model_fields for junk in JUNK]
    odd += [
        ({}, {name: np.ones((n,) * rank, np.float32)})
        for name in tensors
        for rank in range(6)
        for n in (0, 2)
    ]
    fields = set()
    for new_attrs, new_inputs in odd:
        try:
            ops.reference(ops.prepare(op.name, attrs | new_attrs, inputs | new_inputs))
        except InvalidCase as refusal:
            fields.add(re.sub(r"_l\d+.*", "_l0", refusal.field.split(".")[1]))
    assert fields <= {*op.attrs.model_fields, *tensors}
