"""Matrix products and convolutions."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from opverify_backends.jax.kernels.layout import along, channel_axis, spatial_axes


def matmul(attrs: Any, a: Array, b: Array, bias: Array | None = None) -> Array:
    a = a.mT if attrs.transpose_a and a.ndim > 1 else a
    b = b.mT if attrs.transpose_b and b.ndim > 1 else b
    y = jnp.matmul(a, b)
    return y if bias is None else y + bias


def conv(attrs: Any, x: Array, w: Array, bias: Array | None = None) -> Array:
    axis = channel_axis(x, attrs.data_format)
    layout = (0, axis, *spatial_axes(x, attrs.data_format))
    y = lax.conv_general_dilated(
        x,
        w,
        attrs.strides,
        attrs.padding,
        rhs_dilation=attrs.dilations,
        dimension_numbers=lax.ConvDimensionNumbers(layout, tuple(range(w.ndim)), layout),
        feature_group_count=attrs.groups,
    )
    return y if bias is None else y + along(bias, axis, y.ndim)
