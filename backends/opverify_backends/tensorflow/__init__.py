"""TensorFlow's raw ops and their registered gradients, on the CPU.

A process chooses its kernels once, and names that share a module share their workers. So each of `eigen`,
`onednn` and `xla` is a module of its own.
"""

import os

from opverify.backend import Backend
from opverify_backends.adapter import require_installed


def load(library: str) -> Backend:
    require_installed("tensorflow", extra="tensorflow")
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(library == "oneDNN"))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

    from opverify_backends.tensorflow.backend import TensorFlowBackend

    return TensorFlowBackend(library)
