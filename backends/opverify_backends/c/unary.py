"""Activations and the other functions of one element."""

from opverify.backend import Call
from opverify_backends.c.kernels import Kernels, Tensors

FUNCTIONS = (
    *("copy", "abs", "neg", "relu", "sigmoid", "silu", "tanh", "softplus", "gelu", "gelu_tanh"),
    *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf"),
)
"""In the order of `Function` in src/unary.h."""
OPS = tuple(name for name in FUNCTIONS if name not in ("copy", "gelu_tanh"))


def run(kernels: Kernels, call: Call) -> tuple[Tensors, Tensors]:
    name = "gelu_tanh" if call.op == "gelu" and call.attrs.approximate == "tanh" else call.op
    streams = kernels.streams(call)
    kernels("unary", *streams, FUNCTIONS.index(name))
    return streams.results
