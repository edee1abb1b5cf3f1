"""Reductions, and the global pools, which are reductions over the spatial axes."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import AnyCase, DataFormat, OneOrMany, check_axis, check_rank, spatial_axes
from opverify.ops.op import Define, Fault, Input, Inputs, Op, Outputs
from opverify.ops.variations import (
    Winner,
    differentiated_as,
    layout_misread,
    only_output,
    padded_lengths,
    tie_faults,
    with_attrs,
    with_input,
)
from opverify.tensors.dtypes import Shape, Spec

REDUCERS = {"sum": f.total, "mean": f.mean, "max": f.largest, "min": f.smallest}
Scale = Annotated[float, Field(ge=1e-18, le=1e18)]


class Quantization(StrictModel):
    """y = saturate(round(reduced(x − input_zero_point)·input_scale/output_scale + output_zero_point))."""

    input_scale: Scale
    input_zero_point: int
    output_scale: Scale
    output_zero_point: int


class Attrs(StrictModel):
    kind: Annotated[Literal["sum", "mean", "max", "min"], AnyCase]
    axes: Annotated[tuple[int, ...] | None, OneOrMany] = Field(
        None, description="All if absent; none if empty."
    )
    keepdims: bool = False
    quantization: Quantization | None = None


class PoolAttrs(StrictModel):
    data_format: DataFormat = "NHWC"
    keepdims: bool = False
    quantization: Quantization | None = None

    def as_reduce(self, kind: str, ndim: int) -> Attrs:
        axes = spatial_axes(self.data_format, ndim)
        return Attrs.model_validate({"kind": kind, "axes": axes, **self.model_dump(exclude={"data_format"})})


def _reduced(attrs: Attrs, shape: Shape) -> Shape:
    axes = attrs.axes or ()
    return tuple(
        1 if axis in axes else n for axis, n in enumerate(shape) if attrs.keepdims or axis not in axes
    )


def _terms(attrs: Attrs, inputs: Inputs) -> int:
    return math.prod(inputs["x"].shape[axis] for axis in attrs.axes or ())


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    x = inputs["x"]
    axes = sorted(
        check_axis(axis, x.ndim, "attrs.axes")
        for axis in (range(x.ndim) if attrs.axes is None else attrs.axes)
    )
    if len(set(axes)) < len(axes):
        raise InvalidCase("attrs.axes", f"got {list(attrs.axes or ())}, which names an axis twice.")
    attrs = attrs.changed(axes=tuple(axes))
    if not _terms(attrs, inputs) and (
        attrs.kind in ("max", "min") or (attrs.kind == "mean" and x.dtype.kind in "iu")
    ):
        raise InvalidCase(
            "inputs.x",
            f"has shape {list(x.shape)}, and the {attrs.kind} of no {x.dtype} values is undefined.",
        )
    if attrs.quantization:
        if x.dtype not in (np.int8, np.uint8):
            raise InvalidCase(
                "inputs.x", f"is {x.dtype}, but quantization needs a tensor whose dtype is int8 or uint8."
            )
        limits = np.iinfo(x.dtype)
        for name in ("input_zero_point", "output_zero_point"):
            if not limits.min <= (point := getattr(attrs.quantization, name)) <= limits.max:
                raise InvalidCase(
                    f"attrs.quantization.{name}",
                    f"got {point}. Accepted for {x.dtype}: {limits.min} to {limits.max}.",
                )
    return attrs, {"y": Spec(_reduced(attrs, x.shape), x.dtype)}


def define(attrs: Attrs, x: Value, *, reducer: Winner | None = None) -> Value:
    reducer, axes, q = reducer or REDUCERS[attrs.kind], attrs.axes or (), attrs.quantization
    if q is None:
        y = reducer(x, axes)
    else:
        y = (
            reducer(f.real(x) - q.input_zero_point, axes) * (q.input_scale / q.output_scale)
            + q.output_zero_point
        )
    return y.reshape(*_reduced(attrs, x.shape))


def latitude(attrs: Attrs, inputs: Inputs) -> float:
    """A fixed-point rescale rounds twice: first to a grid no coarser than its multiplier, or a mean's 1/n."""
    if not (q := attrs.quantization):
        return 0.0
    multiplier = q.input_scale / q.output_scale
    if attrs.kind == "mean":
        multiplier = max(multiplier, 1) / _terms(attrs, inputs)
    return min(max(multiplier, 1 / 64), 1 / 4)


