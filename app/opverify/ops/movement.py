"""Ops that move or convert values without computing new ones."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import MAX_RANK, OneOrMany, check_axis
from opverify.ops.op import Fault, Input, Inputs, Op, Outputs
from opverify.tensors.dtypes import DTYPES, Spec, dtype_name, is_float

ANY = (Input("x", kind="any"),)


class ReshapeAttrs(StrictModel):
    shape: Annotated[tuple[Annotated[int, Field(ge=-1)], ...], OneOrMany] = Field(
        max_length=MAX_RANK, description="One dimension may be −1."
    )


class TransposeAttrs(StrictModel):
    perm: tuple[int, ...] | None = Field(None, description="Default: the axes reversed.")


class CastAttrs(StrictModel):
    dtype: Annotated[str, BeforeValidator(dtype_name), Field(examples=list(DTYPES))]


def resolve_reshape(attrs: ReshapeAttrs, inputs: Inputs) -> tuple[ReshapeAttrs, Outputs]:
    x = inputs["x"]
    try:
        shape = x.reshape(attrs.shape).shape
    except ValueError:
        raise InvalidCase(
            "attrs.shape", f"got {list(attrs.shape)}, which does not hold the {x.size} elements of x."
        ) from None
    return attrs.changed(shape=shape), {"y": Spec(shape, x.dtype)}


def resolve_transpose(attrs: TransposeAttrs, inputs: Inputs) -> tuple[TransposeAttrs, Outputs]:
    x = inputs["x"]
    perm = tuple(
        check_axis(axis, x.ndim, "attrs.perm")
        for axis in (range(x.ndim)[::-1] if attrs.perm is None else attrs.perm)
    )
    if sorted(perm) != list(range(x.ndim)):
        raise InvalidCase(
            "attrs.perm", f"got {list(perm)}, but must name each of the {x.ndim} axes of x once."
        )
    return attrs.changed(perm=perm), {"y": Spec(x.transpose(perm).shape, x.dtype)}


def transpose(attrs: TransposeAttrs, x: Value) -> Value:
    return x.transpose(*attrs.perm or ())


def transpose_faults(attrs: TransposeAttrs, inputs: Inputs) -> Iterator[Fault]:
    shape, distinct = inputs["x"].transpose(attrs.perm).shape, "distinct values and dimensions above 1"
    inverse = [int(axis) for axis in np.argsort(attrs.perm or ())]
    yield Fault(
        "layout_misread",
        "The data is reshaped without being moved.",
        distinct,
        lambda attrs, x: x.reshape(*shape),
    )
    if tuple(inverse) != attrs.perm:
        yield Fault(
            "permutation_inverted",
            "The inverse permutation is applied.",
            distinct,
            lambda attrs, x: x.transpose(*inverse).reshape(*shape),
        )


def cast(attrs: CastAttrs, x: Value) -> Value:
    target = DTYPES[attrs.dtype]
    if target.kind == "b":
        return f.equal(f.equal(x, 0), False)
    if is_float(target):
        return x if is_float(x.dtype) else f.real(x)
    if not is_float(x.dtype):
        return x
    # Out of range, C leaves the result undefined, and libraries saturate or wrap.
    limits, whole = np.iinfo(target), f.trunc(x)
    return f.allow(
        whole, f.where(whole < float(limits.min), math.inf, f.where(whole < limits.max + 1.0, 0.0, math.inf))
    )


OPS = [
    Op(
        "reshape",
        "y = x with another shape, in row-major order.",
        lambda attrs, x: x.reshape(*attrs.shape),
        {"x": (2, 3)},
        {"shape": [3, -1]},
        inputs=ANY,
        working_set=5,
        attrs=ReshapeAttrs,
        resolve=resolve_reshape,
    ),
    Op(
        "transpose",
        "y = x with its axes in the order `perm`.",
        transpose,
        {"x": (2, 3)},
        {"perm": [1, 0]},
        inputs=ANY,
        working_set=5,
        attrs=TransposeAttrs,
        resolve=resolve_transpose,
        faults=transpose_faults,
    ),
    Op(
        "cast",
        "y = x rounded to the nearest value of `dtype`; to an integer, truncated.",
        cast,
        {"x": (5,)},
        {"dtype": "bfloat16"},
        inputs=ANY,
        working_set=5,
        attrs=CastAttrs,
        resolve=lambda attrs, inputs: (attrs, {"y": Spec(inputs["x"].shape, DTYPES[attrs.dtype])}),
    ),
]
