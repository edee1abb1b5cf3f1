"""Calls that cover each C kernel's paths. Sizes straddle the vector widths and the kernels' blocks."""

import zlib
from functools import partial

import numpy as np

from opverify.ops import prepare
from opverify.tensors.dtypes import FLOATS, convert, is_float
from opverify_backends.c.unary import OPS as UNARY

DTYPES = ("float64", "float32", "float16", "bfloat16")
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def _with(value, rng, shape):
    x = rng.normal(size=shape)
    x.flat[x.size // 2 : x.size // 2 + 1] = value
    return x


DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "shifted": lambda rng, shape: 1000 + rng.normal(size=shape),
    "narrow": lambda rng, shape: 1 + 1e-4 * rng.normal(size=shape),
    "constant": lambda rng, shape: np.full(shape, 0.1),
    "wide": lambda rng, shape: 30 * rng.normal(size=shape),
    "tiny": lambda rng, shape: 1e-6 * rng.normal(size=shape),
    "subnormal": lambda rng, shape: 1e-39 * rng.normal(size=shape),
    "outlier": partial(_with, 3000),
    "infinite": partial(_with, np.inf),
    "minus_infinite": partial(_with, -np.inf),
    "nan": partial(_with, np.nan),
}


def make_call(op, attrs, inputs, dtype="float32", distribution="normal", gradients=True):
    """An input given as a shape is drawn: the first from `distribution`, the others to suit their role."""
    rng = np.random.default_rng(zlib.crc32(repr((op, attrs)).encode()))
    arrays = {}
    for name, given in inputs.items():
        if isinstance(given, tuple):
            values = DISTRIBUTIONS["normal" if arrays else distribution](rng, given)
            values = 0.5 + abs(values) if name == "variance" else values / 4 if "weight" in name else values
            given = convert(np.asarray(values), FLOATS[dtype])
        arrays[name] = given
    outputs = prepare(op, attrs, arrays).outputs
    upstream = {
        name: convert(np.asarray(rng.normal(size=spec.shape)), spec.dtype)
        for name, spec in outputs.items()
        if gradients and is_float(spec.dtype)
    }
    return prepare(op, attrs, arrays, upstream)


def batch_norm(shape, data_format, is_training, side=False, **attrs):
    channels = (shape[1 if data_format == "NCHW" else -1],)
    inputs = {"x": shape} | dict.fromkeys(("scale", "offset", "mean", "variance"), channels)
    attrs |= {"data_format": data_format, "is_training": is_training}
    return "batch_norm", attrs, inputs | ({"side_input": shape} if side else {})


def rnn(mode, steps, batch, hidden, layers=1, both=False, lengths=None, bare=False, **attrs):
    suffixes = ("", "_reverse")[: 1 + both]
    sequence = (steps, batch) if attrs.get("time_major", True) else (batch, steps)
    inputs = {"x": (*sequence, 3)}
    for state in () if bare else ("h0", "c0") if mode == "lstm" else ("h0",):
        inputs[state] = (layers * len(suffixes), batch, hidden)
    rows, features = GATES[mode] * hidden, len(suffixes) * hidden
    for layer in range(layers):
        for name in (f"l{layer}{suffix}" for suffix in suffixes):
            inputs |= {
                f"weight_ih_{name}": (rows, features if layer else 3),
                f"weight_hh_{name}": (rows, hidden),
            }
            inputs |= {} if bare else {f"bias_ih_{name}": (rows,), f"bias_hh_{name}": (rows,)}
        if attrs.get("dropout") and layer < layers - 1:
            inputs[f"dropout_mask_l{layer}"] = (
                np.random.default_rng(layer).random((*sequence, features)) < 0.7
            )
    if lengths is not None:
        inputs["sequence_lengths"] = np.array(lengths, np.int32)
    return "rnn", {"mode": mode, "num_layers": layers, "bidirectional": both, **attrs}, inputs


def reduce(kind, shape, axes):
    return "reduce", {"kind": kind, "axes": axes}, {"x": shape}


def lrn(shape, data_format, size, **attrs):
    return "lrn", {"data_format": data_format, "size": size, "alpha": 0.3, **attrs}, {"x": shape}


def matmul(a, b, bias=None, **attrs):
    return "matmul", attrs, {"a": a, "b": b} | ({} if bias is None else {"bias": bias})


