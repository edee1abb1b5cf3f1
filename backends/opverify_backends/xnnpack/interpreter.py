"""Runs a reduction, but only where LiteRT hands it to XNNPACK."""

from importlib.metadata import version

from ai_edge_litert.interpreter import Interpreter

from opverify.backend import Call, Description, Result, Unsupported
from opverify.numerics.precision import Precision
from opverify_backends import adapter
from opverify_backends.xnnpack.model import reduction_model

MAX_RANK = 6


class XnnpackBackend:
    def describe(self) -> Description:
        return Description(
            about="XNNPACK's reductions through LiteRT's delegate, forward only. The version is LiteRT's.",
            version=version("ai-edge-litert"),
            device="cpu",
            ops=list(adapter.REDUCTIONS),
        )

    def supports(self, call: Call) -> bool | str:
        if call.op not in adapter.REDUCTIONS:
            return "only XNNPACK's reductions and global pools are adapted"
        x = call.first_input
        if x.dtype.name not in ("float32", "float16") and not call.attrs.quantization:
            return f"it takes float32, float16 and quantised 8-bit tensors, not plain {x.dtype}"
        if not x.size or x.ndim > MAX_RANK:
            return f"it takes tensors that are not empty, up to rank {MAX_RANK}"
        q = call.attrs.quantization
        requantises = q and (q.input_scale, q.input_zero_point) != (q.output_scale, q.output_zero_point)
        if requantises and adapter.Reduction.of(call).kind in ("max", "min"):
            return "its maximum and minimum need the same quantisation on both sides"
        return True

    def run(self, call: Call) -> Result:
        interpreter = Interpreter(model_content=reduction_model(call), num_threads=1)
        try:
            interpreter.allocate_tensors()
        except RuntimeError as error:
            raise Unsupported(f"LiteRT refuses it: {error}") from error
        delegated = any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())
        adapter.refuse_if(not delegated, "LiteRT would run its own kernel for this, not XNNPACK's")
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], call.first_input)
        interpreter.invoke()
        y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        return adapter.result(call, {"y": y}, {}, Precision())
