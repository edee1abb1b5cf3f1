"""The table of kernels.

A kernel takes the op's attributes, then its inputs by name, with all floats in one working dtype. It returns
`y`, or its outputs by name. The caller differentiates it and converts the results to their dtypes.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from opverify_backends.jax.kernels import (
    attention,
    elementwise,
    linear,
    normalization,
    pooling,
    recurrent,
    reductions,
    softmax,
)

Kernel = Callable[..., Array | dict[str, Array]]


def _unary(function: Callable[[Array], Array]) -> Kernel:
    return lambda attrs, x: function(x)


def _binary(function: Callable[[Array, Array], Array]) -> Kernel:
    def kernel(attrs: Any, a: Array, b: Array) -> Array:
        return function(*jnp.broadcast_arrays(a, b))

    return kernel


KERNELS: dict[str, Kernel] = {
    "batch_norm": normalization.batch_norm,
    "layer_norm": normalization.layer_norm,
    "rms_norm": normalization.rms_norm,
    "group_norm": normalization.group_norm,
    "lrn": normalization.lrn,
    "reduce": reductions.reduce,
    "global_avg_pool": reductions.global_avg_pool,
    "global_sum_pool": reductions.global_sum_pool,
    "cumsum": lambda attrs, x: lax.cumsum(x, attrs.axis),
    "avg_pool": pooling.avg_pool,
    "max_pool": pooling.max_pool,
    "rnn": recurrent.rnn,
    "matmul": linear.matmul,
    "conv": linear.conv,
    "softmax": lambda attrs, x: softmax.softmax(x, attrs.axis),
    "log_softmax": lambda attrs, x: softmax.log_softmax(x, attrs.axis),
    "cross_entropy": softmax.cross_entropy,
    "attention": attention.attention,
    "rope": attention.rope,
    "gelu": elementwise.gelu,
    "relu": _unary(elementwise.relu),
    "silu": _unary(elementwise.silu),
    "sigmoid": _unary(elementwise.sigmoid),
    "tanh": _unary(elementwise.tanh),
    "softplus": _unary(elementwise.softplus),
    "exp": _unary(jnp.exp),
    "expm1": _unary(elementwise.expm1),
    "log": _unary(jnp.log),
    "log1p": _unary(elementwise.log1p),
    "sqrt": _unary(jnp.sqrt),
    "rsqrt": _unary(elementwise.rsqrt),
    "erf": _unary(lax.erf),
    "abs": _unary(elementwise.absolute),
    "neg": _unary(jnp.negative),
    "add": _binary(jnp.add),
    "sub": _binary(jnp.subtract),
    "mul": _binary(jnp.multiply),
    "div": _binary(elementwise.divide),
    "pow": _binary(elementwise.power),
    "maximum": _binary(elementwise.maximum),
    "minimum": _binary(elementwise.minimum),
    "reshape": lambda attrs, x: x.reshape(attrs.shape),
    "transpose": lambda attrs, x: x.transpose(attrs.perm),
    "cast": lambda attrs, x: x,
}
