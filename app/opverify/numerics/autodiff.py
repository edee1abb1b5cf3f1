"""Reverse-mode differentiation: from a graph to the graph of its gradients."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce

import numpy as np

from opverify.numerics import functions as f
from opverify.numerics.graph import Index, Value, ancestry, constant
from opverify.numerics.plain import MOVES

Rule = Callable[..., Sequence[Value | None]]
"""`rule(g, y, *args, **params)` gives each argument's share of `g`, the gradient of the result `y`."""


def _extreme(g: Value, y: Value, x: Value, axes: f.Axes) -> list[Value]:
    wins = f.equal(x, y)
    return [f.where(wins, g / f.total(f.real(wins), axes), 0.0)]


def _power(g: Value, y: Value, a: Value, b: Value) -> list[Value | None]:
    if b.primitive == "constant":
        exponent = float(b.params["value"].item())
        return [g * (exponent * a ** (exponent - 1)), None]
    flat = f.where(b < 0.0, False, f.equal(a, 0.0))
    return [f.where(f.equal(b, 0.0), 0.0, g * (b * a ** (b - 1.0))), f.where(flat, 0.0, g * (y * f.log(a)))]


def _absolute(g: Value, y: Value, x: Value) -> list[Value]:
    x = f.allow(x, 1e-100)  # libraries disagree on the slope at 0, so even an exact 0 counts as within noise
    return [f.gate(g, x) - f.gate(g, -x)]


def _unchanged(g: Value, y: Value, *args: Value, **params: object) -> list[Value | None]:
    return [g, *[None] * (len(args) - 1)]


RULES: dict[str, Rule] = {
    "add": lambda g, y, a, b: [g, g],
    "sub": lambda g, y, a, b: [g, -g],
    "mul": lambda g, y, a, b: [g * b, g * a],
    "div": lambda g, y, a, b: [g / b, -(g * (y / b))],
    "pow": _power,
    "neg": lambda g, y, x: [-g],
    "abs": _absolute,
    "erf": lambda g, y, x: [g * (2 / math.sqrt(math.pi) * f.exp(-f.square(x)))],
    "exp": lambda g, y, x: [g * y],
    "expm1": lambda g, y, x: [g * (y + 1.0)],
    "log": lambda g, y, x: [g / x],
    "log1p": lambda g, y, x: [g / (x + 1.0)],
    "relu": lambda g, y, x: [f.gate(g, x)],
    "rsqrt": lambda g, y, x: [g * (-0.5 * (y * f.square(y)))],
    "sigmoid": lambda g, y, x: [g * (y * (1.0 - y))],
    "softplus": lambda g, y, x: [g * f.sigmoid(x)],
    "sqrt": lambda g, y, x: [g / (2.0 * y)],
    "square": lambda g, y, x: [(2.0 * g) * x],
    "tanh": lambda g, y, x: [g * (1.0 - f.square(y))],
    "where": lambda g, y, keep, a, b: [None, f.where(keep, g, 0.0), f.where(keep, 0.0, g)],
    "sum": lambda g, y, x, axes: [g.broadcast_to(x.shape)],
    "max": _extreme,
    "min": _extreme,
    "cumsum": lambda g, y, x, axes: [f.flip(f.cumsum(f.flip(g, *axes), *axes), *axes)],
    "softmax": lambda g, y, x, axes: [y * (g - f.total(g * y, axes))],
    "matmul": lambda g, y, a, b, **params: [g.matmul(b.mT, **params), a.mT.matmul(g, **params)],
    "reshape": lambda g, y, x, shape: [g.reshape(*x.shape)],
    "transpose": lambda g, y, x, perm: [g.transpose(*map(int, np.argsort(perm)))],
    "pad": lambda g, y, x, index, shape, fill: [g[index]],
    "place": lambda g, y, *pieces, indexes, shape: [g[index] for index in indexes],
    "carry": lambda g, y, x: [f.carry(g)],
    **dict.fromkeys(("broadcast", "statistic", "stored", "positive", "allow"), _unchanged),
}
"""A primitive without a rule stops the gradient."""


def gradients(
    upstream: Sequence[tuple[Value, Value]], inputs: Mapping[str, Value], saves: bool
) -> dict[str, Value]:
    """The gradient of each input, given pairs of an output and its upstream gradient.

    With `saves`, the backward pass reads forward values as a kernel does that kept them in the tensors'
    dtype.
    """
    forward = ancestry(y for y, _ in upstream)
    saved = _saved_values(forward) if saves else lambda value: value
    sums = _Sums()
    for y, g in upstream:
        sums.add(y, g)
    for y in reversed(forward):
        if not y.args or (gradient := sums.pop(y)) is None:
            continue
        if y.primitive == "slice":
            sums.add_slice(y.args[0], y.params["index"], gradient)
            continue
        for arg, share in zip(y.args, _shares(gradient, y, saved), strict=False):
            if share is not None and arg.primitive != "constant":
                sums.add(arg, share)
    return {name: sums.pop(x) or constant(0.0).broadcast_to(x.shape) for name, x in inputs.items()}


def _shares(g: Value, y: Value, saved: f.Saved) -> Sequence[Value | None]:
    if y.primitive == "with_gradient":
        return [None, *y.params["rule"](g, saved)]
    rule = RULES.get(y.primitive)
    return rule(g, saved(y), *map(saved, y.args), **y.params) if rule else []


def _saved_values(forward: Sequence[Value]) -> f.Saved:
    recomputed: dict[Value, Value] = {}
    for value in forward:
        if value.primitive == "statistic":
            recomputed[value] = f.saved(value, **value.params)
        elif any(arg in recomputed for arg in value.args):
            args = [recomputed.get(arg, arg) for arg in value.args]
            recomputed[value] = Value(value.primitive, args, value.shape, **value.params)

    @cache
    def saved(value: Value) -> Value:
        return f.saved(recomputed.get(value, value)) if value.args else value

    return saved


def _chain(shares: Sequence[Value], count: int) -> None:
    """Tells the products behind `shares` that a kernel may run `count` of them in one accumulator."""
    level = set(shares) if count > 1 else set()
    while level:
        for product in (value for value in level if value.primitive == "matmul"):
            product.params["chained"] = product.params.get("chained", 1) * count
        level = {arg for value in level if value.primitive in MOVES for arg in value.args}


class _Sums:
    """The shares of each value's gradient so far.

    Those of a loop's steps are joined all at once, in linear time.
    """

    def __init__(self) -> None:
        self._shares: dict[Value, list[Value]] = defaultdict(list)
        self._slices: dict[Value, list[tuple[Value, Index]]] = defaultdict(list)

    def add(self, value: Value, share: Value) -> None:
        spread = tuple(axis for axis, n in enumerate(value.shape) if n != share.shape[axis])
        _chain([share], f.count(share, spread))
        self._shares[value].append(f.total(share, spread))

    def add_slice(self, value: Value, index: Index, share: Value) -> None:
        self._slices[value].append((share, index))

    def pop(self, value: Value) -> Value | None:
        if slices := self._slices.pop(value, None):
            pieces = [share for share, _ in slices]
            _chain(pieces, sum(piece.size for piece in pieces) // max(value.size, 1))
            self.add(value, f.place(pieces, [index for _, index in slices], value.shape))
        shares = self._shares.pop(value, [])
        if len(shares) > 2 and value.ndim == 2 and all(share.primitive == "matmul" for share in shares):
            left = f.concat([share.args[0] for share in shares], 1)
            right = f.concat([share.args[1] for share in shares], 0)
            return Value("matmul", (left, right), value.shape, parts=len(shares))
        return reduce(operator.add, shares) if shares else None
