"""Layer, RMS and group normalisation."""

import math
from collections.abc import Iterator
from functools import partial

from pydantic import Field

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import Count, DataFormat, Epsilon, channel_axis, check_axis, check_rank, check_shapes
from opverify.ops.op import Fault, Input, Inputs, Op, Outputs, like_first_input
from opverify.ops.standardise import RIGHT, SMALL_SPREAD, Steps, scaling_faults, statistics_faults
from opverify.ops.variations import ignored_inputs, layout_misread, with_attrs

AFFINE = (Input("x"), Input("scale", optional=True), Input("offset", optional=True))


class LayerAttrs(StrictModel):
    axis: int = Field(-1, description="The first normalised axis.")
    epsilon: Epsilon = 1e-5


class RmsAttrs(LayerAttrs):
    epsilon: Epsilon = 1e-6


class GroupAttrs(StrictModel):
    groups: Count
    epsilon: Epsilon = 1e-5
    data_format: DataFormat = "NHWC"


def resolve_layer(attrs: LayerAttrs, inputs: Inputs) -> tuple[LayerAttrs, Outputs]:
    shape = check_rank(inputs, "x", 1)
    axis = check_axis(attrs.axis, len(shape))
    check_shapes(inputs, dict.fromkeys(("scale", "offset"), shape[axis:]), f"the axes of x from {axis} on")
    return like_first_input(attrs.changed(axis=axis), inputs)


def resolve_group(attrs: GroupAttrs, inputs: Inputs) -> tuple[GroupAttrs, Outputs]:
    shape = check_rank(inputs, "x", 2, 5)
    channels = shape[channel_axis(attrs.data_format, len(shape))]
    if channels % attrs.groups or attrs.groups > max(channels, 1):
        raise InvalidCase(
            "attrs.groups", f"got {attrs.groups}, but it must divide the {channels} channels of x."
        )
    check_shapes(inputs, dict.fromkeys(("scale", "offset"), (channels,)), "one value for each channel of x")
    return like_first_input(attrs, inputs)


def layer_norm(
    attrs: LayerAttrs,
    x: Value,
    scale: Value | None = None,
    offset: Value | None = None,
    *,
    steps: Steps = RIGHT,
) -> Value:
    mean, centred, variance = steps.statistics(x, tuple(range(attrs.axis, x.ndim)))
    return steps.normalise(centred, mean, variance, attrs.epsilon, scale, offset)


def rms_norm(attrs: LayerAttrs, x: Value, scale: Value | None = None, *, steps: Steps = RIGHT) -> Value:
    x = f.allow(x, 0.0)  # no longer an exact input to the backward pass, which may have only a rounded x̂
    mean_square = steps.variance(x, x, tuple(range(attrs.axis, x.ndim)))
    return steps.normalise(x, None, mean_square, attrs.epsilon, scale, None)


