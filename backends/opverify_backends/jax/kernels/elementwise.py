"""Elementwise functions, with their own derivative where JAX's cancels, overflows or differs at a kink."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Unary = Callable[[Array], Array]
Pair = tuple[Array, Array]

_GELU_SATURATED = 30.0  # past this, the tanh form's gate is exactly 0 or 1 even in float64

opaque: Unary = lax.optimization_barrier
"""The identity, across which XLA rewrites nothing."""


def _with_slope(function: Unary, slope: Unary) -> Unary:
    differentiable = jax.custom_jvp(lambda x: function(x))
    differentiable.defjvps(lambda dx, y, x: dx * slope(x))
    return differentiable


def _sigmoid_slope(x: Array) -> Array:
    """Keeps its digits in the tails, where y·(1 − y) has none."""
    tail = jnp.exp(-jnp.abs(x))
    return tail / jnp.square(1 + tail)


def _tanh(x: Array) -> Array:
    """XLA's own is several ulps off as it nears ±1."""
    return jnp.where(jnp.abs(x) < 1, jnp.tanh(x), jnp.sign(x) * (1 - 2 * lax.logistic(-2 * jnp.abs(x))))


def _log1p(x: Array) -> Array:
    """XLA's own is 128 ulps off near −0.41 in float64. The barrier keeps (1 + x) − 1 from becoming x."""
    rounded = opaque(1 + x)
    lost = x - (rounded - 1)
    return jnp.where((x > -0.5) & (x < -0.125), jnp.log(rounded) + lost / rounded, jnp.log1p(x))


sigmoid = _with_slope(lax.logistic, _sigmoid_slope)
log1p = _with_slope(_log1p, lambda x: 1 / (1 + x))
tanh = _with_slope(_tanh, lambda x: 4 * _sigmoid_slope(2 * x))
softplus = _with_slope(jax.nn.softplus, lax.logistic)
expm1 = _with_slope(jnp.expm1, jnp.exp)
absolute = _with_slope(jnp.abs, lambda x: jnp.nan_to_num(jnp.sign(x)))


def relu(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def gelu(attrs: Any, x: Array) -> Array:
    if attrs.approximate == "none":
        return x * (lax.erfc(-math.sqrt(0.5) * x) / 2)
    # (1 + tanh u)/2 is sigmoid(2u), which does not cancel. The clip keeps the cube finite.
    z = jnp.clip(x, -_GELU_SATURATED, _GELU_SATURATED)
    return x * sigmoid(math.sqrt(8 / math.pi) * (z + 0.044715 * z**3))


@jax.custom_jvp
def rsqrt(x: Array) -> Array:
    return lax.rsqrt(x)


# One factor at a time: y³ leaves the float range long before the gradient does.
rsqrt.defjvps(lambda dx, y, x: dx * y * y * y * -0.5)


@jax.custom_jvp
def divide(a: Array, b: Array) -> Array:
    # The barrier stops XLA from multiplying by 1/b, which is flushed to zero for a large b.
    return a / opaque(b)


@divide.defjvp
def _divide_jvp(primals: Pair, tangents: Pair) -> Pair:
    """JAX's own rule squares `b`."""
    (a, b), (da, db) = primals, tangents
    y = divide(a, b)
    return y, (da - y * db) / opaque(b)


@jax.custom_jvp
def power(a: Array, b: Array) -> Array:
    return lax.pow(a, b)


def _power_slope(y: Array, a: Array, b: Array) -> Array:
    """b·y/a where that is defined, since rounding b − 1 costs digits and can make it an integer."""
    out_of_range = (a == 0) | jnp.isinf(a) | (y == 0) | jnp.isinf(y)
    return jnp.where(b == 0, 0, b * jnp.where(out_of_range, lax.pow(a, b - 1), divide(y, a)))


power.defjvps(
    lambda da, y, a, b: jnp.where(b == 0, 0, da) * _power_slope(y, a, b),
    lambda db, y, a, b: db * jnp.where((a == 0) & (b >= 0), 0, y * jnp.log(a)),
)


def maximum(a: Array, b: Array) -> Array:
    return jnp.where((a >= b) | jnp.isnan(a), a, b)


def minimum(a: Array, b: Array) -> Array:
    return jnp.where((a <= b) | jnp.isnan(a), a, b)
