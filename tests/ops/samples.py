"""Small calls that between them take every branch of every definition."""

import numpy as np

from opverify import ops
from opverify.tensors.dtypes import DTYPES

POSITIVE = {"variance", "log:x", "log1p:x", "sqrt:x", "rsqrt:x", "pow:a", "div:b"}


def rnn(mode, layers=1, bidirectional=False, steps=4, batch=3, features=2, hidden=3, **attrs):
    rows = {"lstm": 4, "gru": 3}.get(mode, 1) * hidden
    directions = ("", "_reverse")[: 1 + bidirectional]
    leading = (steps, batch) if attrs.get("time_major", True) else (batch, steps)
    shapes = {"x": (*leading, features)}
    for state in ("h0", "c0")[: 1 + (mode == "lstm")]:
        shapes[state] = (layers * len(directions), batch, hidden)
    for layer in range(layers):
        for direction in directions:
            suffix = f"l{layer}{direction}"
            shapes[f"weight_ih_{suffix}"] = (rows, len(directions) * hidden if layer else features)
            shapes[f"weight_hh_{suffix}"] = (rows, hidden)
            shapes[f"bias_ih_{suffix}"] = shapes[f"bias_hh_{suffix}"] = (rows,)
        if attrs.get("dropout") and layer < layers - 1:
            shapes[f"dropout_mask_l{layer}"] = (
                np.random.default_rng(1).random((*leading, len(directions) * hidden)) < 0.6
            )
    return "rnn", {"mode": mode, "num_layers": layers, "bidirectional": bidirectional, **attrs}, shapes


def with_lengths(sample, lengths):
    op, attrs, shapes = sample
    return op, attrs, shapes | {"sequence_lengths": np.array(lengths)}


def batch_norm(shape, channels, side=False, **attrs):
    shapes = {"x": shape, **dict.fromkeys(("scale", "offset", "mean", "variance"), (channels,))}
    return "batch_norm", attrs, shapes | ({"side_input": shape} if side else {})


UNARY = [
    "relu",
    "silu",
    "sigmoid",
    "tanh",
    "softplus",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "rsqrt",
    "erf",
    "abs",
    "neg",
]
SAMPLES = [
    batch_norm((3, 5, 3), 3, is_training=True, exponential_avg_factor=0.3, epsilon=0.01),
    batch_norm((2, 3, 2, 5), 3, side=True, is_training=True, data_format="NCHW", activation="relu"),
    batch_norm((3, 5, 3), 3, side=True, is_training=False, activation="relu"),
    ("lrn", {"size": 4, "alpha": 0.3, "bias": 2.0}, {"x": (2, 3, 7)}),
    ("lrn", {"size": 9, "alpha": 0.3, "beta": 0.6, "data_format": "NCHW"}, {"x": (2, 3, 5)}),
    *(
        ("reduce", {"kind": kind, "axes": [0, -1]}, {"x": (3, 5, 7)})
        for kind in ("sum", "mean", "max", "min")
    ),
    ("global_avg_pool", {"keepdims": True}, {"x": (2, 3, 5, 4)}),
    ("global_sum_pool", {"data_format": "NCHW"}, {"x": (2, 3, 5)}),
    with_lengths(rnn("lstm", 2, True, is_training=True, dropout=0.4), [4, 0, 2]),
    with_lengths(rnn("gru", 1, True, time_major=False), [3, 4, 1]),
    rnn("rnn_tanh", 2),
    rnn("rnn_relu"),
    ("matmul", {"transpose_a": True}, {"a": (2, 1, 11, 3), "b": (3, 11, 5), "bias": (5,)}),
    ("matmul", {"transpose_b": True}, {"a": (7,), "b": (2, 3, 7)}),
    (
        "conv",
        {"padding": "same", "strides": 2, "groups": 2},
        {"x": (2, 6, 5, 4), "w": (6, 2, 3, 2), "bias": (6,)},
    ),
    ("conv", {"padding": [[1, 2]], "dilations": [2], "data_format": "NCW"}, {"x": (2, 3, 7), "w": (2, 3, 3)}),
    (
        "avg_pool",
        {
            "window": [3, 2],
            "strides": 2,
            "padding": [[1, 1], [0, 1]],
            "ceil_mode": True,
            "count_include_pad": True,
        },
        {"x": (2, 6, 4, 3)},
    ),
    ("max_pool", {"window": [3], "strides": [2], "padding": "same", "data_format": "NCW"}, {"x": (2, 3, 8)}),
    ("softmax", {"axis": 1}, {"x": (3, 11, 2)}),
    ("log_softmax", {}, {"x": (3, 11)}),
    ("layer_norm", {"axis": 1, "epsilon": 0.01}, {"x": (3, 3, 5), "scale": (3, 5), "offset": (3, 5)}),
    ("rms_norm", {}, {"x": (3, 11), "scale": (11,)}),
    ("group_norm", {"groups": 2}, {"x": (2, 3, 6), "scale": (6,), "offset": (6,)}),
    (
        "attention",
        {"causal": True, "causal_align": "bottom_right"},
        {"q": (1, 4, 3, 5), "k": (1, 2, 7, 5), "v": (1, 2, 7, 2), "mask": (3, 7)},
    ),
    (
        "attention",
        {"scale": 0.7},
        {"q": (2, 1, 3, 2), "k": (2, 1, 3, 2), "v": (2, 1, 3, 2), "mask": np.tri(3, k=-1, dtype=bool)},
    ),
    *(
        ("rope", {"interleaved": flag}, {"x": (1, 2, 3, 6), "cos": (3, 3), "sin": (3, 3)})
        for flag in (False, True)
    ),
    *(
        (
            "cross_entropy",
            {"reduction": how, "label_smoothing": 0.1},
            {"logits": (4, 5), "labels": np.array([1, -100, 4, 0])},
        )
        for how in ("mean", "none")
    ),
    ("cumsum", {"axis": 0}, {"x": (11, 3)}),
    *(("gelu", {"approximate": form}, {"x": (3, 11)}) for form in ("none", "tanh")),
    *((op, {}, {"x": (3, 11)}) for op in UNARY),
    *(
        (op, {}, {"a": (3, 1, 5), "b": (4, 1)})
        for op in ("add", "sub", "mul", "div", "pow", "maximum", "minimum")
    ),
    ("reshape", {"shape": [5, -1]}, {"x": (2, 5, 3)}),
    ("transpose", {"perm": [1, 2, 0]}, {"x": (2, 5, 3)}),
    ("cast", {"dtype": "float64"}, {"x": (3, 5)}),
]
IDS = [sample[0] for sample in SAMPLES]


def make(op, attrs, shapes, dtype="float32", seed=0, gradients=True):
    """Each of `shapes` is a shape to fill with normal values, or else the values."""
    random = np.random.default_rng(seed)

    def draw(name, shape):
        values = random.normal(size=shape)
        return (np.abs(values) + 0.3 if {name, f"{op}:{name}"} & POSITIVE else values).astype(DTYPES[dtype])

    inputs = {
        name: draw(name, given) if isinstance(given, tuple) else given for name, given in shapes.items()
    }
    outputs = ops.prepare(op, attrs, inputs).outputs
    upstream = {name: draw(name, spec.shape).astype(spec.dtype) for name, spec in outputs.items()}
    return ops.prepare(op, attrs, inputs, upstream if gradients else None)
