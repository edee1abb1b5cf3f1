"""Cross entropy from logits and class labels."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.ops.checks import AnyCase, AxisAttrs, Fraction, check_rank, check_shapes
from opverify.ops.op import Define, Fault, Input, Inputs, Op, Outputs
from opverify.ops.softmax import log_probabilities, row_faults
from opverify.ops.variations import differentiated_as, only_output, with_attrs
from opverify.tensors.dtypes import Spec


class Attrs(StrictModel):
    reduction: Annotated[Literal["mean", "sum", "none"], AnyCase] = "mean"
    ignore_index: int = Field(-100, ge=-(2**63), lt=2**63)
    label_smoothing: Fraction = 0.0


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    rows, classes = check_rank(inputs, "logits", 2, 2)
    check_shapes(inputs, {"labels": (rows,)}, "one label for each row of logits")
    labels = inputs["labels"]
    if (wrong := labels[(labels != attrs.ignore_index) & ((labels < 0) | (labels >= classes))]).size:
        raise InvalidCase(
            "inputs.labels",
            f"holds {wrong[0]}. Accepted: 0 to {classes - 1}, and ignore_index, {attrs.ignore_index}.",
        )
    return attrs, {"y": Spec((rows,) if attrs.reduction == "none" else (), inputs["logits"].dtype)}


def define(
    attrs: Attrs,
    logits: Value,
    labels: Value,
    *,
    logarithms: Callable[[Value], Value] = lambda logits: log_probabilities(logits, 1, in_accumulator=True),
    smoothed: Callable[[Value, Value], Value] = lambda log_p, picked: f.mean(log_p, (1,)),
    mask: Callable[[Value, Value], Value] = lambda ignored, losses: f.where(ignored, 0.0, losses),
    counted: Callable[[Value], Value] = lambda ignored: f.total(f.where(ignored, 0.0, 1.0), (0,)),
) -> Value:
    rows, classes = logits.shape
    labels = labels.reshape(rows, 1)
    log_p, ignored = logarithms(logits), f.equal(labels, attrs.ignore_index)
    picked = f.total(f.where(f.equal(labels, constant(np.arange(classes))), log_p, 0.0), (1,))
    if attrs.label_smoothing:
        picked = (1 - attrs.label_smoothing) * picked + attrs.label_smoothing * smoothed(log_p, picked)
    losses = mask(ignored, -picked)
    if attrs.reduction == "none":
        return losses.reshape(rows)
    total = f.total(losses, (0,))
    return (total if attrs.reduction == "sum" else total / counted(ignored)).reshape()


def _gradient_of(other: Callable[..., Value]) -> Callable[..., Value]:
    return lambda attrs, **given: differentiated_as(define(attrs, **given), other(attrs, **given))


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    some_ignored = "rows labelled ignore_index"
    yield Fault(
        "ignored_rows_in_gradient",
        "The backward pass gives ignored rows the softmax as their gradient instead of zeros.",
        some_ignored,
        _ignored_rows_get_softmax,
    )
    yield Fault(
        "gradient_missing_label_term",
        "The backward pass does not subtract the label from the softmax.",
        "any labelled row",
        partial(
            define,
            logarithms=partial(
                log_probabilities, axis=1, gradient=lambda g, y, axes: -f.exp(y) * f.total(g, axes)
            ),
        ),
    )
    yield Fault(
        "gradient_row_term",
        "The backward pass treats the normaliser as a constant, so the softmax term is missing.",
        "any labelled row",
        partial(define, logarithms=partial(log_probabilities, axis=1, gradient=lambda g, y, axes: g)),
    )
    yield Fault("ignore_index_ignored", "Ignored rows add to the loss.", some_ignored, _ignored_rows_scored)
    yield Fault(
        "ignored_rows_in_gradient",
        "The backward pass does not mask the ignored rows.",
        some_ignored,
        _gradient_of(_ignored_rows_scored),
    )
    if attrs.reduction == "mean":
        all_rows = partial(define, counted=lambda ignored: constant(float(ignored.size)))
        yield Fault(
            "ignored_rows_counted",
            "The mean is divided by all rows, the ignored ones included.",
            some_ignored,
            all_rows,
        )
        yield Fault(
            "gradient_not_divided",
            "The backward pass does not divide by the count.",
            "several rows",
            _gradient_of(partial(_with, reduction="sum")),
        )
    if attrs.reduction != "none":
        other = "sum" if attrs.reduction == "mean" else "mean"
        yield Fault(
            "wrong_reduction",
            f"The kernel takes the {other} instead of the {attrs.reduction}.",
            "several rows",
            with_attrs(define, reduction=other),
        )
    for fault in row_faults(True, inputs["logits"].shape[1]):
        yield dataclasses.replace(fault, define=fault.define and partial(_with_logarithms, fault.define))
    if attrs.label_smoothing:
        classes = inputs["logits"].shape[1]
        yield Fault(
            "label_smoothing_ignored",
            "Label smoothing is ignored.",
            "unequal logits",
            with_attrs(define, label_smoothing=0.0),
        )
        yield Fault(
            "label_smoothing_convention",
            "Label smoothing is spread over the C − 1 other classes instead of all C.",
            "a few classes",
            partial(
                define, smoothed=lambda log_p, picked: (f.total(log_p, (1,)) - picked) / max(classes - 1, 1)
            ),
        )


def _with_logarithms(log_softmax: Define, attrs: Attrs, logits: Value, labels: Value) -> Value:
    return define(attrs, logits, labels, logarithms=lambda x: only_output(log_softmax(AxisAttrs(axis=1), x)))


def _with(attrs: Attrs, reduction: str, **given: Value) -> Value:
    return define(attrs.changed(reduction=reduction), given["logits"], given["labels"])


def _ignored_rows_scored(attrs: Attrs, logits: Value, labels: Value) -> Value:
    """They count as labelled with `ignore_index`, or with class 0 if that is no class."""
    ignored = f.equal(labels.reshape(labels.size, 1), attrs.ignore_index)
    kept = f.total(f.where(ignored, 0.0, 1.0), (0,))
    return define(
        attrs, logits, f.where(labels < 0, 0, labels), mask=lambda _, losses: losses, counted=lambda _: kept
    )


def _ignored_rows_get_softmax(attrs: Attrs, logits: Value, labels: Value) -> Value:
    normaliser = f.total(f.stop_gradient(f.softmax(logits, 1)) * logits, (1,))
    return define(
        attrs,
        logits,
        labels,
        mask=lambda ignored, losses: f.where(
            ignored, differentiated_as(0.0 * normaliser, normaliser), losses
        ),
    )


OPS = [
    Op(
        "cross_entropy",
        "y = −(1 − s)·log_softmax(logits)[label] − s·mean(log_softmax(logits)) for each row, with s = "
        "label_smoothing. Ignored rows give 0, and the mean is over the others.",
        define,
        {"logits": (3, 4), "labels": np.array([2, 0, 3])},
        inputs=(Input("logits"), Input("labels", kind="integer")),
        attrs=Attrs,
        resolve=resolve,
        faults=faults,
    )
]
