"""Batch, layer, RMS, group and local response normalisation."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from opverify_backends.jax.kernels.elementwise import relu, rsqrt
from opverify_backends.jax.kernels.layout import along, channel_axis, other_axes
from opverify_backends.jax.kernels.reductions import Axes


def batch_norm(attrs: Any, x: Array, side_input: Array | None = None, **vectors: Array) -> dict[str, Array]:
    axis = channel_axis(x, attrs.data_format)
    given = {name: along(vector, axis, x.ndim) for name, vector in vectors.items()}
    outputs = {}
    if attrs.is_training:
        axes = other_axes(x, axis)
        normal, mean, variance = _standardize(x, axes, attrs.epsilon)
        count = math.prod(x.shape[other] for other in axes)
        factor = attrs.exponential_avg_factor
        for name, batch in {"mean": mean, "variance": variance * (count / max(count - 1, 1))}.items():
            running = batch if factor == 1 else (1 - factor) * given[name] + factor * batch
            outputs[f"running_{name}"] = running.ravel()
    else:
        normal = (x - given["mean"]) * rsqrt(given["variance"] + attrs.epsilon)
    y = _affine(normal, given["scale"], given["offset"])
    if side_input is not None:
        y += side_input
    return {"y": relu(y) if attrs.activation == "relu" else y, **outputs}


def layer_norm(attrs: Any, x: Array, scale: Array | None = None, offset: Array | None = None) -> Array:
    return _affine(_standardize(x, tuple(range(attrs.axis, x.ndim)), attrs.epsilon).normal, scale, offset)


def rms_norm(attrs: Any, x: Array, scale: Array | None = None) -> Array:
    axes = tuple(range(attrs.axis, x.ndim))
    unit = _unit(x, axes, attrs.epsilon)
    normal, _ = _over_rms(x / unit, axes, attrs.epsilon, unit)
    return _affine(normal, scale)


def group_norm(attrs: Any, x: Array, **vectors: Array) -> Array:
    axis = channel_axis(x, attrs.data_format)
    grouped = x.reshape(*x.shape[:axis], attrs.groups, x.shape[axis] // attrs.groups, *x.shape[axis + 1 :])
    normal = _standardize(grouped, other_axes(grouped, axis)[1:], attrs.epsilon).normal.reshape(x.shape)
    return _affine(normal, **{name: along(vector, axis, x.ndim) for name, vector in vectors.items()})


def lrn(attrs: Any, x: Array) -> Array:
    axis = channel_axis(x, attrs.data_format)
    below, above = (min(reach, x.shape[axis]) for reach in ((attrs.size - 1) // 2, attrs.size // 2))
    window, padding = [1] * x.ndim, [(0, 0)] * x.ndim
    window[axis], padding[axis] = below + 1 + above, (below, above)
    energy = lax.reduce_window(x * x, 0.0, lax.add, window, (1,) * x.ndim, padding)
    return x * _power(attrs.bias + attrs.alpha * energy, -attrs.beta)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _power(base: Array, exponent: float) -> Array:
    return jnp.power(base, exponent)


@_power.defjvp
def _power_jvp(exponent: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """One factor at a time: base^(exponent − 1) underflows long before the gradient does."""
    (base,), (dbase,) = primals, tangents
    y = _power(base, exponent)
    return y, dbase / base * y * exponent


def _affine(x: Array, scale: Array | None = None, offset: Array | None = None) -> Array:
    scaled = x if scale is None else x * scale
    return scaled if offset is None else scaled + offset


class _Standardized(NamedTuple):
    normal: Array
    mean: Array
    variance: Array


def _standardize(x: Array, axes: Axes, epsilon: float) -> _Standardized:
    """Centres twice, so that a mean far larger than the spread costs no digits."""
    pivot = _rough_mean(lax.stop_gradient(x), axes)
    unit = _unit(x - pivot, axes, epsilon)
    shifted = (x - pivot) / unit
    remainder = shifted.mean(axes, keepdims=True)
    normal, variance = _over_rms(shifted - remainder, axes, epsilon, unit)
    return _Standardized(normal, pivot + remainder * unit, variance * unit * unit)


def _rough_mean(x: Array, axes: Axes) -> Array:
    """Finite, and exact for a constant, even where the sum overflows."""
    mean = x.mean(axes, keepdims=True)
    lowest, highest = (
        x.min(axes, keepdims=True, initial=jnp.inf),
        x.max(axes, keepdims=True, initial=-jnp.inf),
    )
    return jnp.nan_to_num(jnp.clip(jnp.where(jnp.isfinite(mean), mean, 0), lowest, highest))


def _unit(x: Array, axes: Axes, epsilon: float) -> Array:
    """A power of two near the largest magnitude. In this unit, squares neither overflow nor vanish."""
    limits = np.finfo(x.dtype)
    largest = jnp.abs(lax.stop_gradient(x)).max(axes, keepdims=True, initial=math.sqrt(epsilon))
    invertible = jnp.clip(largest, limits.tiny, 1 / limits.tiny)
    return lax.reduce_precision(invertible, exponent_bits=limits.nexp, mantissa_bits=0)


def _over_rms(x: Array, axes: Axes, epsilon: float, unit: Array) -> tuple[Array, Array]:
    """`x` over its root mean square, and the mean square, for an `x` that is measured in `unit`."""
    mean_square = jnp.square(x).mean(axes, keepdims=True)
    inverse = 1 / unit
    return x * rsqrt(mean_square + epsilon * inverse * inverse), mean_square
