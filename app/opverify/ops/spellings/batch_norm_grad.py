"""TensorFlow's backward ops of batch normalisation."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np

from opverify.errors import InvalidCase
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.ops import batch_norm
from opverify.ops.checks import channel_axis, check_shapes
from opverify.ops.op import Fault, Inputs
from opverify.ops.spellings.backward import agrees, as_given, differentiate
from opverify.ops.spellings.batch_norm import BASE, FORMS, FusedAttrs, check_fused
from opverify.ops.spellings.spelling import Kernel, Spelling, Values, dropping, optional, required
from opverify.ops.standardise import RIGHT, Steps, scaling_faults, statistics_faults
from opverify.ops.variations import differentiated_as, layout_misread, with_attrs, without

RESERVED = ("reserve_space_1", "reserve_space_2")


def _reading(saved_mean: Value, saved_variance: Value, steps: Steps) -> Steps:
    def mean(x: Value, axes: f.Axes) -> Value:
        return as_given(saved_mean, steps.mean(x, axes), steps.mean(x, axes))

    def variance(x: Value, centred: Value, axes: f.Axes) -> Value:
        # Kernels leave out the variance's path through the mean, which is zero only about the true mean.
        own = steps.variance(x, differentiated_as(centred, x), axes)
        return as_given(saved_variance, own, steps.variance(x, x - saved_mean.reshape(*own.shape), axes))

    return dataclasses.replace(steps, mean=mean, variance=variance)


def _define(
    attrs: batch_norm.Attrs,
    *,
    steps: Steps = RIGHT,
    saved_mean: Value | None = None,
    saved_variance: Value | None = None,
    **inputs: Value,
) -> Value | Values:
    """The catalogue's batch norm, which in training takes the saved statistics for the batch's."""
    if saved_mean is not None and saved_variance is not None:
        steps = _reading(saved_mean, saved_variance, steps)
    return BASE.define(attrs, steps=steps, **inputs)


def _base_faults(attrs: batch_norm.Attrs, inputs: Inputs) -> Iterator[Fault]:
    """Those that can show in a backward kernel, which computes no statistics."""
    if not attrs.is_training:
        yield from batch_norm.faults(attrs, inputs)
        return
    count = inputs["x"].size // max(inputs["scale"].size, 1)
    yield from (fault for fault in statistics_faults(_define, count) if "gradient" in fault.cause)
    yield from scaling_faults(_define, attrs.epsilon, inputs)
    yield from layout_misread(_define, attrs.data_format, inputs)


def _check(highest_rank: int, attrs: FusedAttrs, inputs: Inputs) -> None:
    check_fused(highest_rank, attrs, inputs)
    shape = inputs["x"].shape
    check_shapes(inputs, {"y_backprop": shape}, "the shape of x")
    channels = (shape[channel_axis(attrs.data_format, len(shape))],)
    check_shapes(
        inputs, dict.fromkeys(RESERVED, channels), f"one value for each channel of x in {attrs.data_format}"
    )
    missing = [name for name in RESERVED if name not in inputs]
    if len(missing) == 1 or (missing and not attrs.is_training):
        raise InvalidCase(
            f"inputs.{missing[0]}",
            "is required, unless is_training is true and both reserve spaces are left out.",
        )


def translate(
    attrs: FusedAttrs, kernel: Kernel, y_backprop: Value, x: Value, scale: Value, **reserved: Value
) -> Values:
    mean, variance = map(reserved.get, RESERVED)
    if not attrs.is_training:
        statistics = {"mean": mean, "variance": variance}
    elif variance is not None and attrs.reserve_space == "inverse_deviation":
        statistics = {"saved_mean": mean, "saved_variance": 1.0 / f.square(variance) - attrs.epsilon}
    else:
        statistics = {"saved_mean": mean, "saved_variance": variance}
    offset = constant(0.0).broadcast_to(scale.shape)
    found = differentiate(
        partial(kernel, attrs.shared, **statistics), {"y": y_backprop}, x=x, scale=scale, offset=offset
    )
    return {f"{name}_backprop": gradient for name, gradient in found.items()}


def _faults(attrs: FusedAttrs, inputs: Inputs, inherited: list[Fault]) -> Iterator[Fault]:
    reads_saved = attrs.is_training and RESERVED[0] in inputs
    unused = ["epsilon", "square_root"] if reads_saved and attrs.reserve_space != "variance" else []
    yield from dropping(inherited, "offset_", *unused)
    if not reads_saved:
        return
    yield Fault(
        "reserve_space_convention",
        f"The input reserve_space_2 is read as {FORMS[attrs.other_form]}. "
        f"If it holds that, set the attribute reserve_space to {attrs.other_form}.",
        "a variance far from 1",
        with_attrs(translate, reserve_space=attrs.other_form),
    )
    if _unsupported(attrs, inputs):
        yield Fault(
            "saved_values_ignored",
            "The statistics are recomputed from x, and the given reserve spaces, which differ from them, "
            "are ignored.",
            "reserve spaces far from the statistics of x",
            without(translate, *RESERVED),
        )


def _unsupported(attrs: FusedAttrs, inputs: Inputs) -> str | None:
    if not attrs.is_training or RESERVED[0] not in inputs:
        return None
    x = inputs["x"]
    axes = tuple(axis for axis in range(x.ndim) if axis != channel_axis(attrs.data_format, x.ndim))
    for name, meaning, compute in (
        (RESERVED[0], "the mean", lambda x: RIGHT.statistics(x, axes)[0]),
        (RESERVED[1], FORMS[attrs.reserve_space], lambda x: attrs.reserved(RIGHT.statistics(x, axes)[2])),
    ):
        if not agrees(inputs[name], compute, x):
            return (
                f"backends take the statistics from x, and {name} is not {meaning} of x within rounding. "
                "Check the attribute reserve_space, or leave both reserve spaces out."
            )
    return None


def _spelling(name: str, version: int) -> Spelling:
    unread = ("reserve_space_3",) if version == 3 else ()
    unwritten = (
        ("reserve_space_4", "reserve_space_5") if version == 3 else ("reserve_space_3", "reserve_space_4")
    )
    return Spelling(
        name,
        "The gradients of batch norm, with reserve_space_1 and reserve_space_2 as its mean and variance: "
        "the batch's in training, where both may be left out, and else the population's. The other reserve "
        "spaces are ignored.",
        dataclasses.replace(BASE, define=_define, faults=_base_faults),
        translate,
        FusedAttrs,
        (*required("y_backprop", "x", "scale"), *optional(*RESERVED, *unread)),
        ("x_backprop", "scale_backprop", "offset_backprop", *unwritten),
        {
            "y_backprop": (2, 1, 2, 2),
            "x": np.array([[[[1, 2], [3, 6]]], [[[5, 4], [7, 12]]]], np.float32),
            "scale": (2,),
            "reserve_space_1": np.array([4, 6], np.float32),
            "reserve_space_2": np.array([5, 14], np.float32),
        },
        check=partial(_check, 5 if version == 3 else 4),
        faults=_faults,
        opaque=lambda attrs: unread + unwritten,
        backward=True,
        unsupported=_unsupported,
    )


SPELLINGS = [
    _spelling("tf.FusedBatchNormGrad", 1),
    _spelling("tf.FusedBatchNormGradV2", 2),
    _spelling("tf.FusedBatchNormGradV3", 3),
]
