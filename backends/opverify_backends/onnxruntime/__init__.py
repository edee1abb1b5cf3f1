"""ONNX Runtime's CPU kernels, each as a model of one node. Forward only."""

import os

from opverify.backend import Backend
from opverify_backends.adapter import require_installed

# It is read when the library is imported, so it is set before any module here can do that.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def backend() -> Backend:
    require_installed("onnxruntime", "onnx", extra="onnxruntime")

    from opverify_backends.onnxruntime.session import OnnxRuntimeBackend

    return OnnxRuntimeBackend()
