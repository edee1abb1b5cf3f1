"""Ops that only move or convert elements."""

import math

import torch
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as, digits, through, to_digits
from bench.corpus.draws import DTYPES, Draw
from bench.corpus.records import Attrs, Drawn, Fault, Inputs, Library, Op, Variant


def _reversed_axes(x: Tensor) -> Tensor:
    return x.permute(*reversed(range(x.ndim)))


def reshape(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    if v("column_major"):
        return _reversed_axes(_reversed_axes(t.x).reshape(a.shape[::-1]))
    return t.x.reshape(a.shape)


def transpose(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    y = t.x.permute(a.perm)
    if v("permutation_inverted"):
        return t.x.permute([a.perm.index(axis) for axis in range(y.ndim)]).reshape(y.shape)
    if v("only_shape_changed"):
        return t.x.reshape(y.shape)
    return differentiated_as(y, t.x.reshape(y.shape)) if v("backward_only_shape_changed") else y


def cast(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    """The final rounding is the cast itself."""
    if v("cast_truncates"):
        return differentiated_as(to_digits(digits(getattr(torch, a.dtype)), truncate=True)(t.x.detach()), t.x)
    if v("cast_through_bfloat16"):
        return differentiated_as(through(torch.bfloat16)(t.x), t.x)
    if v("subnormals_flushed") and a.dtype == "float16":
        return differentiated_as(t.x.masked_fill(t.x.abs() < torch.finfo(torch.float16).tiny, 0), t.x)
    return t.x.view_as(t.x)


def _draw_reshape(d: Draw) -> Drawn:
    shape = d.shape(3)
    return {"shape": d.pick((shape[0] * shape[1], shape[2]), (math.prod(shape),), tuple(shape[::-1]))}, {
        "x": d.data(shape)
    }


def _draw_transpose(d: Draw) -> Drawn:
    rank = d.pick(2, 3, 3, 4)
    return {"perm": tuple(int(axis) for axis in d.rng.permutation(rank))}, {"x": d.data(d.shape(rank))}


def _draw_cast(d: Draw) -> Drawn:
    targets = [name for name, dtype in DTYPES.items() if dtype != d.dtype]
    return {"dtype": d.pick(*targets, *targets, "float8_e5m2")}, {"x": d.data(d.shape(2))}


OPS = [
    Op(
        "reshape",
        _draw_reshape,
        reshape,
        Library(lambda a, t: t.x.reshape(a.shape)),
        faults=[Fault("column_major", "Elements are taken in column-major order.")],
        cases=6,
        sums=False,
    ),
    Op(
        "transpose",
        _draw_transpose,
        transpose,
        Library(lambda a, t: t.x.permute(a.perm)),
        faults=[
            Fault("permutation_inverted", "The inverse permutation is applied."),
            Fault("only_shape_changed", "The shape changes but the elements do not move."),
            Fault(
                "backward_only_shape_changed", "The gradient is reshaped instead of being transposed back."
            ),
        ],
        cases=12,
        sums=False,
    ),
    Op(
        "cast",
        _draw_cast,
        cast,
        Library(lambda a, t: t.x.to(getattr(torch, a.dtype))),
        Library(lambda a, t: t.x.astype(a.dtype)),
        faults=[
            Fault("cast_truncates", "The cast cuts toward zero instead of rounding to nearest."),
            Fault("cast_through_bfloat16", "The cast goes by way of bfloat16."),
            Fault("subnormals_flushed", "float16 subnormals become zero."),
        ],
        cases=24,
        sums=False,
        output_dtype=lambda case, name: getattr(torch, case.attrs.dtype),
    ),
]
