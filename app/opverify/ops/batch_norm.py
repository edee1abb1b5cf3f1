"""Batch normalisation, in training and frozen, with the fused side input and activation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import AnyCase, DataFormat, Epsilon, Fraction, channel_axis, check_rank, check_shapes
from opverify.ops.op import Fault, Form, Input, Inputs, Op, Outputs
from opverify.ops.standardise import FEW_VALUES, RIGHT, Steps, scaling_faults, statistics_faults
from opverify.ops.variations import differentiated_as, ignored_inputs, layout_misread, with_attrs
from opverify.tensors.dtypes import Spec


class Attrs(StrictModel):
    is_training: bool = Field(
        description="Normalise by the batch's statistics rather than by the given ones."
    )
    epsilon: Epsilon = 1e-5
    data_format: DataFormat = "NHWC"
    exponential_avg_factor: Fraction = Field(1.0, description="The batch's weight in the running statistics.")
    activation: Annotated[Literal["identity", "relu"], AnyCase] = "identity"


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    shape = check_rank(inputs, "x", 2, 5)
    channels = (shape[channel_axis(attrs.data_format, len(shape))],)
    reason = f"one value for each channel of x, whose shape is {list(shape)} in {attrs.data_format}"
    check_shapes(inputs, dict.fromkeys(("scale", "offset", "mean", "variance"), channels), reason)
    check_shapes(inputs, {"side_input": shape}, "the shape of x")
    for name in ("mean", "variance"):
        if name not in inputs and not (attrs.is_training and attrs.exponential_avg_factor == 1):
            raise InvalidCase(
                f"inputs.{name}", "is required unless is_training is true and exponential_avg_factor is 1."
            )
    running = ("running_mean", "running_variance") if attrs.is_training else ()
    return attrs, {"y": Spec(shape, inputs["x"].dtype)} | dict.fromkeys(
        running, Spec(channels, inputs["scale"].dtype)
    )


def _activate(attrs: Attrs, y: Value, side_input: Value | None) -> Value:
    y = y if side_input is None else y + side_input
    return f.relu(y) if attrs.activation == "relu" else y


def define(
    attrs: Attrs,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value | None = None,
    variance: Value | None = None,
    side_input: Value | None = None,
    *,
    steps: Steps = RIGHT,
    frozen: Callable[[Value, f.Axes, Value, Value], tuple[Value, Value]] = lambda x, axes, m, v: (m, v),
    unbiased: Callable[[Value, int], Value] = lambda variance, n: variance * (n / max(n - 1, 1)),
    activate: Callable[[Attrs, Value, Value | None], Value] = _activate,
    folded: bool = False,
) -> dict[str, Value]:
    channels = channel_axis(attrs.data_format, x.ndim)
    axes = tuple(axis for axis in range(x.ndim) if axis != channels)

    def per_channel(parameter: Value) -> Value:
        return parameter.reshape(*(1 if axis in axes else n for axis, n in enumerate(x.shape)))

    def running(given: Value | None, batch: Value) -> Value:
        factor, batch = attrs.exponential_avg_factor, batch.reshape(*scale.shape)
        if given is None or factor == 1:
            return batch
        # Kernels also take given + factor·(batch − given).
        return f.allow((1 - factor) * given + factor * batch, factor * given)

    statistics = {}
    if attrs.is_training or mean is None or variance is None:
        m, centred, v = steps.statistics(x, axes)
        statistics["running_mean"] = running(mean, m)
        statistics["running_variance"] = running(variance, unbiased(v, f.count(x, axes)))
    else:
        m, v = frozen(x, axes, per_channel(mean), per_channel(variance))
        centred = x - m
    if folded:
        factor = per_channel(scale) * steps.inverse_deviation(v, attrs.epsilon)
        y = x * factor + (per_channel(offset) - m * factor)
    else:
        y = steps.normalise(centred, m, v, attrs.epsilon, per_channel(scale), per_channel(offset))
    return {"y": activate(attrs, y, side_input), **statistics}


def _differentiated_as_batch(
    about_batch_mean: bool, x: Value, axes: f.Axes, mean: Value, variance: Value
) -> tuple[Value, Value]:
    spread = f.mean(f.square(x - f.stop_gradient(f.mean(x, axes) if about_batch_mean else mean)), axes)
    return differentiated_as(mean, mean + f.mean(x, axes)), differentiated_as(variance, variance + spread)


def _batch_statistics_in_gradient(attrs: Attrs, **inputs: Any) -> Value:
    return differentiated_as(
        define(attrs, **inputs)["y"], define(attrs.changed(is_training=True), **inputs)["y"]
    )


def _frozen_faults() -> Iterator[Fault]:
    unlike = "given statistics unlike the batch's"
    for about_batch_mean, mistake in (
        (False, "subtracts batch-statistics terms that are not there"),
        (True, "runs through the batch's mean and variance"),
    ):
        yield Fault(
            "training_gradient_when_frozen",
            "The backward pass uses the training formula although the statistics are frozen, so it "
            f"{mistake}.",
            "an upstream gradient with a non-zero mean",
            partial(define, frozen=partial(_differentiated_as_batch, about_batch_mean)),
        )
    yield Fault(
        "training_gradient_when_frozen",
        "The backward pass uses the training formula, with the batch's own statistics, although the "
        "statistics are frozen.",
        unlike,
        _batch_statistics_in_gradient,
    )
    yield Fault(
        "batch_statistics_when_frozen",
        "The batch's own statistics are used instead of the given ones.",
        unlike,
        with_attrs(define, is_training=True),
    )


def _training_faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    yield Fault(
        "running_variance_without_bessel",
        "The running variance lacks Bessel's correction n/(n − 1), as in ONNX.",
        FEW_VALUES,
        partial(define, unbiased=lambda variance, n: variance),
    )
    yield Fault(
        "running_variance_includes_epsilon",
        "The running variance includes epsilon.",
        "inputs whose variance is near epsilon",
        partial(define, unbiased=lambda variance, n: (variance + attrs.epsilon) * (n / max(n - 1, 1))),
    )
    yield from statistics_faults(define, inputs["x"].size // max(inputs["scale"].size, 1))
    if "mean" not in inputs or "variance" not in inputs:
        return
    unlike = "given statistics unlike the batch's"
    factor = attrs.exponential_avg_factor
    for cause, explanation, wrong in (
        (
            "momentum_reversed",
            "The momentum convention is reversed: the factor weighs the old statistics.",
            1 - factor,
        ),
        ("running_statistics_not_updated", "The running statistics are not updated.", 0.0),
        ("momentum_ignored", "The running statistics are replaced by the batch's, whatever the factor.", 1.0),
    ):
        if wrong != factor:
            yield Fault(cause, explanation, unlike, with_attrs(define, exponential_avg_factor=wrong))
    yield Fault(
        "given_statistics_when_training",
        "The given running statistics normalise the input, instead of the batch's.",
        unlike,
        lambda attrs, **values: define(attrs, **values) | define(attrs.changed(is_training=False), **values),
    )


def _relu_ignored_in_gradient(attrs: Attrs, y: Value, side_input: Value | None) -> Value:
    linear = _activate(attrs.changed(activation="identity"), y, side_input)
    return differentiated_as(f.relu(linear), linear)


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    yield from _training_faults(attrs, inputs) if attrs.is_training else _frozen_faults()
    yield from scaling_faults(define, attrs.epsilon, inputs)
    yield from ignored_inputs(define, inputs, "side_input")
    yield from layout_misread(define, attrs.data_format, inputs)
    if attrs.activation != "relu":
        return
    negative = "outputs that are negative before the relu"
    yield Fault(
        "activation_omitted", "The relu is left out.", negative, with_attrs(define, activation="identity")
    )
    yield Fault(
        "activation_ignored_in_gradient",
        "The backward pass ignores the relu's mask.",
        negative,
        partial(define, activate=_relu_ignored_in_gradient),
    )
    if "side_input" in inputs:
        yield Fault(
            "side_input_after_activation",
            "The side input is added after the relu instead of before it.",
            negative,
            partial(define, activate=lambda attrs, y, side_input: f.relu(y) + (side_input or 0.0)),
        )


OPS = [
    Op(
        "batch_norm",
        "y = activation(scale·(x − m)/sqrt(v + epsilon) + offset + side_input), where m and v are the "
        "batch's mean and biased variance in training, and the given ones otherwise. In training, "
        "running_* = (1 − f)·given + f·batch, with the variance times n/max(n − 1, 1).",
        define,
        {"x": (2, 2, 3), "scale": (3,), "offset": (3,)},
        {"is_training": True},
        inputs=(
            *map(Input, ("x", "scale", "offset")),
            *(Input(name, optional=True) for name in ("mean", "variance", "side_input")),
        ),
        outputs=("y", "running_mean", "running_variance"),
        attrs=Attrs,
        resolve=resolve,
        faults=faults,
        forms=(Form("Folded to a·x + b.", partial(define, folded=True)),),
    )
]
