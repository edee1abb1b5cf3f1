"""Softmax and its logarithm."""

from collections.abc import Callable, Iterator
from functools import partial

from opverify.numerics import functions as f
from opverify.numerics.faulty import Overflowing, not_rescaled
from opverify.numerics.graph import Value
from opverify.ops.checks import AxisAttrs, resolve_axis
from opverify.ops.op import Define, Fault, Inputs, Op
from opverify.ops.variations import BLOCKS, GUARDS, other_axes, padded_lengths

LARGE = "logits of 100 or more"
NORMALISER_LIMIT = 16.0
"""Kernels may take x − logsumexp(x) while it loses no more digits than a normaliser of this size does."""

GradientRule = Callable[[Value, Value, f.Axes], Value]
"""The input's gradient from the upstream one and the output."""


def softmax(attrs: AxisAttrs, x: Value) -> Value:
    return f.softmax(x, attrs.axis)


def row_peak(x: Value, axis: int) -> Value:
    return f.stop_gradient(f.largest(x, (axis,))) if x.shape[axis] else x


def log_probabilities(
    x: Value,
    axis: int,
    *,
    in_accumulator: bool = False,
    gradient: GradientRule = lambda g, y, axes: g - f.exp(y) * f.total(g, axes),
) -> Value:
    """With `in_accumulator`, x − logsumexp(x) is accepted at any size, in the accumulator's precision."""
    peak = row_peak(x, axis)
    shifted = x - peak
    logarithm = f.log(f.total(f.exp(shifted), (axis,)))
    normaliser = f.absolute(peak + logarithm)
    y = f.allow(shifted - logarithm, f.where(normaliser < NORMALISER_LIMIT, normaliser, NORMALISER_LIMIT))
    y = f.allow(y, normaliser, in_accumulator=True) if in_accumulator else y
    return f.with_gradient(y, [x], lambda g, saved: [gradient(g, saved(y), (axis,))])


def log_softmax(attrs: AxisAttrs, x: Value) -> Value:
    return log_probabilities(x, attrs.axis)


def unshifted(x: Value, axis: int, epsilon: float = 0.0) -> Value:
    return f.exp(x) / (f.total(f.exp(x), (axis,)) + epsilon)


def max_not_subtracted(define: Define) -> Fault:
    explanation = "The row's maximum is not subtracted, so exp overflows or underflows."
    return Fault("max_not_subtracted", explanation, LARGE, define, partial(Overflowing, "float32"))


def online_faults(define: Define, length: int, stale_sum: bool = True) -> Iterator[Fault]:
    """For a definition that calls `f.softmax` on rows of this length."""
    for block in (block for block in BLOCKS if block < length):
        yield Fault(
            "online_softmax_not_rescaled",
            f"In an online softmax over blocks of {block}, the running {'sum' if stale_sum else 'output'} "
            "is not rescaled when the maximum rises.",
            "long rows whose maximum comes late",
            define,
            partial(not_rescaled, block, stale_sum),
        )


def _softmax_with(gradient: GradientRule, attrs: AxisAttrs, x: Value) -> Value:
    y = softmax(attrs, x)
    return f.with_gradient(y, [x], lambda g, saved: [gradient(g, y, (attrs.axis,))])


def _padded(logarithm: bool, extra: int, attrs: AxisAttrs, x: Value) -> Value:
    widths = [(0, extra if axis == attrs.axis else 0) for axis in range(x.ndim)]
    return (log_softmax if logarithm else softmax)(attrs, f.pad(x, widths))[tuple(map(slice, x.shape))]


