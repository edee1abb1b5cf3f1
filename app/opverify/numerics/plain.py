"""What each primitive means, on plain arrays."""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opverify.numerics.functions import Axes
from opverify.numerics.graph import Index
from opverify.tensors.dtypes import Array, Shape, is_float

RUNS = slice(None)


def past_runs(axes: Axes) -> Axes:
    return tuple(axis + 1 for axis in axes)


def as_rows(x: Array, axes: Axes) -> Array:
    """Gathers `axes` into one last axis."""
    rows = np.moveaxis(x, past_runs(axes), range(-len(axes), 0))
    return rows.reshape(*rows.shape[: -len(axes)], math.prod(rows.shape[-len(axes) :]))


def _erf(x: Array) -> Any:
    return importlib.import_module("scipy.special").erf(x)  # SciPy is slow to import, and few ops need it


def _sigmoid(x: Array) -> Any:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def _softmax(x: Array, axes: Axes) -> Any:
    weights = np.exp(x - x.max(past_runs(axes), keepdims=True, initial=-np.inf))
    return weights / weights.sum(past_runs(axes), keepdims=True)


def _sum(x: Array, axes: Axes) -> Any:
    # Over a leading axis NumPy adds term by term, which drifts in float32.
    return x.sum(past_runs(axes), np.float64 if x.dtype.kind == "f" else None, keepdims=True)


def _divide(a: Array, b: Array) -> Any:
    if is_float(a.dtype):
        return a / b
    b = b.astype(a.dtype)
    return (a - np.fmod(a, b)) // b  # integers divide toward zero


def _place(*pieces: Array, indexes: Sequence[Index], shape: Shape) -> Array:
    whole = np.zeros((max(map(len, pieces)), *shape), pieces[0].dtype)
    for piece, index in zip(pieces, indexes, strict=True):
        whole[RUNS, *index] += piece
    return whole


def _pad(x: Array, index: Index, shape: Shape, fill: float) -> Array:
    whole = np.full((len(x), *shape), fill, x.dtype)
    whole[RUNS, *index] = x
    return whole


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "erf": _erf,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
"""Smooth functions, which libraries get right to a few units in the last place."""

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "pow": np.power,
    "square": np.square,
    "softmax": _softmax,
}

SUMS: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "cumsum": lambda x, axes: x.cumsum(axes[0] + 1),
    "matmul": lambda a, b, **for_the_envelope: a @ b,
}

MOVES: dict[str, Callable[..., Any]] = {
    "reshape": lambda x, shape: x.reshape(len(x), *shape),
    "transpose": lambda x, perm: x.transpose(0, *past_runs(perm)),
    "broadcast": lambda x, shape: np.broadcast_to(x, (len(x), *shape)),
    "slice": lambda x, index: x[RUNS, *index],
    "pad": _pad,
    "place": _place,
}

EXACT: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0),
    "trunc": np.trunc,
    "less": np.less,
    "equal": np.equal,
    "where": np.where,
    "gate": lambda g, x: np.where(x > 0, g, 0),
    "max": lambda x, axes: x.max(past_runs(axes), keepdims=True),
    "min": lambda x, axes: x.min(past_runs(axes), keepdims=True),
    **dict.fromkeys(
        ("stop_gradient", "statistic", "stored", "saved", "positive", "carry", "allow", "with_gradient"),
        lambda x, *_, **__: x,
    ),
}

ROUNDING = FUNCTIONS | ARITHMETIC | SUMS
MEANINGS = ROUNDING | MOVES | EXACT


class Plain:
    """Ordinary arithmetic in one float dtype. Integers and booleans stay as they are."""

    def __init__(self, dtype: DTypeLike = np.float64) -> None:
        self.dtype = np.dtype(dtype)

    def load(self, array: Array) -> Array:
        return array.astype(self.dtype, copy=False) if is_float(array.dtype) else array

    def constant(self, array: Array) -> Array:
        return Plain.load(self, array)

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        if primitive == "real":
            return args[0].astype(self.dtype)
        result: Array = MEANINGS[primitive](*args, **params)
        # NumPy widens float32 that meets a 64-bit integer, such as a count.
        return result.astype(self.dtype, copy=False) if result.dtype.kind == "f" else result
