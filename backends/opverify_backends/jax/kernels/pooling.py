"""Average and max pooling."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from opverify_backends.jax.kernels.layout import along, spatial_axes


class _Windows(NamedTuple):
    """The geometry arguments of `lax.reduce_window`, with an entry for every axis."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]


def avg_pool(attrs: Any, x: Array) -> Array:
    windows = _windows(attrs, x)
    totals = lax.reduce_window(x, 0.0, lax.add, *windows)
    counts = []
    for axis, (before, after) in zip(spatial_axes(x, attrs.data_format), attrs.padding, strict=True):
        counted = (-before, x.shape[axis] + after) if attrs.count_include_pad else (0, x.shape[axis])
        starts = np.arange(totals.shape[axis]) * windows.strides[axis] - before
        cells = np.clip(starts + windows.sizes[axis], *counted) - np.clip(starts, *counted)
        counts.append(along(jnp.asarray(cells, x.dtype), axis, x.ndim))
    return jnp.divide(totals, math.prod(counts))


def max_pool(attrs: Any, x: Array) -> Array:
    return _max_pool(x, _windows(attrs, x))


def _windows(attrs: Any, x: Array) -> _Windows:
    sizes, strides, padding = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    spatial = zip(spatial_axes(x, attrs.data_format), attrs.window, attrs.strides, attrs.padding, strict=True)
    for axis, size, stride, (before, after) in spatial:
        if attrs.ceil_mode:
            end = before + x.shape[axis]
            last_start = math.ceil((end + after - size) / stride) * stride
            if last_start >= end:
                last_start -= stride
            after = max(last_start + size - end, 0)
        sizes[axis], strides[axis], padding[axis] = size, stride, (before, after)
    return _Windows(tuple(sizes), tuple(strides), tuple(padding))


def _window_max(x: Array, windows: _Windows) -> Array:
    return jnp.asarray(lax.reduce_window(x, -jnp.inf, lax.max, *windows))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _max_pool(x: Array, windows: _Windows) -> Array:
    # XLA's max cannot be trusted to keep NaN.
    return jnp.where(_window_max(jnp.isnan(x).astype(x.dtype), windows) > 0, jnp.nan, _window_max(x, windows))


@_max_pool.defjvp
def _max_pool_jvp(windows: _Windows, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Ranks NaN above all else, and −∞ above the padding, where its gradient would be lost."""
    (x,) = primals
    ranks = jnp.where(jnp.isnan(x), jnp.inf, jnp.nan_to_num(x))
    _, dy = jax.jvp(lambda ranks: _window_max(ranks, windows), (ranks,), tangents)
    return _max_pool(x, windows), dy