def row_faults(logarithm: bool, n: int) -> Iterator[Fault]:
    """Faults in normalising rows of length `n`, to probabilities or to their logarithms."""

    def finish(p: Value) -> Value:
        return f.log(p) if logarithm else p

    def guarded(epsilon: float, attrs: AxisAttrs, x: Value) -> Value:
        return finish(unshifted(x - row_peak(x, attrs.axis), attrs.axis, epsilon))

    def plain(attrs: AxisAttrs, x: Value) -> Value:
        return x - f.log(f.total(f.exp(x), (attrs.axis,))) if logarithm else unshifted(x, attrs.axis)

    yield max_not_subtracted(plain)
    for epsilon in GUARDS[3:]:
        yield Fault(
            "epsilon_in_denominator",
            f"An epsilon of {epsilon:g} is added to the denominator.",
            "float32 tensors",
            partial(guarded, epsilon),
        )
    for padded in padded_lengths(n):
        explanation = f"The row is padded to {padded} with zeros instead of −∞, which enter the denominator."
        yield Fault(
            "padding_not_masked",
            explanation,
            "small or negative logits",
            partial(_padded, logarithm, padded - n),
        )
    yield from online_faults(lambda attrs, x: finish(softmax(attrs, x)), n)
    if logarithm:
        for epsilon in (0.0, 1e-12, 1e-9, 1e-8, 1e-7, 1e-6):
            guard = f" plus {epsilon:g}" if epsilon else ""
            yield Fault(
                "log_of_softmax",
                f"The logarithm is taken of the probabilities{guard}, which loses the small ones.",
                "logits that lie 100 or more apart",
                partial(_log_of_softmax, epsilon),
                partial(Overflowing, "float32"),
            )


def _log_of_softmax(epsilon: float, attrs: AxisAttrs, x: Value) -> Value:
    return f.log(softmax(attrs, x) + epsilon)


def softmax_faults(attrs: AxisAttrs, inputs: Inputs) -> Iterator[Fault]:
    rules: dict[str, GradientRule] = {
        "The backward pass lacks the term y·Σ(dy·y).": lambda g, y, axes: y * g,
        "The backward pass keeps only the Jacobian's diagonal, y·(1 − y).": lambda g, y, axes: (
            g * y * (1.0 - y)
        ),
        "The backward pass subtracts Σdy instead of Σ(dy·y).": lambda g, y, axes: y * (g - f.total(g, axes)),
    }
    for explanation, rule in rules.items():
        yield Fault(
            "gradient_row_term", explanation, "an upstream gradient that varies", partial(_softmax_with, rule)
        )
    yield from other_axes(softmax, attrs.axis, inputs["x"].ndim)
    yield from row_faults(False, inputs["x"].shape[attrs.axis])


def _log_softmax_with(gradient: GradientRule, attrs: AxisAttrs, x: Value) -> Value:
    return log_probabilities(x, attrs.axis, gradient=gradient)


def log_softmax_faults(attrs: AxisAttrs, inputs: Inputs) -> Iterator[Fault]:
    rules: dict[str, GradientRule] = {
        "The backward pass lacks the term exp(y)·Σdy.": lambda g, y, axes: g,
        "The backward pass multiplies Σdy by y instead of by exp(y).": lambda g, y, axes: (
            g - y * f.total(g, axes)
        ),
        "The backward pass multiplies exp(y) by dy instead of by Σdy.": lambda g, y, axes: g - f.exp(y) * g,
        "The backward pass uses softmax's formula.": lambda g, y, axes: (
            f.exp(y) * (g - f.total(g * f.exp(y), axes))
        ),
    }
    for explanation, rule in rules.items():
        yield Fault(
            "gradient_row_term",
            explanation,
            "an upstream gradient that varies",
            partial(_log_softmax_with, rule),
        )
    yield from other_axes(log_softmax, attrs.axis, inputs["x"].ndim)
    yield from row_faults(True, inputs["x"].shape[attrs.axis])
    yield Fault(
        "normaliser_absorbed",
        "The log-normaliser is added to the large maximum before it is subtracted, so it rounds away.",
        "logits of 10,000 or more that lie close together",
        lambda attrs, x: f.allow(log_softmax(attrs, x), row_peak(x, attrs.axis)),
        unstable=True,
    )


OPS = [
    Op(
        "softmax",
        "y = exp(x)/Σexp(x) along `axis`.",
        softmax,
        {"x": (2, 5)},
        attrs=AxisAttrs,
        resolve=resolve_axis,
        faults=softmax_faults,
        working_set=14,
    ),
    Op(
        "log_softmax",
        "y = x − log Σexp(x) along `axis`.",
        log_softmax,
        {"x": (2, 5)},
        attrs=AxisAttrs,
        resolve=resolve_axis,
        faults=log_softmax_faults,
    ),
]
