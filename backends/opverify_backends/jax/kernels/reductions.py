"""Sums, means and extremes of floats, integers and quantised integers."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from opverify.tensors.dtypes import is_float
from opverify_backends.jax.kernels.layout import spatial_axes

Axes = tuple[int, ...]


def reduce(attrs: Any, x: Array) -> Array:
    return _reduce(attrs, x, attrs.kind, attrs.axes)


def global_avg_pool(attrs: Any, x: Array) -> Array:
    return _reduce(attrs, x, "mean", spatial_axes(x, attrs.data_format))


def global_sum_pool(attrs: Any, x: Array) -> Array:
    return _reduce(attrs, x, "sum", spatial_axes(x, attrs.data_format))


def _reduce(attrs: Any, x: Array, kind: str, axes: Axes) -> Array:
    if attrs.quantization:
        y = _reduce_quantized(x, kind, axes, attrs.quantization)
    elif is_float(x.dtype):
        y = _reduce_floats(x, kind, axes)
    else:
        y = _reduce_integers(x, kind, axes)
    return y if attrs.keepdims else y.squeeze(axes)


def _reduce_floats(x: Array, kind: str, axes: Axes) -> Array:
    if kind == "max":
        return _largest(x, axes)
    if kind == "min":
        return -_largest(-x, axes)
    return (jnp.sum if kind == "sum" else jnp.mean)(x, axes, keepdims=True)


def _reduce_integers(x: Array, kind: str, axes: Axes) -> Array:
    if kind in ("max", "min"):
        return (jnp.max if kind == "max" else jnp.min)(x, axes, keepdims=True)
    total = jnp.sum(x, axes, jnp.uint64 if x.dtype.kind == "u" else jnp.int64, keepdims=True)
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    return total if kind == "sum" else lax.div(total, jnp.array(count, total.dtype))


def _reduce_quantized(x: Array, kind: str, axes: Axes, quantization: Any) -> Array:
    steps = _reduce_floats(x.astype(jnp.float64) - quantization.input_zero_point, kind, axes)
    y = steps * (quantization.input_scale / quantization.output_scale) + quantization.output_zero_point
    limits = np.iinfo(x.dtype)
    return jnp.clip(jnp.rint(y), limits.min, limits.max)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _largest(x: Array, axes: Axes) -> Array:
    # On the CPU, XLA's max drops NaN from large tensors.
    return jnp.where(jnp.isnan(x).any(axes, keepdims=True), jnp.nan, x.max(axes, keepdims=True))


@_largest.defjvp
def _largest_jvp(axes: Axes, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = _largest(x, axes)
    winners = (x == y) | jnp.isnan(x)
    ties = winners.sum(axes, keepdims=True).astype(x.dtype)
    return y, jnp.where(winners, dx, 0).sum(axes, keepdims=True) / ties
