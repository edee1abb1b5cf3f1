"""Average and maximum pooling over windows."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np
from pydantic import Field

from opverify.errors import StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.ops import windows
from opverify.ops.checks import DataFormat, channel_axis, check_rank, spatial_axes
from opverify.ops.op import Extent, Fault, Inputs, Op, Outputs
from opverify.ops.variations import Winner, differentiated_as, layout_misread, tie_faults, with_attrs
from opverify.tensors.dtypes import Array, Shape, Spec


class Attrs(StrictModel):
    window: windows.PerAxis
    strides: windows.PerAxis | None = Field(None, description="Default: the window.")
    padding: windows.Padding = "valid"
    ceil_mode: bool = Field(
        False, description="Keep a last, partial window, unless it starts past the input."
    )
    data_format: DataFormat = "NHWC"


class AverageAttrs(Attrs):
    count_include_pad: bool = Field(False, description="Count the padding, but not ceil_mode's overhang.")


def _lengths(attrs: Attrs, x: Shape) -> Shape:
    return tuple(x[axis] for axis in spatial_axes(attrs.data_format, len(x)))


def _slides(attrs: Attrs, x: Shape) -> list[windows.Slide]:
    strides = attrs.strides or attrs.window
    return windows.slides(
        _lengths(attrs, x), attrs.window, strides, (1,) * len(strides), attrs.padding, attrs.ceil_mode
    )


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    x = check_rank(inputs, "x", 3, 5)
    window = windows.per_axis(attrs.window, len(x) - 2, "window")
    strides = windows.per_axis(window if attrs.strides is None else attrs.strides, len(x) - 2, "strides")
    padding = windows.explicit_padding(attrs.padding, _lengths(attrs, x), window, strides)
    attrs = attrs.changed(window=window, strides=strides, padding=padding)
    shape = windows.output_shape(
        _slides(attrs, x), x[0], x[channel_axis(attrs.data_format, len(x))], attrs.data_format
    )
    return attrs, {"y": Spec(shape, inputs["x"].dtype)}


def _counted(attrs: AverageAttrs, way: windows.Slide) -> Array:
    """How many cells each window is divided by, along one axis."""
    low, high = (-way.before, way.length + way.after) if attrs.count_include_pad else (0, way.length)
    starts = np.arange(way.positions, dtype=float) * way.stride - way.before
    return np.asarray(np.clip(starts + way.window, low, high) - np.clip(starts, low, high))


def _whole_window(attrs: AverageAttrs, way: windows.Slide) -> Array:
    return np.full(way.positions, float(way.window))


def avg_pool(
    attrs: AverageAttrs, x: Value, *, counted: Callable[[AverageAttrs, windows.Slide], Array] = _counted
) -> Value:
    ways = _slides(attrs, x.shape)
    sums = f.total(windows.gather(windows.channels_first(x, attrs.data_format), ways), (2,))[:, :, 0]
    return windows.in_layout(
        sums / constant(reduce(np.multiply.outer, [counted(attrs, way) for way in ways])), attrs.data_format
    )


def max_pool(attrs: Attrs, x: Value, *, fill: float = -math.inf, winner: Winner = f.largest) -> Value:
    cells = windows.gather(windows.channels_first(x, attrs.data_format), _slides(attrs, x.shape), fill)
    return windows.in_layout(winner(cells, (2,))[:, :, 0], attrs.data_format)


def extent(attrs: Attrs, inputs: Inputs, outputs: Outputs) -> Extent:
    x = inputs["x"].shape
    planes = x[0] * x[channel_axis(attrs.data_format, len(x))]
    return Extent(max(planes, 1) * windows.gathered_size(_slides(attrs, x)) // 2, steps=3 * sum(attrs.window))


def average_faults(attrs: AverageAttrs, inputs: Inputs) -> Iterator[Fault]:
    ways, edges = _slides(attrs, inputs["x"].shape), "non-zero values at the edges"
    if any(way.before or way.after for way in ways):
        explanation = f"The divisor {'leaves out' if attrs.count_include_pad else 'counts'} the padding."
        yield Fault(
            "padding_count",
            explanation,
            edges,
            with_attrs(avg_pool, count_include_pad=not attrs.count_include_pad),
        )
    whole = partial(avg_pool, counted=_whole_window)
    if any(way.overhang for way in ways):
        yield Fault(
            "overhang_counted",
            "The last window is divided by its full size, counting cells beyond the padding.",
            edges,
            whole,
        )
    if any(way.before or way.after or way.overhang for way in ways):
        explanation = "The backward pass divides edge windows by the full window size."
        yield Fault(
            "padding_count",
            explanation,
            edges,
            lambda attrs, x: differentiated_as(avg_pool(attrs, x), whole(attrs, x)),
        )
    yield from windows.padding_faults(avg_pool, attrs.padding)
    yield from layout_misread(avg_pool, attrs.data_format, inputs)


def max_faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    yield from tie_faults(f.largest, lambda winner: partial(max_pool, winner=winner))
    negative = "windows that hold only negative values"
    if any(way.before or way.after or way.overhang for way in _slides(attrs, inputs["x"].shape)):
        yield Fault(
            "padding_is_zero", "The padding is 0 instead of −∞.", negative, partial(max_pool, fill=0.0)
        )
    yield Fault(
        "extreme_starts_at_zero",
        "The running maximum starts from 0 instead of from −∞.",
        negative,
        lambda attrs, x: f.relu(max_pool(attrs, x)),
    )
    for explanation, spread in (
        ("receives the gradient", f.total),
        ("receives an equal share of the gradient", f.mean),
    ):
        yield Fault(
            "gradient_to_every_element",
            f"Every element of a window {explanation}, not just the winner.",
            "windows of unequal values",
            partial(max_pool, winner=partial(_differentiated_by, spread)),
        )
    yield from windows.padding_faults(max_pool, attrs.padding)
    yield from layout_misread(max_pool, attrs.data_format, inputs)


def _differentiated_by(spread: Winner, cells: Value, axes: f.Axes) -> Value:
    return differentiated_as(f.largest(cells, axes), spread(cells, axes))


OPS = [
    Op(
        "avg_pool",
        "y = the mean of each window of x.",
        avg_pool,
        {"x": (1, 4, 4, 1)},
        {"window": [2, 2]},
        attrs=AverageAttrs,
        resolve=resolve,
        faults=average_faults,
        extent=extent,
    ),
    Op(
        "max_pool",
        "y = the maximum of each window of x, which is padded with −∞.",
        max_pool,
        {"x": (1, 4, 4, 1)},
        {"window": [2, 2]},
        attrs=Attrs,
        resolve=resolve,
        faults=max_faults,
        extent=extent,
    ),
]