# These run in every dtype, and on every distribution.
TYPICAL = [
    batch_norm((3, 5, 3, 17), "NHWC", True, exponential_avg_factor=0.25),
    batch_norm((2, 3, 131), "NCHW", True, side=True, activation="relu"),
    batch_norm((3, 5, 7), "NCHW", False, side=True, activation="relu"),
    lrn((3, 2, 19), "NHWC", 5),
    lrn((2, 7, 3, 3), "NCHW", 4, beta=1.3, bias=2.0),
    *(reduce(kind, (3, 19, 2, 35), [1, 3]) for kind in ("sum", "mean", "max", "min")),
    *(rnn(mode, 4, 3, 17, lengths=[4, 0, 2]) for mode in GATES),
    matmul((2, 5, 17), (17, 3), (3,)),
    *((op, {"axis": axis}, {"x": (5, 35)}) for op in ("softmax", "log_softmax") for axis in (0, 1)),
    ("layer_norm", {}, {"x": (9, 35), "scale": (35,), "offset": (35,)}),
    ("rms_norm", {}, {"x": (9, 35), "scale": (35,)}),
    *((op, {}, {"x": (67,)}) for op in UNARY),
    ("gelu", {"approximate": "tanh"}, {"x": (67,)}),
]

SHAPES = [
    *(
        batch_norm(shape, data_format, is_training)
        for shape in [(1, 3), (1100, 3), (3, 2051), (2, 2, 3, 4, 16), (0, 3, 2), (2, 0, 3)]
        for data_format in ("NHWC", "NCHW")
        for is_training in (True, False)
    ),
    *(lrn((3, channels), "NHWC", size) for channels in (1, 3, 16, 33) for size in (1, 2, 70)),
    *(lrn((400, 3), "NHWC", 3, beta=beta) for beta in (0.0, 0.5, 1.0, -0.4, 7.7)),
    lrn((2, 300, 131), "NCHW", 6),
    lrn((0, 3, 2), "NCHW", 3),
    *(
        reduce(kind, shape, axes)
        for kind in ("mean", "max")
        for shape, axes in [
            *(((3, n), [1]) for n in (1, 15, 16, 17, 33, 4100)),
            ((515, 3), [0]),
            ((3, 2051), [0]),
            ((2, 3, 1, 4, 5), [0, 2, 4]),
            ((3, 5), []),
            ((), []),
            ((0, 3), [1]),
        ]
    ),
    *(reduce(kind, (3, 0), [1]) for kind in ("sum", "mean")),
    *(
        (op, {"data_format": data_format, "keepdims": True}, {"x": shape})
        for op in ("global_avg_pool", "global_sum_pool")
        for data_format in ("NHWC", "NCHW")
        for shape in [(2, 7, 7, 5), (2, 3)]
    ),
    *(
        rnn(mode, 3, 3, 5, 2, True, [1, 3, 2], time_major=False, is_training=True, dropout=0.3)
        for mode in GATES
    ),
    rnn("lstm", 2, 19, 1, bare=True),
    rnn("gru", 2, 1, 32, 2, bare=True),
    rnn("gru", 2, 0, 3),
    rnn("lstm", 0, 2, 3),
    *(
        matmul((2, 1, 4, 4), (3, 4, 4), (3, 1, 4), transpose_a=flip_a, transpose_b=flip_b)
        for flip_a in (False, True)
        for flip_b in (False, True)
    ),
    matmul((5,), (2, 5, 3), (3,)),
    matmul((2, 3, 5), (5,), (3,)),
    matmul((5,), (5,), ()),
    matmul((2, 3, 1), (4, 1), transpose_b=True),
    matmul((3, 270), (300, 3), transpose_a=True, transpose_b=True),
    matmul((270, 3), (3, 300)),
    matmul((2, 0), (0, 3), (3,)),
    matmul((0, 2, 3), (1, 3, 4)),
    *(
        (op, {"axis": 1}, {"x": shape})
        for op in ("softmax", "log_softmax", "layer_norm", "rms_norm")
        for shape in [(3, 1), (3, 16), (2, 3, 3), (2, 1100), (70, 7), (0, 3)]
    ),
    *(("silu", {}, {"x": shape}) for shape in [(), (0,), (1025,)]),
]

# Large enough for the pool to share them out.
LARGE = [
    batch_norm((9000, 33), "NHWC", True),
    batch_norm((9, 33, 1000), "NCHW", True),
    lrn((3000, 33), "NHWC", 5),
    lrn((3, 33, 1500), "NCHW", 5),
    reduce("sum", (600_001,), [0]),
    reduce("max", (20_000, 33), [0]),
    rnn("lstm", 20, 40, 33, both=True),
    matmul((300, 100), (100, 300)),
    ("softmax", {}, {"x": (3000, 33)}),
    ("layer_norm", {}, {"x": (5000, 33), "scale": (33,), "offset": (33,)}),
    ("gelu", {}, {"x": (100_001,)}),
]


def label(case):
    op, attrs, inputs = case
    shape = "x".join(map(str, next(iter(inputs.values()))))
    return "-".join([op, shape, *map(str, attrs.values())]).replace(" ", "")
