"""Softmax, its logarithm, and cross entropy."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def softmax(x: Array, axis: int) -> Array:
    weights = jnp.exp(_below_peak(x, axis))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x: Array, axis: int) -> Array:
    shifted = _below_peak(x, axis)
    return shifted - jnp.log(jnp.exp(shifted).sum(axis, keepdims=True))


def _below_peak(x: Array, axis: int) -> Array:
    # If max drops a NaN, the sum that follows still spreads it.
    return x - lax.stop_gradient(x).max(axis, keepdims=True, initial=-jnp.inf)


def cross_entropy(attrs: Any, logits: Array, labels: Array) -> Array:
    labels = labels.astype(jnp.int64)
    counted = labels != attrs.ignore_index
    # Ignored rows are cleared first, since a NaN in one would get through the gradient of a later `where`.
    surprise = -log_softmax(jnp.where(counted[:, None], logits, 0), axis=1)
    losses = surprise.sum(1, where=labels[:, None] == jnp.arange(logits.shape[1]))
    if attrs.label_smoothing:
        losses = (1 - attrs.label_smoothing) * losses + attrs.label_smoothing * surprise.mean(1)
    losses = jnp.where(counted, losses, 0)
    if attrs.reduction == "none":
        return losses
    return losses.sum() / (counted.sum().astype(losses.dtype) if attrs.reduction == "mean" else 1)
