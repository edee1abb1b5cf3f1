"""The vocabulary that op definitions are written in. Reductions keep their axes, with length 1."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from opverify.numerics.graph import Index, Operand, Value, elementwise
from opverify.tensors.dtypes import Shape

Axes = tuple[int, ...]
Saved = Callable[[Value], Value]
"""Gives a forward value as the backward pass finds it, perhaps rounded to the tensors' dtype."""

absolute = partial(elementwise, "abs")
erf = partial(elementwise, "erf")
exp = partial(elementwise, "exp")
expm1 = partial(elementwise, "expm1")
log = partial(elementwise, "log")
log1p = partial(elementwise, "log1p")
relu = partial(elementwise, "relu")
rsqrt = partial(elementwise, "rsqrt")
sigmoid = partial(elementwise, "sigmoid")
softplus = partial(elementwise, "softplus")
sqrt = partial(elementwise, "sqrt")
square = partial(elementwise, "square")
tanh = partial(elementwise, "tanh")
trunc = partial(elementwise, "trunc")
equal = partial(elementwise, "equal")
where = partial(elementwise, "where")
real = partial(elementwise, "real")
"""Integers or booleans as floats."""
gate = partial(elementwise, "gate")
"""`gate(g, x)` is `g` where `x > 0`, else 0. Within the noise of `x`, either is right."""


def total(x: Value, axes: Axes) -> Value:
    return _reduction("sum", x, axes)


def mean(x: Value, axes: Axes) -> Value:
    return total(x, axes) / count(x, axes)


def largest(x: Value, axes: Axes) -> Value:
    return _reduction("max", x, axes)


def smallest(x: Value, axes: Axes) -> Value:
    return _reduction("min", x, axes)


def count(x: Value, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _reduction(primitive: str, x: Value, axes: Axes) -> Value:
    axes = tuple(axis % x.ndim for axis in axes)
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    return x if shape == x.shape else Value(primitive, (x,), shape, axes=axes)


def cumsum(x: Value, axis: int) -> Value:
    return Value("cumsum", (x,), x.shape, axes=(axis % x.ndim,))


def softmax(x: Value, axis: int) -> Value:
    """A primitive, because its parts' errors cancel in a way that their separate variances would miss."""
    return Value("softmax", (x,), x.shape, axes=(axis % x.ndim,))


def along(axis: int, index: int | slice) -> Index:
    return (*[slice(None)] * axis, index)


def flip(x: Value, axis: int) -> Value:
    return x[along(axis, slice(None, None, -1))]


def place(pieces: Sequence[Value], indexes: Sequence[Index], shape: Shape) -> Value:
    """Adds each piece, at its index, into zeros."""
    return Value("place", pieces, shape, indexes=tuple(indexes), shape=shape)


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths, strict=True))
    index = tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True))
    return x if shape == x.shape else Value("pad", (x,), shape, index=index, shape=shape, fill=fill)


def stack(pieces: Sequence[Value], axis: int = 0) -> Value:
    shape = pieces[0].shape
    indexes = [along(axis, k) for k in range(len(pieces))]
    return place(pieces, indexes, (*shape[:axis], len(pieces), *shape[axis:]))


def concat(pieces: Sequence[Value], axis: int) -> Value:
    edges = [0, *itertools.accumulate(piece.shape[axis] for piece in pieces)]
    indexes = [along(axis, slice(*span)) for span in itertools.pairwise(edges)]
    return place(pieces, indexes, (*pieces[0].shape[:axis], edges[-1], *pieces[0].shape[axis + 1 :]))


def split(x: Value, parts: int, axis: int) -> list[Value]:
    size = x.shape[axis] // parts
    return [x[along(axis, slice(k * size, (k + 1) * size))] for k in range(parts)]


# The rest leave values as they are. They speak to the gradient or to the noise model.

stop_gradient = partial(elementwise, "stop_gradient")
statistic = partial(elementwise, "statistic")
"""Marks what a kernel may save, in the tensors' dtype, to recompute the rest from in its backward pass.
`as_is` says that all kernels save this very value, so that nothing is lost where the dtype holds it."""
stored = partial(elementwise, "stored")
"""Marks what even a float32 kernel may round to the tensors' dtype."""
saved = partial(elementwise, "saved")
"""The same, for a forward value as the backward pass reads it."""
positive = partial(elementwise, "positive")
"""Marks what no rounding can bring down to zero, such as a sum of squares plus epsilon."""
carry = partial(elementwise, "carry")
"""Marks state that is fed back.

What a loop does to errors is measured, since variances get it wrong both ways.
"""


def allow(x: Value, magnitude: Operand, *, in_accumulator: bool = False) -> Value:
    """Grants `x` one rounding of a number as large as `magnitude`, which other accepted formulas incur."""
    return elementwise("allow", x, magnitude, in_accumulator=in_accumulator)


def biased(products: Value, bias: Value | None, terms: int) -> Value:
    """Adds a bias to sums of `terms` products. A kernel may start its accumulator at the bias instead."""
    if bias is None:
        return products
    return allow(products + bias, bias * math.sqrt(terms), in_accumulator=True)


def with_gradient(
    y: Value, sources: Sequence[Value], rule: Callable[[Value, Saved], Sequence[Value]]
) -> Value:
    """`y`, whose gradient with respect to `sources` is the closed form `rule(upstream, saved)`."""
    return Value("with_gradient", (y, *sources), y.shape, rule=rule)
