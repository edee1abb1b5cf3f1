"""Local response normalisation."""

from opverify.backend import Call
from opverify_backends.c.kernels import Kernels, Tensors, around_channels


def run(kernels: Kernels, call: Call) -> tuple[Tensors, Tensors]:
    attrs, streams = call.attrs, kernels.streams(call)
    outer, channels, inner = around_channels(call)
    size = min(attrs.size, 2 * channels + 1)
    kernels("lrn", *streams, outer, channels, inner, size, attrs.bias, attrs.alpha, attrs.beta)
    return streams.results
