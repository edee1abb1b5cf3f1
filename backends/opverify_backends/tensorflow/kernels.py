"""Each op of the catalogue as the TensorFlow op that means the same."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow import Tensor, raw_ops
from tensorflow.python.framework import op_def_library  # for an internal op, which has no wrapper

from opverify.backend import Call
from opverify_backends import adapter
from opverify_backends.adapter import refuse_if

Kernel = Callable[..., Tensor | dict[str, Tensor]]
"""`kernel(call, **inputs)` gives the outputs by name, or just `y`. It reads none of the call's values."""


def forward(call: Call, /, **inputs: Tensor) -> dict[str, Tensor]:
    given = KERNELS[call.op](call, **inputs)
    return given if isinstance(given, dict) else {"y": given}


def check_values(call: Call) -> None:
    if call.op == "cast":
        adapter.require_defined_cast(call)
    if call.op == "cross_entropy":
        refuse_if((call.inputs["labels"] == call.attrs.ignore_index).any(), "its loss ignores no label")


def _as_image(x: Tensor, data_format: str) -> Tensor:
    """Adds spatial axes of length 1, in front of the others, until there are two."""
    while x.shape.rank < 4:
        x = tf.expand_dims(x, 2 if data_format == "NCHW" else 1)
    return x


def _format_of(call: Call, image: Tensor) -> str:
    refuse_if(image.shape.rank > 5, "it takes three spatial axes at most")
    return str(call.attrs.data_format).replace("HW", "DHW" if image.shape.rank == 5 else "HW")


def _per_axis(call: Call, spatial: tuple[Any, ...], other: Any) -> list[Any]:
    """An attribute for each axis of the image, with `other` for those that the window does not move along."""
    values = [other] * (2 - len(spatial)) + list(spatial)
    return [other, other, *values] if call.attrs.data_format == "NCHW" else [other, *values, other]


def _padding(call: Call, image: Tensor) -> dict[str, Any]:
    if name := adapter.named_padding(call):
        return {"padding": name}
    explicit = image.shape.rank == 4 and (
        call.op == "conv" or (call.op == "max_pool" and not call.attrs.ceil_mode)
    )
    refuse_if(not explicit, "here it has only SAME and VALID padding, and no ceil_mode")
    pairs = _per_axis(call, call.attrs.padding, (0, 0))
    return {"padding": "EXPLICIT", "explicit_paddings": [width for pair in pairs for width in pair]}


def _from_image(call: Call, y: Tensor) -> Tensor:
    while y.shape.rank > call.first_input.ndim:
        y = tf.squeeze(y, 2 if call.attrs.data_format == "NCHW" else 1)
    return y


def batch_norm(
    call: Call,
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    side_input: Tensor | None = None,
) -> dict[str, Tensor]:
    attrs, image = call.attrs, _as_image(x, call.attrs.data_format)
    if attrs.is_training and attrs.exponential_avg_factor == 1:
        mean = variance = tf.zeros([0], scale.dtype)
    arguments = {"x": image, "scale": scale, "offset": offset, "mean": mean, "variance": variance}
    arguments |= attrs.model_dump(exclude={"activation"}) | {"data_format": _format_of(call, image)}
    if side_input is None and attrs.activation == "identity":
        y, *statistics = raw_ops.FusedBatchNormV3(**arguments)
    else:
        fits = image.shape.rank == 4 and scale.shape[0] % 4 == 0
        refuse_if(not fits, "_FusedBatchNormEx needs two spatial axes at most, and a multiple of 4 channels")
        sides = [] if side_input is None else [_as_image(side_input, attrs.data_format)]
        y, *statistics = op_def_library.apply_op(
            "_FusedBatchNormEx",
            "fused",
            side_input=sides,
            activation_mode=attrs.activation.title(),
            **arguments,
        )
    return dict(zip(call.outputs, (_from_image(call, y), *statistics), strict=False))


def lrn(call: Call, x: Tensor) -> Tensor:
    attrs = call.attrs
    refuse_if(attrs.size % 2 == 0, "its window is 2·depth_radius + 1, so never even")
    swap = list(range(x.shape.rank))
    if attrs.data_format == "NCHW":
        swap[1], swap[-1] = swap[-1], swap[1]
    moved = tf.transpose(x, swap)
    image = tf.reshape(moved, [moved.shape[0], 1, moved.shape[1:-1].num_elements(), moved.shape[-1]])
    y = raw_ops.LRN(
        input=image, depth_radius=attrs.size // 2, bias=attrs.bias, alpha=attrs.alpha, beta=attrs.beta
    )
    return tf.transpose(tf.reshape(y, moved.shape), swap)


