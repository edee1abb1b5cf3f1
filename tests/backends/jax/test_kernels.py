"""Every op before the judge: in each dtype, with its rarer attributes, and on hard inputs."""

import numpy as np
import pytest

from opverify.ops import CATALOGUE

RANDOM = np.random.default_rng(0)
NOT_WRONG = ("pass", "inconclusive")


def normal(**shapes):
    return {name: RANDOM.normal(size=shape) for name, shape in shapes.items()}


def batch_norm_inputs(*shape, channels):
    vectors = dict.fromkeys(("scale", "offset", "mean"), channels)
    return normal(x=shape, **vectors) | {"variance": RANDOM.uniform(0.5, 2, channels)}


def rnn_inputs(gates, x_shape, layers=1, directions=("",), hidden=4):
    inputs = normal(x=x_shape)
    for layer in range(layers):
        width = hidden * len(directions) if layer else x_shape[-1]
        shapes = {"weight_ih": (width,), "weight_hh": (hidden,), "bias_ih": (), "bias_hh": ()}
        for direction in directions:
            for name, shape in shapes.items():
                inputs[f"{name}_l{layer}{direction}"] = RANDOM.normal(0, 0.4, (gates * hidden, *shape))
    return inputs


BOTH = ("", "_reverse")
VARIANTS = {
    "batch_norm fused": (
        {"is_training": True, "data_format": "NCHW", "exponential_avg_factor": 0.1, "activation": "relu"},
        batch_norm_inputs(4, 3, 2, 5, channels=3) | normal(side_input=(4, 3, 2, 5)),
    ),
    "batch_norm frozen": ({"is_training": False}, batch_norm_inputs(7, 3, channels=3)),
    "lrn even": ({"size": 4, "alpha": 0.5, "data_format": "NCHW"}, normal(x=(2, 7, 3))),
    "lrn wider than the channels": ({"size": 99, "alpha": 0.5}, normal(x=(2, 3))),
    "reduce min": ({"kind": "min", "axes": [0, -1], "keepdims": True}, normal(x=(3, 4, 5))),
    "reduce nothing": ({"kind": "max", "axes": []}, normal(x=(3, 4))),
    "global_avg_pool channels second": ({"data_format": "NCHW", "keepdims": True}, normal(x=(2, 3, 4, 5))),
    "rnn stacked lstm": (
        {"mode": "lstm", "num_layers": 2, "bidirectional": True},
        rnn_inputs(4, (5, 3, 2), 2, BOTH)
        | normal(h0=(4, 3, 4), c0=(4, 3, 4))
        | {"sequence_lengths": [5, 0, 2]},
    ),
    "rnn gru with dropout": (
        {"mode": "gru", "num_layers": 2, "time_major": False, "is_training": True, "dropout": 0.25},
        rnn_inputs(3, (3, 5, 2), 2) | {"dropout_mask_l0": RANDOM.random((3, 5, 4)) > 0.25},
    ),
    "rnn tanh": ({"mode": "rnn_tanh"}, rnn_inputs(1, (30, 2, 3))),
    "rnn relu": ({"mode": "rnn_relu"}, rnn_inputs(1, (6, 2, 3))),
    # XLA's CPU compiler aborts on this one if the transposed operand passes through a barrier.
    "matmul small batched": ({"transpose_a": True}, normal(a=(2, 2, 2), b=(2, 2, 2), bias=2)),
    "matmul broadcast": ({"transpose_b": True}, normal(a=(2, 1, 3, 40), b=(4, 5, 40))),
    "matmul vector": ({}, normal(a=7, b=(2, 7, 3))),
    "conv grouped": (
        {"groups": 2, "strides": [2, 1], "dilations": [1, 2], "padding": "same"},
        normal(x=(2, 6, 7, 4), w=(6, 2, 3, 2), bias=6),
    ),
    "conv 3-d": (
        {"data_format": "NCHW", "padding": [[1, 0], [0, 2], [1, 1]]},
        normal(x=(1, 2, 3, 4, 3), w=(3, 2, 2, 2, 2)),
    ),
    "avg_pool overhang": (
        {"window": [3, 2], "padding": [[1, 0], [1, 1]], "ceil_mode": True, "count_include_pad": True},
        normal(x=(2, 6, 5, 3)),
    ),
    "avg_pool same": ({"window": [4], "strides": [1], "padding": "same"}, normal(x=(2, 6, 3))),
    "max_pool overlapping": (
        {"window": [3, 3], "strides": [2, 2], "ceil_mode": True, "data_format": "NCHW"},
        normal(x=(2, 3, 6, 7)),
    ),
    "log_softmax first axis": ({"axis": 0}, normal(x=(5, 3))),
    "layer_norm two axes": ({"axis": 1}, normal(x=(2, 3, 4), scale=(3, 4), offset=(3, 4))),
    "group_norm channels second": ({"groups": 2, "data_format": "NCHW"}, normal(x=(2, 6, 5), offset=6)),
    "attention grouped": (
        {"causal": True, "causal_align": "bottom_right"},
        normal(q=(2, 4, 5, 8), k=(2, 2, 3, 8), v=(2, 2, 3, 6), mask=(5, 3)),
    ),
    "rope interleaved": ({"interleaved": True}, normal(x=(1, 2, 3, 8), cos=(3, 4), sin=(3, 4))),
    "cross_entropy smoothed": (
        {"label_smoothing": 0.1, "ignore_index": 2},
        normal(logits=(4, 5)) | {"labels": [0, 2, 4, 1]},
    ),
    "gelu tanh": ({"approximate": "tanh"}, {"x": np.linspace(-12, 12, 99)}),
    "sub broadcast": ({}, normal(a=(3, 1), b=(2, 1, 4))),
}