def _quantization_faults(q: Quantization) -> Iterator[Fault]:
    for cause, explanation, changes in (
        ("zero_point_ignored", "The input's zero point is not subtracted.", {"input_zero_point": 0}),
        ("zero_point_ignored", "The output's zero point is not added.", {"output_zero_point": 0}),
        (
            "rescale_wrong",
            "The result is not rescaled to the output's scale.",
            {"output_scale": q.input_scale},
        ),
        (
            "rescale_wrong",
            "The two scales are swapped.",
            {"input_scale": q.output_scale, "output_scale": q.input_scale},
        ),
    ):
        wrong = with_attrs(define, quantization=q.changed(**changes))
        yield Fault(cause, explanation, "non-zero zero points and unequal scales", wrong)
    yield Fault(
        "saturation_omitted",
        "The result wraps round instead of saturating.",
        "results beyond the 8-bit range",
        _wrapped,
    )


def _wrapped(attrs: Attrs, x: Value) -> Value:
    lowest, y = int(np.iinfo(x.dtype).min), define(attrs, x)
    return y - 256 * (f.trunc((y + 0.5 - lowest) / 256 + 2**30) - 2**30)


def _scaled(factor: float) -> Define:
    return lambda attrs, x: define(attrs, x) * factor


def _gradient_of(kind: str) -> Define:
    return lambda attrs, x: differentiated_as(define(attrs, x), define(attrs.changed(kind=kind), x))


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    x, n, several = inputs["x"], _terms(attrs, inputs), "several unequal values in each reduction"
    if attrs.quantization:
        yield from _quantization_faults(attrs.quantization)
    if n < 2:
        return
    for kind in sorted(REDUCERS.keys() - {attrs.kind}):
        yield Fault(
            "wrong_reduction",
            f"The kernel takes the {kind} instead of the {attrs.kind}.",
            several,
            with_attrs(define, kind=kind),
        )
    if x.dtype.kind in "iu":
        return
    if attrs.kind == "mean":
        counts = {n - 1: "n − 1", n + 1: "n + 1"} | dict.fromkeys(padded_lengths(n), "the padded length")
        for count, name in counts.items():
            explanation = f"The sum is divided by {name} ({count}) instead of by n ({n})."
            yield Fault("wrong_count", explanation, "a short reduction", _scaled(n / count))
        if n > 65519 and x.dtype == np.float16:
            explanation = "The element count overflows float16, so the sum is divided by infinity."
            yield Fault("intermediate_overflow", explanation, "values with a non-zero mean", _scaled(0.0))
        yield Fault(
            "gradient_not_divided",
            "The backward pass does not divide by the count.",
            several,
            _gradient_of("sum"),
        )
    if attrs.kind in ("max", "min"):
        yield from tie_faults(REDUCERS[attrs.kind], lambda winner: partial(define, reducer=winner))
        sign = 1.0 if attrs.kind == "max" else -1.0
        explanation = f"The running {attrs.kind} starts from 0 instead of from infinity."
        yield Fault(
            "extreme_starts_at_zero",
            explanation,
            "values all of one sign",
            with_input(define, lambda x: sign * f.relu(sign * x), "x"),
        )
        yield Fault(
            "gradient_to_every_element",
            "Every element receives the gradient, not just the winner.",
            several,
            _gradient_of("sum"),
        )


def _pool(name: str, kind: str) -> Op:
    def through_reduce(define: Define, attrs: PoolAttrs, x: Value) -> Value:
        return only_output(define(attrs.as_reduce(kind, x.ndim), x=x))

    def resolve_pool(attrs: PoolAttrs, inputs: Inputs) -> tuple[PoolAttrs, Outputs]:
        return attrs, resolve(attrs.as_reduce(kind, len(check_rank(inputs, "x", 2, 5))), inputs)[1]

    def pool_faults(attrs: PoolAttrs, inputs: Inputs) -> Iterator[Fault]:
        for fault in faults(attrs.as_reduce(kind, inputs["x"].ndim), inputs):
            yield dataclasses.replace(fault, define=partial(through_reduce, fault.define or define))
        yield from layout_misread(partial(through_reduce, define), attrs.data_format, inputs)

    return Op(
        name,
        f"y = the {kind} of x over its spatial axes.",
        partial(through_reduce, define),
        {"x": (1, 2, 3, 2)},
        inputs=(Input("x", kind="number"),),
        attrs=PoolAttrs,
        resolve=resolve_pool,
        faults=pool_faults,
        working_set=5,
        latitude=lambda attrs, inputs: latitude(attrs.as_reduce(kind, inputs["x"].ndim), inputs),
    )


OPS = [
    Op(
        "reduce",
        "y = the sum, mean, max or min of x over `axes`. Integer sums wrap, and integer means truncate.",
        define,
        {"x": (3, 4)},
        {"kind": "mean", "axes": [1]},
        inputs=(Input("x", kind="number"),),
        attrs=Attrs,
        resolve=resolve,
        faults=faults,
        working_set=5,
        latitude=latitude,
    ),
    _pool("global_avg_pool", "mean"),
    _pool("global_sum_pool", "sum"),
]
