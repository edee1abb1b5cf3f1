"""Convolution in one to three dimensions, as a matrix product over gathered windows."""

import math
from collections.abc import Iterator
from functools import partial, reduce

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops import windows
from opverify.ops.checks import Count, DataFormat, channel_axis, check_rank, check_shapes, spatial_axes
from opverify.ops.op import Extent, Fault, Input, Inputs, Op, Outputs
from opverify.ops.variations import differentiated_as, ignored_inputs, layout_misread, with_attrs, with_input
from opverify.tensors.dtypes import Shape, Spec

WINOGRAD_LOSS = 96
"""Winograd's transforms cost a float32 convolution about six bits, and cuDNN chooses them unasked."""


class Attrs(StrictModel):
    strides: windows.PerAxis = (1,)
    dilations: windows.PerAxis = (1,)
    padding: windows.Padding = "valid"
    groups: Count = 1
    data_format: DataFormat = "NHWC"


def _lengths(attrs: Attrs, x: Shape) -> Shape:
    return tuple(x[axis] for axis in spatial_axes(attrs.data_format, len(x)))


def _slides(attrs: Attrs, x: Shape, w: Shape) -> list[windows.Slide]:
    return windows.slides(_lengths(attrs, x), w[2:], attrs.strides, attrs.dilations, attrs.padding)


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    x = check_rank(inputs, "x", 3, 5)
    w = check_rank(inputs, "w", len(x), len(x))
    channels = x[channel_axis(attrs.data_format, len(x))]
    if w[1] * attrs.groups != channels or w[0] % attrs.groups or 0 in w[2:]:
        raise InvalidCase(
            "inputs.w",
            f"has shape {list(w)}, but must be [out, in/groups, window…] with a non-empty window, where x "
            f"has {channels} channels in {attrs.data_format} and groups = {attrs.groups} divides both "
            "counts.",
        )
    check_shapes(inputs, {"bias": w[:1]}, "one value for each output channel")
    strides, dilations = (
        windows.per_axis(getattr(attrs, name), len(x) - 2, name) for name in ("strides", "dilations")
    )
    spans = tuple((size - 1) * dilation + 1 for size, dilation in zip(w[2:], dilations, strict=True))
    padding = windows.explicit_padding(attrs.padding, _lengths(attrs, x), spans, strides)
    attrs = attrs.changed(strides=strides, dilations=dilations, padding=padding)
    return attrs, {
        "y": Spec(
            windows.output_shape(_slides(attrs, x, w), x[0], w[0], attrs.data_format), inputs["x"].dtype
        )
    }


