"""What every normalisation shares: statistics, the inverse deviation, scale and offset, and their faults."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.op import Define, Fault, Inputs
from opverify.ops.variations import GUARDS, differentiated_as, padded_lengths, with_attrs

SMALL_SPREAD = "inputs whose variance is near epsilon"
FEW_VALUES = "a few values for each statistic"


@dataclass(frozen=True)
class Steps:
    """The steps of a normalisation, each of which a fault may replace."""

    mean: Callable[[Value, f.Axes], Value] = f.mean
    variance: Callable[[Value, Value, f.Axes], Value] = lambda x, centred, axes: f.mean(
        f.square(centred), axes
    )
    inverse_deviation: Callable[[Value, float], Value] = lambda variance, epsilon: f.rsqrt(
        f.positive(variance + epsilon)
    )
    scaled: Callable[[Value, Value, Value], Value] = lambda centred, inverse, scale: centred * inverse * scale

    shifted: Callable[[Value, Value | None, Value], Value] = lambda y, scale, offset: y + offset

    def statistics(self, x: Value, axes: f.Axes) -> tuple[Value, Value, Value]:
        """The mean, `x` less the mean, and the biased variance."""
        mean = f.statistic(self.mean(x, axes), as_is=True)
        centred = x - mean
        # The variance's gradient through the mean is a sum of centred values, which is zero, and no kernel
        # takes it.
        return mean, centred, self.variance(x, differentiated_as(centred, x), axes)

    def normalise(
        self,
        centred: Value,
        mean: Value | None,
        variance: Value,
        epsilon: float,
        scale: Value | None,
        offset: Value | None,
    ) -> Value:
        if mean is not None:  # the folded form a·x + b rounds a·x, a·mean and b
            centred = f.allow(centred, 1.5 * mean)
            offset = offset and f.allow(offset, offset)
        inverse = f.statistic(self.inverse_deviation(variance, epsilon))
        y = centred * inverse if scale is None else self.scaled(centred, inverse, scale)
        return y if offset is None else self.shifted(y, scale, offset)


RIGHT = Steps()


def _biased(x: Value, centred: Value, axes: f.Axes) -> Value:
    return RIGHT.variance(x, centred, axes)


def _fixed_variance(x: Value, centred: Value, axes: f.Axes) -> Value:
    return f.stop_gradient(_biased(x, centred, axes))


def _fixed_mean(x: Value, axes: f.Axes) -> Value:
    return f.stop_gradient(f.mean(x, axes))


def _mean_over(count: int, x: Value, axes: f.Axes) -> Value:
    return f.total(x, axes) / count


def _variance_over(count: int, x: Value, centred: Value, axes: f.Axes) -> Value:
    return _mean_over(count, f.square(centred), axes)


def _in_gradient(right: Callable[..., Value], over: Callable[..., Value], count: int, *given: Any) -> Value:
    return differentiated_as(right(*given), over(count, *given))


def _varied(define: Define, cause: str, explanation: str, revealed_by: str, steps: Steps) -> Fault:
    return Fault(
        cause, explanation, revealed_by, partial(define, steps=steps), unstable=cause == "one_pass_variance"
    )


def scaling_faults(define: Define, epsilon: float, inputs: Inputs) -> Iterator[Fault]:
    """Faults in what is done with the statistics."""
    varied = partial(_varied, define)
    yield varied(
        "epsilon_outside_sqrt",
        "Epsilon is added after the square root instead of inside it.",
        SMALL_SPREAD,
        Steps(inverse_deviation=lambda variance, epsilon: 1.0 / (f.sqrt(variance) + epsilon)),
    )
    if epsilon:
        yield Fault("epsilon_omitted", "Epsilon is left out.", SMALL_SPREAD, with_attrs(define, epsilon=0.0))
    for other in sorted(
        {float(f"{e:.3g}") for e in (*GUARDS, 0.01, 0.1, 2 * epsilon, 10 * epsilon, 100 * epsilon)}
    ):
        if other and abs(other - epsilon) > epsilon / 100:
            explanation = f"Epsilon is {other:g} instead of {epsilon:g}."
            yield Fault("epsilon_wrong", explanation, SMALL_SPREAD, with_attrs(define, epsilon=other))
    yield varied(
        "epsilon_as_floor",
        "Epsilon is used as a floor under the variance instead of being added to it.",
        SMALL_SPREAD,
        Steps(inverse_deviation=lambda v, epsilon: f.rsqrt(f.where(v < epsilon, epsilon, v))),
    )
    yield varied(
        "square_root_omitted",
        "The input is divided by the variance instead of by its square root.",
        "a variance far from 1",
        Steps(inverse_deviation=lambda variance, epsilon: 1.0 / (variance + epsilon)),
    )
    if "scale" not in inputs:
        return
    if "offset" in inputs:
        yield varied(
            "offset_before_scale",
            "The offset is added before the scale is applied instead of after.",
            "a scale far from 1 and a non-zero offset",
            Steps(shifted=lambda y, scale, offset: y + offset * (scale or 1.0)),
        )
    yield varied(
        "scale_missing_in_gradient",
        "The backward pass leaves the scale out of the input's gradient.",
        "a scale far from 1",
        Steps(scaled=lambda c, r, s: differentiated_as(c * r * s, c * r + f.stop_gradient(c * r) * s)),
    )
    yield varied(
        "scale_gradient_not_normalised",
        "The scale's gradient sums dy·(x − mean) without the inverse deviation.",
        "a variance far from 1",
        Steps(
            scaled=lambda c, r, s: differentiated_as(
                c * r * s, c * r * f.stop_gradient(s) + f.stop_gradient(c) * s
            )
        ),
    )
    yield varied(
        "scale_plus_one",
        "The input is multiplied by 1 + scale instead of by scale.",
        "varied inputs",
        Steps(scaled=lambda centred, inverse, scale: centred * inverse * (1.0 + scale)),
    )


def statistics_faults(define: Define, count: int, centres: bool = True) -> Iterator[Fault]:
    """Faults in taking statistics from the input, and in the gradient through them."""
    varied = partial(_varied, define)
    bessel, short_mean = (partial(step, max(count - 1, 1)) for step in (_variance_over, _mean_over))
    correlated = "an upstream gradient that is neither constant nor zero-mean"
    yield varied(
        "bessel_correction",
        "The variance that normalises is divided by n − 1 (Bessel's correction) instead of by n.",
        FEW_VALUES,
        Steps(variance=bessel),
    )
    for padded in padded_lengths(count)[:5]:
        yield varied(
            "wrong_count",
            f"The statistics are divided by the padded length {padded} instead of by {count}.",
            "a short row of an odd length",
            Steps(partial(_mean_over, padded), partial(_variance_over, padded)),
        )
    yield varied(
        "gradient_missing_variance_term",
        "The backward pass treats the variance as a constant, so the term x̂·mean(dy·x̂) is missing.",
        correlated,
        Steps(variance=_fixed_variance),
    )
    for wrong in (max(count - 1, 1), *padded_lengths(count)[:2]):
        yield varied(
            "wrong_count_in_gradient",
            f"The backward pass divides its sums by {wrong} instead of by {count}.",
            FEW_VALUES,
            Steps(
                partial(_in_gradient, f.mean, _mean_over, wrong),
                partial(_in_gradient, _biased, _variance_over, wrong),
            ),
        )
    if not centres:
        return
    yield varied(
        "gradient_missing_mean_term",
        "The backward pass treats the mean as a constant, so the term mean(dy) is missing.",
        correlated,
        Steps(mean=_fixed_mean),
    )
    yield varied(
        "frozen_gradient_when_training",
        "The backward pass treats mean and variance as constants, as the frozen formula does, so both "
        "their terms are missing.",
        correlated,
        Steps(mean=_fixed_mean, variance=_fixed_variance),
    )
    yield varied(
        "mean_divides_by_n_minus_1",
        "The mean is divided by n − 1.",
        FEW_VALUES,
        Steps(mean=short_mean),
    )
    shifted = "inputs whose mean is far larger than their spread"
    yield varied(
        "mean_not_subtracted",
        "The mean is not subtracted, as in RMS norm.",
        shifted,
        Steps(mean=lambda x, axes: 0.0 * f.mean(x, axes)),
    )
    yield varied(
        "variance_not_centred",
        "The variance is the mean of x² rather than of (x − mean)².",
        shifted,
        Steps(variance=lambda x, centred, axes: f.mean(f.square(x), axes)),
    )
    yield varied(
        "one_pass_variance",
        "The variance is taken in one pass as E[x²] − E[x]², which cancels when the mean is large beside "
        "the spread.",
        shifted,
        Steps(
            variance=lambda x, centred, axes: f.mean(f.square(x), axes) - f.square(f.mean(x, axes)),
            inverse_deviation=lambda variance, epsilon: f.rsqrt(variance + epsilon),
        ),
    )
