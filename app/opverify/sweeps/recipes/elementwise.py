"""Recipes for ops that compute or move one element at a time."""

import itertools
import math

from opverify.sweeps.draw import Draw, Operand
from opverify.sweeps.recipes.parts import (
    Operands,
    Shapes,
    broadcast,
    hard_in,
    plain_axes,
)
from opverify.sweeps.shapes import Dim
from opverify.sweeps.values import Fill, hard, nonzero, positive


def unary(fill: Fill, d: Draw) -> Operands:
    return {"x": Operand(plain_axes(d), fill)}


def gelu(d: Draw) -> Operands:
    d.attr("approximate", "none", "tanh")
    return unary(hard, d)


def binary(d: Draw) -> Operands:
    longest = max(("a", "b"), key=lambda name: len(d.spec.shapes.get(name, ())))
    axes, fill = plain_axes(d, longest), hard_in(d, "a", "b", "ab", "ab")
    fills = {
        "div": (fill("a"), nonzero(fill("b"))),
        "pow": (positive, lambda s: s.uniform(-1.5, 2)),
    }.get(d.spec.op, (fill("a"), fill("b")))
    narrow = d.choose("broadcast operand", "b", "b", "a")
    return {
        name: Operand(broadcast(d, name, axes) if name == narrow or name in d.spec.shapes else axes, fill)
        for name, fill in zip("ab", fills, strict=True)
    }


def _flat(shapes: Shapes) -> list[int]:
    return [-1]


def _reversed(shapes: Shapes) -> list[int]:
    return list(shapes["x"][::-1])


def _matrix(shapes: Shapes) -> list[int]:
    return [math.prod(shapes["x"][:-1]), *shapes["x"][-1:]]


def reshape(d: Draw) -> Operands:
    target = d.attr("shape", _flat, _reversed, _matrix)
    if callable(target) or "x" in d.spec.shapes:
        return unary(hard, d)
    return {"x": Operand([Dim("rest") if n < 0 else n for n in reversed(target)])}


def transpose(d: Draw) -> Operands:
    rank = d.rank("x", 2, 3, 3, 4)
    orders = itertools.islice(itertools.permutations(range(rank)), 1, 24)
    perm = d.attr("perm", None, *map(list, orders))
    return {"x": Operand([Dim(f"axis {k}", batch=True) for k in range(len(perm) if perm else rank)])}


def cast(d: Draw) -> Operands:
    d.attr("dtype", *(name for name in ("float32", "float16", "bfloat16") if name != d.dtype.name))
    return unary(hard, d)
