"""softmax and log_softmax."""

from opverify.backend import Call
from opverify_backends.c.kernels import Kernels, Tensors, around


def run(kernels: Kernels, call: Call) -> tuple[Tensors, Tensors]:
    streams = kernels.streams(call)
    kernels("softmax", *streams, *around(streams.x.shape or (1,), call.attrs.axis), call.op == "log_softmax")
    return streams.results
