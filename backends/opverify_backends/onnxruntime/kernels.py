"""Each op of the catalogue as the one ONNX node that means the same."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from opverify.backend import Call
from opverify.tensors.dtypes import Array
from opverify_backends import adapter
from opverify_backends.adapter import refuse_if
from opverify_backends.onnxruntime.node import Node
from opverify_backends.onnxruntime.recurrent import rnn


def _channels_second(call: Call, x: Array) -> Array:
    return np.moveaxis(x, -1, 1) if call.attrs.data_format == "NHWC" else x


def _channels_back(call: Call, y: Array) -> Array:
    return np.moveaxis(y, 1, -1) if call.attrs.data_format == "NHWC" else y


def _shaped(call: Call, y: Array) -> Array:
    return y.reshape(call.outputs["y"].shape)


def _pads(call: Call) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in call.attrs.padding]


def batch_norm(call: Call, x: Array, scale: Array, offset: Array, **given: Array) -> Node:
    adapter.require_plain_batch_norm(call)
    attrs, momentum = call.attrs, 1 - call.attrs.exponential_avg_factor
    ignored = attrs.is_training and momentum == 0
    statistics = [np.zeros_like(scale) if ignored else given[name] for name in ("mean", "variance")]
    inputs = [_channels_second(call, x), scale, offset, *statistics]
    if not attrs.is_training:
        return Node("BatchNormalization", inputs, {"epsilon": attrs.epsilon}, partial(_channels_back, call))
    held = float(np.float32(momentum))

    def restore(y: Array, mean: Array, variance: Array) -> dict[str, Array]:
        # Its running variance has no Bessel correction, and a momentum that float32 rounds is another factor.
        return {"y": _channels_back(call, y)} | ({"running_mean": mean} if held == momentum else {})

    attributes = {"epsilon": attrs.epsilon, "momentum": held, "training_mode": 1}
    return Node("BatchNormalization", inputs, attributes, restore, outputs=3)


def lrn(call: Call, x: Array) -> Node:
    attrs, moved = call.attrs, _channels_second(call, x)
    refuse_if(attrs.size % 2 == 0, "its window is never even")
    image = moved.reshape(*moved.shape[:2], 1, math.prod(moved.shape[2:]))
    attributes = {
        "size": attrs.size,
        "alpha": attrs.alpha * attrs.size,
        "beta": attrs.beta,
        "bias": attrs.bias,
    }
    return Node("LRN", [image], attributes, lambda y: _channels_back(call, y.reshape(moved.shape)))


def reduce(call: Call, x: Array) -> Node:
    kind, axes = adapter.Reduction.of(call)
    pools = call.op == "global_avg_pool" and bool(axes)
    if q := call.attrs.quantization:
        refuse_if(not pools, "of its reductions, only the global average pool requantises")
        scales = [np.array(scale, np.float32) for scale in (q.input_scale, q.output_scale)]
        zeros = [np.array(zero, x.dtype) for zero in (q.input_zero_point, q.output_zero_point)]
        layout = {"channels_last": int(call.attrs.data_format == "NHWC")}
        inputs = [x, scales[0], zeros[0], scales[1], zeros[1]]
        return Node(
            "QLinearGlobalAveragePool", inputs, layout, partial(_shaped, call), domain="com.microsoft"
        )
    if pools:
        return Node("GlobalAveragePool", [_channels_second(call, x)], {}, partial(_shaped, call))
    attributes = {"keepdims": int(call.attrs.keepdims), "noop_with_empty_axes": 1}
    return Node(f"Reduce{kind.title()}", [x, np.array(axes, np.int64)], attributes)


def matmul(call: Call, a: Array, b: Array, bias: Array | None = None) -> Node:
    flips = call.attrs.transpose_a, call.attrs.transpose_b
    if a.ndim == b.ndim == 2:
        return Node("Gemm", [a, b, bias], {"transA": int(flips[0]), "transB": int(flips[1])})
    refuse_if(bias is not None, "only its product of two matrices takes a bias")
    return Node("MatMul", [x.mT if flip and x.ndim > 1 else x for x, flip in zip((a, b), flips, strict=True)])


def conv(call: Call, x: Array, w: Array, bias: Array | None = None) -> Node:
    attrs = call.attrs
    attributes = {
        "strides": attrs.strides,
        "dilations": attrs.dilations,
        "pads": _pads(call),
        "group": attrs.groups,
    }
    return Node("Conv", [_channels_second(call, x), w, bias], attributes, partial(_channels_back, call))


def pool(call: Call, x: Array) -> Node:
    attrs = call.attrs
    attributes = {"kernel_shape": attrs.window, "strides": attrs.strides, "pads": _pads(call)}
    attributes["ceil_mode"] = int(attrs.ceil_mode)
    if call.op == "avg_pool":
        attributes["count_include_pad"] = int(attrs.count_include_pad)
    op_type = "AveragePool" if call.op == "avg_pool" else "MaxPool"
    return Node(op_type, [_channels_second(call, x)], attributes, partial(_channels_back, call))


def _statistics(call: Call) -> dict[str, Any]:
    stash = np.dtype(np.float64 if call.first_input.dtype == np.float64 else np.float32)
    return {"epsilon": call.attrs.epsilon, "stash_type": helper.np_dtype_to_tensor_dtype(stash)}


def _trailing_norm(op_type: str, call: Call, x: Array, scale: Array | None = None, **offset: Array) -> Node:
    scale = np.ones(x.shape[call.attrs.axis :], x.dtype) if scale is None else scale
    return Node(op_type, [x, scale, *offset.values()], {"axis": call.attrs.axis, **_statistics(call)})


def group_norm(call: Call, x: Array, **given: Array) -> Node:
    x = _channels_second(call, x)
    ones = np.ones(x.shape[1], x.dtype)
    inputs = [x, given.get("scale", ones), given.get("offset", np.zeros_like(ones))]
    attributes = {"num_groups": call.attrs.groups, **_statistics(call)}
    return Node("GroupNormalization", inputs, attributes, partial(_channels_back, call))


def attention(call: Call, q: Array, k: Array, v: Array, mask: Array | None = None) -> Node:
    refuse_if(call.attrs.scale <= 0, "its scale is positive")
    seen = adapter.causal_mask(call)
    if seen is not None and mask is not None:
        mask = np.where(seen, mask, np.array(False if mask.dtype == bool else -np.inf, mask.dtype))
    mask, flagged = seen if mask is None else mask, call.attrs.causal and seen is None
    if mask is not None:
        mask = np.broadcast_to(mask, (*q.shape[:3], k.shape[2]))
    return Node("Attention", [q, k, v, mask], {"scale": call.attrs.scale, "is_causal": int(flagged)})


def rope(call: Call, x: Array, cos: Array, sin: Array) -> Node:
    tables = [np.broadcast_to(table, (len(x), *table.shape)) for table in (cos, sin)]
    return Node("RotaryEmbedding", [x, *tables], {"interleaved": int(call.attrs.interleaved)})


def cross_entropy(call: Call, logits: Array, labels: Array) -> Node:
    refuse_if(call.attrs.label_smoothing, "its loss has no label smoothing")
    attributes = call.attrs.model_dump(exclude={"label_smoothing"})
    return Node("SoftmaxCrossEntropyLoss", [logits, labels.astype(np.int64)], attributes)


def transpose(call: Call, x: Array) -> Node:
    return Node("Transpose", [x], {"perm": call.attrs.perm} if x.ndim else {})


def cast(call: Call, x: Array) -> Node:
    adapter.require_defined_cast(call)
    dtype = call.outputs["y"].dtype
    overflow = {"saturate": 0} if dtype.name.startswith("float8") else {}
    return Node("Cast", [x], {"to": helper.np_dtype_to_tensor_dtype(dtype), **overflow})


def _namesake(op_type: str) -> Callable[..., Node]:
    """For a node whose inputs and attributes are the op's."""
    return lambda call, **inputs: Node(op_type, list(inputs.values()), call.attrs.model_dump())