def group_norm(
    attrs: GroupAttrs,
    x: Value,
    scale: Value | None = None,
    offset: Value | None = None,
    *,
    steps: Steps = RIGHT,
    interleaved: bool = False,
) -> Value:
    channels = channel_axis(attrs.data_format, x.ndim)
    before, after = math.prod(x.shape[1:channels]), math.prod(x.shape[channels + 1 :])
    groups = (attrs.groups, x.shape[channels] // attrs.groups)
    groups, within = (groups[::-1], 2) if interleaved else (groups, 3)
    mean, centred, variance = steps.statistics(x.reshape(x.shape[0], before, *groups, after), (1, within, 4))
    scale, offset = (parameter and parameter.reshape(*groups, 1) for parameter in (scale, offset))
    return steps.normalise(centred, mean, variance, attrs.epsilon, scale, offset).reshape(*x.shape)


def layer_faults(attrs: LayerAttrs, inputs: Inputs) -> Iterator[Fault]:
    yield from statistics_faults(layer_norm, math.prod(inputs["x"].shape[attrs.axis :]))
    yield from scaling_faults(layer_norm, attrs.epsilon, inputs)
    yield from ignored_inputs(layer_norm, inputs, "scale", "offset")
    if attrs.axis < (last := inputs["x"].ndim - 1):
        explanation = "Only the last axis is normalised."
        yield Fault("wrong_axis", explanation, "several normalised axes", with_attrs(layer_norm, axis=last))


def _rescaled_first(attrs: LayerAttrs, x: Value, scale: Value | None = None) -> Value:
    peak = f.stop_gradient(f.largest(f.absolute(x), tuple(range(attrs.axis, x.ndim))))
    return rms_norm(attrs, x / peak, scale)


def rms_faults(attrs: LayerAttrs, inputs: Inputs) -> Iterator[Fault]:
    yield from statistics_faults(rms_norm, math.prod(inputs["x"].shape[attrs.axis :]), centres=False)
    yield from scaling_faults(rms_norm, attrs.epsilon, inputs)
    yield from ignored_inputs(rms_norm, inputs, "scale")
    shifted = "inputs with a non-zero mean"
    yield Fault("mean_subtracted", "The mean is subtracted, as in layer norm.", shifted, layer_norm)
    yield Fault(
        "mean_subtracted",
        "The input is divided by its standard deviation instead of by its root mean square.",
        shifted,
        partial(rms_norm, steps=Steps(variance=lambda x, _, axes: RIGHT.statistics(x, axes)[2])),
    )
    yield Fault(
        "sum_for_mean",
        "The squares are summed instead of averaged.",
        "more than one value in a row",
        partial(rms_norm, steps=Steps(variance=lambda x, _, axes: f.total(f.square(x), axes))),
    )
    if inputs["x"].size:
        explanation = "Epsilon is added after the row is rescaled by its largest magnitude."
        yield Fault("epsilon_after_rescale", explanation, SMALL_SPREAD, _rescaled_first)


def group_faults(attrs: GroupAttrs, inputs: Inputs) -> Iterator[Fault]:
    yield from statistics_faults(group_norm, math.prod(inputs["x"].shape[1:]) // attrs.groups)
    yield from scaling_faults(group_norm, attrs.epsilon, inputs)
    yield from ignored_inputs(group_norm, inputs, "scale", "offset")
    yield from layout_misread(group_norm, attrs.data_format, inputs)
    channels = inputs["x"].shape[channel_axis(attrs.data_format, inputs["x"].ndim)]
    several = "several groups of several channels"
    if 1 < attrs.groups < channels:
        explanation = "Channel c is put in group c mod groups, instead of with its neighbours."
        yield Fault("groups_interleaved", explanation, several, partial(group_norm, interleaved=True))
    for groups in sorted({1, channels, channels // attrs.groups} - {attrs.groups, 0}):
        explanation = f"The channels are split into {groups} groups instead of {attrs.groups}."
        yield Fault("wrong_group_count", explanation, several, with_attrs(group_norm, groups=groups))


OPS = [
    Op(
        "layer_norm",
        "y = scale·(x − mean)/sqrt(variance + epsilon) + offset, over the axes from `axis` on.",
        layer_norm,
        {"x": (2, 5), "scale": (5,), "offset": (5,)},
        inputs=AFFINE,
        attrs=LayerAttrs,
        resolve=resolve_layer,
        faults=layer_faults,
    ),
    Op(
        "rms_norm",
        "y = scale·x/sqrt(mean(x²) + epsilon), over the axes from `axis` on.",
        rms_norm,
        {"x": (2, 5), "scale": (5,)},
        inputs=AFFINE[:2],
        attrs=RmsAttrs,
        resolve=resolve_layer,
        faults=rms_faults,
    ),
    Op(
        "group_norm",
        "y = scale·(x − mean)/sqrt(variance + epsilon) + offset, over each sample's groups of neighbouring "
        "channels.",
        group_norm,
        {"x": (2, 3, 4), "scale": (4,), "offset": (4,)},
        {"groups": 2},
        inputs=AFFINE,
        attrs=GroupAttrs,
        resolve=resolve_group,
        faults=group_faults,
    ),
]