def define(attrs: Attrs, x: Value, w: Value, bias: Value | None = None) -> Value:
    cells = windows.gather(windows.channels_first(x, attrs.data_format), _slides(attrs, x.shape, w.shape))
    batch, _, _, *positions = cells.shape
    terms = math.prod(w.shape[1:])
    columns = cells.moveaxis(0, 2).reshape(attrs.groups, terms, batch * math.prod(positions))
    filters = w.reshape(attrs.groups, w.shape[0] // attrs.groups, terms)
    winograd = w.shape[2:] in ((3, 3), (5, 5)) and attrs.strides == attrs.dilations == (1, 1)
    y = filters.matmul(columns, loss=WINOGRAD_LOSS * winograd).reshape(w.shape[0], batch, *positions)
    y = f.biased(y, bias and bias.reshape(bias.size, *[1] * (y.ndim - 1)), terms)
    return windows.in_layout(y.moveaxis(0, 1), attrs.data_format)


def extent(attrs: Attrs, inputs: Inputs, outputs: Outputs) -> Extent:
    x, w = inputs["x"].shape, inputs["w"].shape
    cells = x[0] * w[1] * attrs.groups * windows.gathered_size(_slides(attrs, x, w))
    return Extent(cells // 2, outputs["y"].size * math.prod(w[1:]), steps=3 * sum(w[2:]))


def _flipped(w: Value) -> Value:
    return reduce(f.flip, range(2, w.ndim), w)


def _flipped_in_gradient(attrs: Attrs, x: Value, w: Value, **bias: Value) -> Value:
    right = define(attrs, f.stop_gradient(x), w, **bias)
    return differentiated_as(right, right + define(attrs, x, f.stop_gradient(_flipped(w))))


def _undilated(attrs: Attrs, x: Value, w: Value, **bias: Value) -> Value:
    dense = define(attrs.changed(dilations=(1,) * (x.ndim - 2)), x, w, **bias)
    return dense[tuple(map(slice, define(attrs, x, w).shape))]


def _edge_padded(wraps: bool, attrs: Attrs, x: Value, **rest: Value) -> Value:
    for axis, way in zip(
        spatial_axes(attrs.data_format, x.ndim), _slides(attrs, x.shape, rest["w"].shape), strict=True
    ):
        cells = [
            k % way.length if wraps else min(max(k, 0), way.length - 1)
            for k in (*range(-way.before, 0), *range(way.length, way.length + way.after))
        ]
        edges = [x[f.along(axis, slice(k, k + 1))] for k in cells]
        x = f.concat([*edges[: way.before], x, *edges[way.before :]], axis)
    return define(attrs.changed(padding=((0, 0),) * (x.ndim - 2)), x, **rest)


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    x, w, varied = inputs["x"].shape, inputs["w"].shape, "weights and inputs that vary across positions"
    yield from ignored_inputs(define, inputs, "bias")
    if math.prod(w[2:]) > 1:
        yield Fault(
            "kernel_flipped",
            "The kernel is flipped: a true convolution instead of a correlation.",
            varied,
            with_input(define, _flipped, "w"),
        )
        yield Fault(
            "kernel_flipped_in_gradient",
            "The input's gradient uses the kernel the wrong way round.",
            varied,
            _flipped_in_gradient,
        )
    yield from windows.padding_faults(define, attrs.padding)
    if 0 < max(max(way.before, way.after) for way in _slides(attrs, x, w)) <= min(_lengths(attrs, x)):
        yield Fault(
            "padding_not_zero",
            "The padding repeats the edge instead of being zero.",
            varied,
            partial(_edge_padded, False),
        )
        yield Fault(
            "padding_not_zero",
            "The padding wraps round instead of being zero.",
            varied,
            partial(_edge_padded, True),
        )
    if max(attrs.dilations) > 1:
        yield Fault("dilation_ignored", "The dilation is ignored.", varied, _undilated)
    yield from layout_misread(define, attrs.data_format, inputs)
    for explanation, misread in (
        (
            "Channels-last weights are read as if they were contiguous.",
            lambda w: w.moveaxis(1, -1).reshape(*w.shape),
        ),
        (
            "The weights are read as if they were channels-last.",
            lambda w: w.reshape(*w.moveaxis(1, -1).shape).moveaxis(-1, 1),
        ),
        (
            "The weights' input and output channels are read transposed.",
            lambda w: w.moveaxis(0, 1).reshape(*w.shape),
        ),
    ):
        yield Fault("weight_layout_misread", explanation, varied, with_input(define, misread, "w"))
    if attrs.groups > 1:
        channels = channel_axis(attrs.data_format, len(x))
        first_group = with_input(
            with_attrs(define, groups=1), lambda x: x[f.along(channels, slice(w[1]))], "x"
        )
        yield Fault(
            "group_offset_ignored", "Every group reads the first group's input channels.", varied, first_group
        )


OPS = [
    Op(
        "conv",
        "y = the correlation of x with w, which is [out, in/groups, window…], plus bias.",
        define,
        {"x": (1, 4, 4, 2), "w": (2, 2, 3, 3), "bias": (2,)},
        inputs=(Input("x"), Input("w"), Input("bias", optional=True)),
        attrs=Attrs,
        resolve=resolve,
        faults=faults,
        extent=extent,
    )
]