def reduce(call: Call, x: Tensor) -> Tensor:
    refuse_if(call.attrs.quantization, "its reductions do not requantise")
    kind, axes = adapter.Reduction.of(call)
    return getattr(raw_ops, kind.title())(
        input=x, axis=tf.constant(axes, tf.int32), keep_dims=call.attrs.keepdims
    )


def matmul(call: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    refuse_if(min(a.shape.rank, b.shape.rank) < 2, "its products take no vectors")
    y = tf.matmul(a, b, call.attrs.transpose_a, call.attrs.transpose_b)
    if bias is None:
        return y
    refuse_if(bias.shape != y.shape[-1:], "its bias has one value for each column")
    return raw_ops.BiasAdd(value=y, bias=bias)


def conv(call: Call, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    attrs, image, w = call.attrs, _as_image(x, call.attrs.data_format), _as_image(w, "NCHW")
    y = (raw_ops.Conv2D if image.shape.rank == 4 else raw_ops.Conv3D)(
        input=image,
        filter=tf.transpose(w, [*range(2, w.shape.rank), 1, 0]),
        strides=_per_axis(call, attrs.strides, 1),
        dilations=_per_axis(call, attrs.dilations, 1),
        data_format=_format_of(call, image),
        **_padding(call, image),
    )
    return _from_image(
        call, y if bias is None else raw_ops.BiasAdd(value=y, bias=bias, data_format=attrs.data_format)
    )


def pool(call: Call, x: Tensor) -> Tensor:
    attrs, image = call.attrs, _as_image(x, call.attrs.data_format)
    padding = _padding(call, image)
    if call.op == "avg_pool":
        refuse_if(attrs.count_include_pad and padding["padding"] != "VALID", "it never counts the padding")
    name = ("AvgPool" if call.op == "avg_pool" else "MaxPool") + ("3D" if image.shape.rank == 5 else "")
    y = getattr(raw_ops, name)(
        **{"value" if name == "AvgPool" else "input": image},
        ksize=_per_axis(call, attrs.window, 1),
        strides=_per_axis(call, attrs.strides, 1),
        data_format=_format_of(call, image),
        **padding,
    )
    return _from_image(call, y)


def cross_entropy(call: Call, logits: Tensor, labels: Tensor) -> Tensor:
    plain = call.attrs.reduction == "none" and not call.attrs.label_smoothing
    refuse_if(not plain, "its loss is neither reduced nor smoothed")
    return raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels).loss


def _elementwise(function: Callable[..., Tensor]) -> Kernel:
    return lambda call, **inputs: function(*(inputs[name] for name in call.inputs))


_IN_MATH = "sigmoid tanh softplus exp expm1 log log1p sqrt rsqrt erf abs add pow maximum minimum"

KERNELS: dict[str, Kernel] = {
    "batch_norm": batch_norm,
    "lrn": lrn,
    **dict.fromkeys(adapter.REDUCTIONS, reduce),
    "matmul": matmul,
    "conv": conv,
    "avg_pool": pool,
    "max_pool": pool,
    "softmax": lambda call, x: tf.nn.softmax(x, call.attrs.axis),
    "log_softmax": lambda call, x: tf.nn.log_softmax(x, call.attrs.axis),
    "cross_entropy": cross_entropy,
    "cumsum": lambda call, x: raw_ops.Cumsum(x=x, axis=call.attrs.axis),
    "gelu": lambda call, x: tf.nn.gelu(x, call.attrs.approximate == "tanh"),
    "relu": _elementwise(tf.nn.relu),
    "silu": _elementwise(tf.nn.silu),
    "neg": _elementwise(tf.negative),
    "sub": _elementwise(tf.subtract),
    "mul": _elementwise(tf.multiply),
    "div": _elementwise(tf.realdiv),
    **{name: _elementwise(getattr(tf.math, name)) for name in _IN_MATH.split()},
    "reshape": lambda call, x: tf.reshape(x, tf.constant(call.attrs.shape, tf.int64)),
    "transpose": lambda call, x: tf.transpose(x, tf.constant(call.attrs.perm, tf.int32)),
    "cast": lambda call, x: raw_ops.Cast(x=x, DstT=tf.as_dtype(call.outputs["y"].dtype)),
}

OWN_DTYPE = {"batch_norm": ("x", "side_input")}
"""Inputs whose dtype may differ from the others'."""
