"""Talks to server.cjs: one line of JSON for each call, and one for each answer."""

import base64
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opverify.backend import Call, Description, Result, Unsupported
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import Array
from opverify_backends import adapter


class TfjsBackend:
    def __init__(self, node: str, packages: Path) -> None:
        self._server = subprocess.Popen(
            [node, Path(__file__).with_name("server.cjs")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"NODE_PATH": str(packages)},
            text=True,
        )
        self._description = Description(
            about="TensorFlow.js's WebAssembly kernels in float32, with its own gradients.",
            device="cpu",
            **self._answer(),
        )

    def describe(self) -> Description:
        return self._description

    def supports(self, call: Call) -> bool | str:
        if call.op in self._description.ops and any(x.dtype != np.float32 for x in call.inputs.values()):
            return "it computes in float32 only"
        return adapter.has_op(call, self._description.ops, "TensorFlow.js")

    def run(self, call: Call) -> Result:
        attrs = call.attrs.model_dump()
        if call.op in adapter.REDUCTIONS:
            attrs |= adapter.Reduction.of(call)._asdict()
        if "padding" in attrs:
            attrs["padding"] = adapter.named_padding(call)
        upstream = adapter.upstream_gradients(call, ["y"])
        request = {
            "op": call.op,
            "attrs": attrs,
            "inputs": _encoded(call.inputs),
            "upstream": _encoded(upstream),
        }
        print(json.dumps(request), file=self._server.stdin, flush=True)
        answer = self._answer()
        if "unsupported" in answer:
            raise Unsupported(answer["unsupported"])
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return adapter.result(call, _decoded(answer["outputs"]), _decoded(answer["gradients"]), Precision())

    def _answer(self) -> Any:
        assert self._server.stdout
        if not (line := self._server.stdout.readline()):
            raise RuntimeError(f"Node.js ended with status {self._server.wait()}; its error is in the log")
        return json.loads(line)


def _encoded(arrays: Mapping[str, Array]) -> dict[str, Any]:
    return {
        name: {"shape": x.shape, "data": base64.b64encode(x.tobytes()).decode()} for name, x in arrays.items()
    }


def _decoded(tensors: Mapping[str, Any]) -> dict[str, Array]:
    return {
        name: np.frombuffer(base64.b64decode(x["data"]), np.float32).reshape(x["shape"])
        for name, x in tensors.items()
    }
