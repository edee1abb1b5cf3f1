"""The reference against the catalogue's formulas, written out element by element in 50-digit arithmetic."""

import itertools

import mpmath as mp
import numpy as np
import pytest

from opverify import ops
from tests.ops.samples import IDS, SAMPLES, make

exact = np.vectorize(lambda x: mp.mpf(float(x)), otypes=[object])


def each(function):
    return np.vectorize(function, otypes=[object])


sqrt, exp, log, tanh = map(each, (mp.sqrt, mp.exp, mp.log, mp.tanh))
relu, sigmoid = each(lambda x: max(x, 0)), each(mp.sigmoid)


def channels_last(a, x):
    return np.moveaxis(x, 1, -1) if a.data_format == "NCHW" else x


def as_given(a, y):
    return np.moveaxis(y, -1, 1) if a.data_format == "NCHW" else y


def average(x, axes):
    return x.sum(axes, keepdims=True) / int(np.prod([x.shape[axis] for axis in axes]))


def standardised(x, axes, epsilon):
    centred = x - average(x, axes)
    return centred / sqrt(average(centred**2, axes) + epsilon)


def batch_norm(a, x, scale, offset, mean, variance, side_input=0):
    x = channels_last(a, x)
    rows, m, v, running = x.reshape(-1, x.shape[-1]), mean, variance, {}
    if a.is_training:
        n, f = len(rows), mp.mpf(a.exponential_avg_factor)
        m = rows.sum(0) / n
        v = ((rows - m) ** 2).sum(0) / n
        running = {
            "running_mean": mean * (1 - f) + m * f,
            "running_variance": variance * (1 - f) + v * f * n / (n - 1),
        }
    y = as_given(a, scale * (x - m) / sqrt(v + a.epsilon) + offset) + side_input
    return {"y": relu(y) if a.activation == "relu" else y, **running}


