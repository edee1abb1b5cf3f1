"""A reduction as a LiteRT model of one operator."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from opverify.backend import Call
from opverify.tensors.dtypes import Shape
from opverify_backends.adapter import Reduction

_OPERATORS = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}


def reduction_model(call: Call) -> bytes:
    kind, axes = Reduction.of(call)
    dtype, q = call.first_input.dtype.name, call.attrs.quantization
    x, y = _tensor(call.first_input.shape, dtype), _tensor(call.outputs["y"].shape, dtype)
    if q:
        x.quantization = schema.QuantizationParametersT(scale=[q.input_scale], zeroPoint=[q.input_zero_point])
        y.quantization = schema.QuantizationParametersT(
            scale=[q.output_scale], zeroPoint=[q.output_zero_point]
        )
    operator = schema.OperatorT(
        inputs=[0, 1],
        outputs=[2],
        builtinOptionsType=schema.BuiltinOptions.ReducerOptions,
        builtinOptions=schema.ReducerOptionsT(keepDims=call.attrs.keepdims),
    )
    tensors = [x, _tensor((len(axes),), "int32", buffer=1), y]
    code = getattr(schema.BuiltinOperator, _OPERATORS[kind])
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[2], operators=[operator])],
        # Buffer 0 stands for no data.
        buffers=[schema.BufferT(), schema.BufferT(data=np.array(axes, "<i4").view(np.uint8))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _tensor(shape: Shape, dtype: str, buffer: int = 0) -> Any:
    return schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), buffer=buffer)
