"""Makes a model of a node and runs it."""

import ctypes
import functools
import math
import re
from typing import Any

import numpy as np
import onnxruntime
from onnx import ValueInfoProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from opverify.backend import Call, Description, Result, Unsupported
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import Array
from opverify_backends import adapter
from opverify_backends.onnxruntime.kernels import KERNELS, OWN_DTYPE
from opverify_backends.onnxruntime.node import Node

OPSET, IR_VERSION = 24, 12
PROVIDER = "CPUExecutionProvider"
CACHED_SESSIONS = 8
_REFUSALS = (errors.NotImplemented, errors.InvalidGraph, errors.InvalidArgument, errors.Fail)


class OnnxRuntimeBackend:
    def __init__(self) -> None:
        onnxruntime.disable_telemetry_events()

    def describe(self) -> Description:
        return Description(
            about="ONNX Runtime's kernels, forward only.",
            version=onnxruntime.__version__,
            device="cpu",
            ops=list(KERNELS),
            details={"provider": PROVIDER, "opset": OPSET},
        )

    def supports(self, call: Call) -> bool | str:
        return adapter.has_op(call, KERNELS, "ONNX")

    def run(self, call: Call) -> Result:
        adapter.require_one_float_dtype(call, but=OWN_DTYPE.get(call.op, ()))
        node = KERNELS[call.op](call, **call.inputs)
        if call.first_input.dtype == np.float64:
            for name, value in node.attributes.items():
                rounded = isinstance(value, float) and float(np.float32(value)) != value
                adapter.refuse_if(rounded, f"ONNX would round {name} to float32, which float64 would show")
        feeds = {f"input{i}": np.asarray(x, order="C") for i, x in enumerate(node.inputs) if x is not None}
        try:
            session = _session(_model(node, feeds))
            values = session.run_with_ort_values(None, {name: _to_value(x) for name, x in feeds.items()})
        except (*_REFUSALS, errors.RuntimeException) as error:
            if isinstance(error, errors.RuntimeException) and "not support" not in str(error):
                raise
            raise Unsupported(f"ONNX Runtime refuses it: {_gist(error)}") from error
        given = node.restore(*map(_to_array, values))
        return adapter.result(call, given if isinstance(given, dict) else {"y": given}, {}, Precision())


def _model(node: Node, feeds: dict[str, Array]) -> bytes:
    names = ["" if x is None else f"input{i}" for i, x in enumerate(node.inputs)]
    outputs = [f"output{i}" for i in range(node.outputs)]
    graph = helper.make_graph(
        [helper.make_node(node.op_type, names, outputs, domain=node.domain, **node.attributes)],
        node.op_type,
        [helper.make_tensor_value_info(name, _element_type(x), x.shape) for name, x in feeds.items()],
        [ValueInfoProto(name=name) for name in outputs],
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString())


@functools.lru_cache(CACHED_SESSIONS)
def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # a refusal arrives as an exception too
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, [PROVIDER])


def _element_type(x: Array) -> int:
    return int(helper.np_dtype_to_tensor_dtype(x.dtype))


# The library's plain conversions lack bfloat16 and float8.
def _to_value(x: Array) -> Any:
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(x, _element_type(x))


def _to_array(value: Any) -> Array:
    dtype, shape = np.dtype(helper.tensor_dtype_to_np_dtype(value.element_type())), value.shape()
    size = math.prod(shape) * dtype.itemsize
    return (
        np.frombuffer((ctypes.c_char * size).from_address(value.data_ptr() if size else 0), dtype)
        .reshape(shape)
        .copy()
    )


def _gist(error: Exception) -> str:
    """Without the status code, and the C++ signature and condition that come before a kernel's message."""
    return " ".join(re.split(r" : |was false\.", str(error))[-1].split())[:300]
