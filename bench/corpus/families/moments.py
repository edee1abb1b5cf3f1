"""Standardising, as every normalisation does it, with its accepted forms and its bugs."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as, with_gradient
from bench.corpus.families import parts
from bench.corpus.records import Breach, Case, Fault, Form, Variant

EPSILON_FAULTS = [
    Fault("epsilon_outside_root", "Divides by sqrt(variance) + epsilon."),
    Fault("epsilon_omitted", "Epsilon is left out."),
    Fault(
        "epsilon_hard_coded", "A fixed epsilon is used in place of the attribute.", (1e-3, 1e-5, 1e-6, 1e-12)
    ),
    Fault("epsilon_as_floor", "Uses max(variance, epsilon) in place of their sum."),
    Fault("rsqrt_estimate", "The hardware's 12-bit estimate of rsqrt is not refined."),
]
SPREAD_FAULTS = [
    Fault("bessel_in_normalisation", "Normalises with a variance over n − 1."),
    Fault("backward_misses_variance_term", "The backward pass treats the variance as a constant."),
    Fault("squares_overflow_float16", "Squares are held in float16, where they overflow."),
    Fault("count_includes_padding", "Statistics divide by the length rounded up to a whole block.", (8, 32)),
]
MEAN_FAULTS = [
    Fault("backward_misses_mean_term", "The backward pass treats the mean as a constant."),
    Fault("backward_misses_both_terms", "The backward pass treats mean and variance as constants."),
    Fault("variance_not_centred", "The mean square stands in for the variance."),
]
ONE_PASS = Fault("one_pass_variance", "The variance is E[x²] − E[x]², which cancels on these inputs.")


def cancels(rows: Callable[[Case], Tensor]) -> Breach:
    """A one-pass variance loses digits where some row's mean square is over four times its variance."""

    def breach(case: Case) -> Fault | None:
        x = rows(case).double()
        lost = x.square().mean(-1) > 4 * (x.var(-1, correction=0) + case.attrs.epsilon)
        return ONE_PASS if lost.any() else None

    return breach


def forms(rows: Callable[[Case], Tensor], applies: Callable[[Case], bool]) -> list[Form]:
    return [
        Form("welford", applies),
        Form("one_pass", applies, cancels(rows)),
        Form("closed_form_backward", lambda case: applies(case) and bool(case.grad_outputs)),
    ]


def _welford(x: Tensor) -> tuple[Tensor, Tensor]:
    """Merges the running moments of chunks, as parallel kernels do."""
    count, mean, squares = 0, 0.0, 0.0
    for chunk in x.split(math.ceil(x.shape[-1] / 24), -1):
        size, chunk_mean = chunk.shape[-1], chunk.mean(-1, keepdim=True)
        delta, share = chunk_mean - mean, size / (count + size)
        squares = (
            squares + (chunk - chunk_mean).square().sum(-1, keepdim=True) + delta * delta * (count * share)
        )
        count, mean = count + size, mean + delta * share
    return mean, squares / count


def mean_square(x: Tensor, v: Variant) -> Tensor:
    squares, n = x * x, x.shape[-1]
    if v("squares_overflow_float16"):
        squares = parts.overflow_float16(squares)
    result = squares.mean(-1, keepdim=True)
    if v("bessel_in_normalisation"):
        return result * (n / max(n - 1, 1))
    if v("count_includes_padding"):
        return result * (n / (n + -n % v.amount))
    return result.detach() if v("backward_misses_variance_term", "backward_misses_both_terms") else result


def moments(x: Tensor, v: Variant) -> tuple[Tensor, Tensor]:
    """Mean and biased variance over the last axis."""
    mean = x.mean(-1, keepdim=True)
    if v("backward_misses_mean_term", "backward_misses_both_terms"):
        mean = mean.detach()
    if v("count_includes_padding"):
        mean = mean * (x.shape[-1] / (x.shape[-1] + -x.shape[-1] % v.amount))
    variance = mean_square(x if v("variance_not_centred") else x - mean, v)
    with torch.no_grad():
        other: Sequence[Tensor] = ()
        if v("welford"):
            other = _welford(x)
        elif v("one_pass"):
            other = mean, (mean_square(x, v) - mean * mean).clamp(min=0)
    # Kernels with these forward passes still have the usual backward pass.
    return (
        (differentiated_as(other[0], mean), differentiated_as(other[1], variance))
        if other
        else (mean, variance)
    )


def inverse_deviation(variance: Tensor, epsilon: float, v: Variant) -> Tensor:
    if v("epsilon_outside_root"):
        return 1 / (variance.sqrt() + epsilon)
    if v("epsilon_as_floor"):
        return variance.clamp(min=epsilon).rsqrt()
    result = (
        variance + (0.0 if v("epsilon_omitted") else v.amount if v("epsilon_hard_coded") else epsilon)
    ).rsqrt()
    if v("rsqrt_estimate"):
        fraction, exponent = result.detach().frexp()
        return differentiated_as(torch.ldexp((fraction * 4096).round() / 4096, exponent), result)
    return result


def standardise(x: Tensor, mean: Tensor | None, rstd: Tensor, v: Variant) -> Tensor:
    """For statistics of `x`'s own last axis. RMS norm has no mean."""
    unit = (x if mean is None else x - mean) * rstd
    if not v("closed_form_backward"):
        return unit

    def backward(dy: Tensor) -> Tensor:
        saved = v.stored(unit)
        centred = dy if mean is None else dy - dy.mean(-1, keepdim=True)
        return rstd * (centred - saved * (dy * saved).mean(-1, keepdim=True))

    return with_gradient(unit, x, backward)
