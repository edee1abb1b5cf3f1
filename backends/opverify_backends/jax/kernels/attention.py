"""Scaled dot-product attention and rotary position embedding."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from opverify_backends.jax.kernels.softmax import softmax


def attention(attrs: Any, q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
    k, v = (jnp.repeat(x, q.shape[1] // max(x.shape[1], 1), axis=1) for x in (k, v))
    # Scaling the scores instead lets XLA fuse that product into the subtraction of their maximum,
    # and the largest exponent is then a rounding error of the score, not zero.
    scores = (q * attrs.scale) @ k.mT
    if mask is not None:
        scores = jnp.where(mask, scores, -jnp.inf) if mask.dtype == jnp.bool_ else scores + mask
    if attrs.causal:
        queries, keys = scores.shape[-2:]
        diagonal = keys - queries if attrs.causal_align == "bottom_right" else 0
        scores = jnp.where(jnp.tri(queries, keys, diagonal, dtype=bool), scores, -jnp.inf)
    # A row with every key masked is cleared before the softmax too, to keep NaN out of the gradient.
    blind = jnp.isneginf(scores).all(-1, keepdims=True)
    return jnp.where(blind, 0, softmax(jnp.where(blind, 0, scores), axis=-1) @ v)


def rope(attrs: Any, x: Array, cos: Array, sin: Array) -> Array:
    first, second = (x[..., 0::2], x[..., 1::2]) if attrs.interleaved else jnp.split(x, 2, axis=-1)
    rotated = [first * cos - second * sin, second * cos + first * sin]
    return jnp.stack(rotated, axis=-1 if attrs.interleaved else -2).reshape(x.shape)