_SAME_NAME = "softmax gelu relu sigmoid tanh softplus exp log sqrt erf abs neg add sub mul div pow"
_OTHER_NAME = {"log_softmax": "LogSoftmax", "silu": "Swish", "maximum": "Max", "minimum": "Min"}

KERNELS: dict[str, Callable[..., Node]] = {
    "batch_norm": batch_norm,
    "lrn": lrn,
    **dict.fromkeys(adapter.REDUCTIONS, reduce),
    "rnn": rnn,
    "matmul": matmul,
    "conv": conv,
    "avg_pool": pool,
    "max_pool": pool,
    "layer_norm": partial(_trailing_norm, "LayerNormalization"),
    "rms_norm": partial(_trailing_norm, "RMSNormalization"),
    "group_norm": group_norm,
    "attention": attention,
    "rope": rope,
    "cross_entropy": cross_entropy,
    "cumsum": lambda call, x: Node("CumSum", [x, np.array(call.attrs.axis, np.int64)]),
    **{name: _namesake(name.title()) for name in _SAME_NAME.split()},
    **{name: _namesake(op_type) for name, op_type in _OTHER_NAME.items()},
    "reshape": lambda call, x: Node("Reshape", [x, np.array(call.attrs.shape, np.int64)], {"allowzero": 1}),
    "transpose": transpose,
    "cast": cast,
}

OWN_DTYPE = {"batch_norm": ("x", "side_input")}
"""Inputs whose dtype may differ from the others'."""