EMPTY = {
    "batch_norm": ({"is_training": True}, batch_norm_inputs(0, 3, channels=3)),
    "rnn": ({"mode": "lstm"}, rnn_inputs(4, (0, 2, 3)) | normal(h0=(1, 2, 4))),
    "reduce": ({"kind": "mean", "axes": [0]}, normal(x=(0, 3))),
    "matmul": ({}, normal(a=(2, 0), b=(0, 3), bias=3)),
    "conv": ({}, normal(x=(0, 4, 2), w=(3, 2, 2))),
    "max_pool": ({"window": [2]}, normal(x=(0, 4, 2))),
    "softmax": ({}, normal(x=(2, 0))),
    "attention": ({}, normal(q=(1, 1, 2, 4), k=(1, 1, 0, 4), v=(1, 1, 0, 4))),
}

SAMPLE = RANDOM.normal(size=(8, 600))
HARD = {
    "large mean": 1e4 + SAMPLE,
    "tiny spread": 1 + 1e-5 * SAMPLE,
    "outliers": np.where(RANDOM.random(SAMPLE.shape) < 0.002, 3e4, SAMPLE),
    "constant": np.full(SAMPLE.shape, 0.1),
    "tiny": 1e-20 * SAMPLE,
    "huge": 1e15 * SAMPLE,
    "near overflow": 5e37 * SAMPLE,
    "not finite": np.where(
        np.eye(*SAMPLE.shape) * np.arange(600) % 3, [np.nan, np.inf, -np.inf] * 200, SAMPLE
    ),
}
ROW_OPS = {
    "batch_norm": ({"is_training": True}, normal(scale=600, offset=600)),
    "layer_norm": ({}, normal(scale=600)),
    "rms_norm": ({}, {}),
    "lrn": ({"alpha": 0.1}, {}),
    "reduce": ({"kind": "mean", "axes": [1]}, {}),
    "cumsum": ({}, {}),
    "softmax": ({}, {}),
    "log_softmax": ({}, {}),
}
UNARY = "gelu relu silu sigmoid tanh softplus exp expm1 log log1p sqrt rsqrt erf abs"
MAGNITUDES = np.concatenate([np.geomspace(1e-30, 3e38, 300), np.linspace(0, 1, 99), np.linspace(1, 110, 300)])


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("op", CATALOGUE)
def test_example_passes(assert_verdict, op, dtype):
    assert_verdict(op, *CATALOGUE[op].example(), dtype)


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_passes(assert_verdict, name):
    assert_verdict(name.split()[0], *VARIANTS[name], "float32")


@pytest.mark.parametrize("op", EMPTY)
def test_empty_tensors(assert_verdict, op):
    assert_verdict(op, *EMPTY[op], "float32")


@pytest.mark.parametrize("values", HARD)
@pytest.mark.parametrize("op", ROW_OPS)
def test_hard_inputs(assert_verdict, op, values):
    attrs, parameters = ROW_OPS[op]
    assert_verdict(op, attrs, {"x": HARD[values], **parameters}, "float32", accepted=NOT_WRONG)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("op", UNARY.split())
def test_function_over_its_whole_range(assert_verdict, op, dtype):
    assert_verdict(op, {}, {"x": np.concatenate([MAGNITUDES, -MAGNITUDES, [np.inf, -np.inf, np.nan]])}, dtype)


def test_half_precision_beside_float32_parameters(assert_verdict):
    inputs = {
        name: x.astype("f2" if name == "x" else "f4")
        for name, x in batch_norm_inputs(9, 3, channels=3).items()
    }
    assert_verdict("batch_norm", {"is_training": True}, inputs)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_matmul(assert_verdict, dtype):
    assert_verdict("matmul", {}, normal(a=(16, 64), b=(64, 16)), dtype)