def lrn(a, x):
    x = channels_last(a, x)
    windows = [x[..., max(c - (a.size - 1) // 2, 0) : c + a.size // 2 + 1] for c in range(x.shape[-1])]
    squares = np.stack([(window**2).sum(-1) for window in windows], -1)
    return as_given(a, x / (a.bias + a.alpha * squares) ** a.beta)


def reduce(a, x):
    y = average(x, a.axes) if a.kind == "mean" else getattr(x, a.kind)(a.axes, keepdims=True)
    return y if a.keepdims else y.squeeze(a.axes)


def global_pool(mean):
    def pool(a, x):
        x = channels_last(a, x)
        axes = tuple(range(1, x.ndim - 1))
        y = average(x, axes) if mean else x.sum(axes, keepdims=True)
        return as_given(a, y) if a.keepdims else y.squeeze(axes)

    return pool


def cell(mode, x, r, h, c):
    if mode == "lstm":
        i, f, g, o = np.split(x + r, 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        return sigmoid(o) * tanh(c), c
    if mode == "gru":
        (x_r, x_z, x_n), (r_r, r_z, r_n) = np.split(x, 3), np.split(r, 3)
        z = sigmoid(x_z + r_z)
        return (1 - z) * tanh(x_n + sigmoid(x_r + r_r) * r_n) + z * h, c
    return (tanh if mode == "rnn_tanh" else relu)(x + r), c


def rnn(a, x, h0, c0=None, sequence_lengths=None, **given):
    x = x if a.time_major else x.swapaxes(0, 1)
    h_n, c_n = h0.copy(), (h0 if c0 is None else c0).copy()
    directions = ("", "_reverse")[: 1 + a.bidirectional]
    for layer in range(a.num_layers):
        y = np.zeros((*x.shape[:2], len(directions), h0.shape[2]), object)
        for (d, direction), b in itertools.product(enumerate(directions), range(x.shape[1])):
            w_ih, w_hh, b_ih, b_hh = (
                given[f"{name}_l{layer}{direction}"]
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            k = layer * len(directions) + d
            for t in range(len(x) if sequence_lengths is None else sequence_lengths[b])[:: -1 if d else 1]:
                h_n[k, b], c_n[k, b] = cell(
                    a.mode, w_ih @ x[t, b] + b_ih, w_hh @ h_n[k, b] + b_hh, h_n[k, b], c_n[k, b]
                )
                y[t, b, d] = h_n[k, b]
        x = y.reshape(*y.shape[:2], -1)
        if (mask := given.get(f"dropout_mask_l{layer}")) is not None:
            x = x * mask / (1 - mp.mpf(a.dropout))
    return {"y": x if a.time_major else x.swapaxes(0, 1), "h_n": h_n} | ({} if c0 is None else {"c_n": c_n})


def matmul(a_, a, b, bias=0):
    return np.matmul(a.mT if a_.transpose_a else a, b.mT if a_.transpose_b else b) + bias


def slid(a, x, window, dilations, positions, combine):
    """`combine` gets the cell of each tap that lies inside x, and how many taps lie inside the padded x."""
    x, found = channels_last(a, x), []
    for position in np.ndindex(*positions):
        inside, padded = {}, 0
        for tap in np.ndindex(*window):
            at = [
                p * s + t * d - before
                for p, s, t, d, (before, _) in zip(
                    position, a.strides, tap, dilations, a.padding, strict=True
                )
            ]
            padded += all(i < n + after for i, n, (_, after) in zip(at, x.shape[1:], a.padding, strict=False))
            if all(0 <= i < n for i, n in zip(at, x.shape[1:], strict=False)):
                inside[tap] = x[:, *at]
        found.append(combine(inside, padded))
    return as_given(a, np.stack(found, 1).reshape(len(x), *positions, -1))


def conv(a, positions, x, w, bias=0):
    def combine(inside, padded):
        groups = [
            sum(
                np.split(cell, a.groups, 1)[g] @ np.split(w, a.groups)[g][:, :, *tap].T
                for tap, cell in inside.items()
            )
            for g in range(a.groups)
        ]
        return np.concatenate(groups, 1) + bias

    return slid(a, x, w.shape[2:], a.dilations, positions, combine)


def pool(combine):
    return lambda a, positions, x: slid(a, x, a.window, [1] * len(a.window), positions, combine)


def softmax(x, axis):
    return exp(x) / exp(x).sum(axis, keepdims=True)


def group_norm(a, x, scale, offset):
    return (
        standardised(x.reshape(len(x), -1, a.groups, x.shape[-1] // a.groups), (1, 3), a.epsilon).reshape(
            x.shape
        )
        * scale
        + offset
    )


def attention(a, q, k, v, mask):
    y = np.zeros((*q.shape[:3], v.shape[3]), object)
    for b, h, i in np.ndindex(*q.shape[:3]):
        last = i + (k.shape[2] - q.shape[2]) * (a.causal_align == "bottom_right") if a.causal else k.shape[2]
        seen = [j for j in range(k.shape[2]) if j <= last and (mask.dtype != bool or mask[i, j])]
        shared = h // (q.shape[1] // k.shape[1])
        if seen:
            scores = k[b, shared, seen] @ q[b, h, i] * a.scale + (0 if mask.dtype == bool else mask[i, seen])
            y[b, h, i] = softmax(scores, 0) @ v[b, shared, seen]
    return y


def rope(a, x, cos, sin):
    half = x.shape[-1] // 2
    first, second = (
        (slice(0, None, 2), slice(1, None, 2)) if a.interleaved else (slice(half), slice(half, None))
    )
    y = x.copy()
    y[..., first], y[..., second] = (
        x[..., first] * cos - x[..., second] * sin,
        x[..., second] * cos + x[..., first] * sin,
    )
    return y


def cross_entropy(a, logits, labels):
    s, rows = mp.mpf(a.label_smoothing), -log(softmax(logits, 1))
    losses = np.array(
        [
            0 if label == a.ignore_index else (1 - s) * row[label] + s * sum(row) / len(row)
            for row, label in zip(rows, labels, strict=True)
        ]
    )
    return losses if a.reduction == "none" else np.array(sum(losses) / int(np.sum(labels != a.ignore_index)))


def gelu(a, x):
    if a.approximate == "none":
        return x * each(mp.ncdf)(x)
    return x * (1 + tanh((x + 0.044715 * x**3) * mp.sqrt(2 / mp.pi))) / 2


def trailing(a, x):
    return tuple(range(a.axis, x.ndim))


ELEMENTWISE = {
    "relu": relu,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "abs": abs,
    "neg": np.negative,
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: log(1 + exp(x)),
    "expm1": lambda x: exp(x) - 1,
    "log1p": lambda x: log(1 + x),
    "rsqrt": lambda x: 1 / sqrt(x),
    "erf": each(mp.erf),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
WINDOWED = {
    "conv": conv,
    "avg_pool": pool(lambda inside, padded: sum(inside.values()) / padded),
    "max_pool": pool(lambda inside, padded: np.max(list(inside.values()), 0)),
}
FORMULAS = {
    **{
        f.__name__: f
        for f in (batch_norm, lrn, reduce, rnn, matmul, group_norm, attention, rope, cross_entropy, gelu)
    },
    "global_avg_pool": global_pool(mean=True),
    "global_sum_pool": global_pool(mean=False),
    "softmax": lambda a, x: softmax(x, a.axis),
    "log_softmax": lambda a, x: log(softmax(x, a.axis)),
    "layer_norm": lambda a, x, scale, offset: standardised(x, trailing(a, x), a.epsilon) * scale + offset,
    "rms_norm": lambda a, x, scale: x / sqrt(average(x**2, trailing(a, x)) + a.epsilon) * scale,
    "cumsum": lambda a, x: x.cumsum(a.axis),
    "reshape": lambda a, x: x.reshape(a.shape),
    "transpose": lambda a, x: x.transpose(a.perm),
    "cast": lambda a, x: x,
}


@pytest.mark.parametrize("sample", SAMPLES, ids=IDS)
def test_the_reference_matches_mpmath(sample):
    call = make(*sample, "float64", gradients=False)
    with mp.workdps(50):
        inputs = {name: exact(x) if x.dtype.kind == "f" else x for name, x in call.inputs.items()}
        if call.op in ELEMENTWISE:
            expected = ELEMENTWISE[call.op](*inputs.values())
        elif call.op in WINDOWED:
            positions = channels_last(call.attrs, np.empty(call.outputs["y"].shape)).shape[1:-1]
            expected = WINDOWED[call.op](call.attrs, positions, **inputs)
        else:
            expected = FORMULAS[call.op](call.attrs, **inputs)
    expected = expected if isinstance(expected, dict) else {"y": expected}
    outputs = ops.reference(call).outputs
    assert outputs.keys() == expected.keys()
    for name, y in outputs.items():
        np.testing.assert_allclose(y, expected[name].astype(float), rtol=1e-13, atol=1e-14, strict=True)


def y_of(op, attrs, **inputs):
    return ops.reference(ops.prepare(op, attrs, inputs)).outputs["y"].tolist()


@pytest.mark.parametrize(
    ("attrs", "length"),
    [
        ({"window": 3, "strides": 2}, 3),
        ({"window": 3, "strides": 2, "ceil_mode": True}, 4),
        ({"window": 3, "strides": 3, "padding": "same"}, 3),
        ({"window": 1, "strides": 4, "ceil_mode": True}, 2),
        ({"window": 2, "strides": 3, "padding": 1, "ceil_mode": True}, 3),
    ],
)
def test_pools_count_their_windows(attrs, length):
    assert ops.prepare("max_pool", attrs, {"x": np.ones((1, 8, 1), "f")}).outputs["y"].shape == (1, length, 1)


def test_integer_reductions_are_exact():
    big = np.array([2**62 + 1, 2**61 + 2], np.int64)
    assert y_of("reduce", {"kind": "sum"}, x=big) == 2**62 + 2**61 + 3
    assert y_of("reduce", {"kind": "max"}, x=np.array([2**64 - 1, 5], np.uint64)) == 2**64 - 1
    assert y_of("reduce", {"kind": "sum"}, x=np.array([100, 100], np.int8)) == -56
    assert y_of("reduce", {"kind": "mean"}, x=np.array([-100, -101], np.int8)) == -100


def test_quantised_sums_rescale_and_saturate():
    quantization = {"input_scale": 0.5, "input_zero_point": 10, "output_scale": 0.2, "output_zero_point": 100}
    x = np.array([[12, 14], [255, 255], [0, 0]], np.uint8)
    assert y_of("reduce", {"kind": "sum", "axes": 1, "quantization": quantization}, x=x) == [115, 255, 50]


def test_an_empty_batch_has_nan_statistics_and_zero_parameter_gradients():
    result = ops.reference(
        make("batch_norm", {"is_training": True}, {"x": (0, 2), "scale": (2,), "offset": (2,)})
    )
    assert result.outputs["y"].shape == (0, 2)
    assert np.isnan(result.outputs["running_mean"]).all()
    assert result.gradients["scale"].tolist() == result.gradients["offset"].tolist() == [0, 0]
