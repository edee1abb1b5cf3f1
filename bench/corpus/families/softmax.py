"""Softmax and its logarithm."""

import math
from collections.abc import Callable

import jax
import torch
from torch import Tensor

from bench.corpus.arithmetic import with_gradient
from bench.corpus.draws import Draw
from bench.corpus.families import parts
from bench.corpus.records import (
    Attrs,
    Case,
    Drawn,
    Fault,
    Form,
    Inputs,
    Library,
    Op,
    Variant,
    sums_in_16_bits,
)

NORMALISER_FAULTS = [
    parts.SHORT_LOG2E,
    Fault("maximum_not_subtracted", "The maximum is not subtracted, so exp overflows or vanishes."),
    Fault(
        "online_sum_not_rescaled",
        "The running sum is not rescaled when the running maximum rises.",
        form="online",
    ),
    Fault("padding_lanes_counted", "Lanes past the row's end hold 0, not minus infinity.", (8, 32)),
    Fault("epsilon_in_denominator", "An epsilon is added to the sum of exponentials.", (1e-3, 1e-5)),
    Fault("backward_misses_sum_term", "The backward pass treats the normaliser as a constant."),
]
NORMALISER_FORMS = [Form("exp2"), Form("online")]


def _online(x: Tensor, v: Variant) -> Tensor:
    peak, total = torch.full_like(x[..., :1], torch.finfo(x.dtype).min), 0.0
    for block in x.split(max(4, x.shape[-1] // 16), -1):
        new_peak = peak.maximum(block.detach().amax(-1, keepdim=True))
        total = total if v("online_sum_not_rescaled") else total * (peak - new_peak).exp()
        peak, total = new_peak, total + (block - new_peak).exp().sum(-1, keepdim=True)
    return total


def shifted_and_total(x: Tensor, v: Variant) -> tuple[Tensor, Tensor]:
    """`x` less its maximum over the last axis, and the sum of that's exponentials."""
    row = parts.pad(x, [(0, -x.shape[-1] % v.amount)]) if v("padding_lanes_counted") else x
    if not v("maximum_not_subtracted"):
        row = row - row.detach().amax(-1, keepdim=True)
    total = (
        _online(x, v)
        if v("online", "online_sum_not_rescaled")
        else parts.exp_of(v)(row).sum(-1, keepdim=True)
    )
    total = total + v.amount if v("epsilon_in_denominator") else total
    return row[..., : x.shape[-1]], total.detach() if v("backward_misses_sum_term") else total


def probabilities(x: Tensor, v: Variant) -> Tensor:
    shifted, total = shifted_and_total(x, v)
    y = parts.exp_of(v)(shifted) / total
    if v("backward_diagonal_only"):
        return with_gradient(y, x, lambda dy: dy * y * (1 - y))
    if v("closed_form_backward"):
        saved = v.stored(y)
        return with_gradient(y, x, lambda dy: saved * (dy - (dy * saved).sum(-1, keepdim=True)))
    return y


def log_probabilities(x: Tensor, v: Variant) -> Tensor:
    if v("log_of_softmax"):
        return (probabilities(x, v) + v.amount).log()
    shifted, total = shifted_and_total(x, v)
    y = shifted - total.log()
    if v("closed_form_backward"):
        return with_gradient(y, x, lambda dy: dy - v.stored(y).exp() * dy.sum(-1, keepdim=True))
    return y


def _along_axis(function: Callable[[Tensor, Variant], Tensor]) -> Callable[[Attrs, Inputs, Variant], Tensor]:
    def formula(a: Attrs, t: Inputs, v: Variant) -> Tensor:
        axis = -1 if v("axis_ignored") else a.axis
        return function(t.x.movedim(axis, -1), v).movedim(-1, axis)

    return formula


def _draw(d: Draw, masked_share: float) -> Drawn:
    rank = d.pick(2, 2, 3)
    axis = d.pick(rank - 1, rank - 1, d.integer(0, rank - 1))
    shape = d.shape(rank, axis)
    shape[axis] += 1
    x = d.data(shape)
    if d.chance(masked_share):
        x = x.masked_fill(d.flags(shape, 0.3).index_fill(axis, torch.tensor(0), False), -math.inf)
    return {"axis": axis}, {"x": x}


def _along_rows(case: Case) -> bool:
    return case.attrs.axis == case.first.ndim - 1


LOG_OF_SOFTMAX = Fault("log_of_softmax", "Takes the log of probabilities, plus this epsilon.", (0.0, 1e-7))
SAVED_OUTPUT = Form("closed_form_backward", lambda case: bool(case.grad_outputs))
_FAULTS = [*NORMALISER_FAULTS, Fault("axis_ignored", "The last axis is used, whatever `axis` says.")]
OPS = [
    Op(
        "softmax",
        lambda d: _draw(d, 0.15),
        _along_axis(probabilities),
        # On the CPU, across rows, it stores the exponentials before it divides them.
        Library(
            lambda a, t: t.x.softmax(a.axis),
            stepwise=lambda case: case.first.is_cpu and not _along_rows(case),
        ),
        Library(lambda a, t: jax.nn.softmax(t.x, a.axis), breach=sums_in_16_bits("gradients")),
        [*NORMALISER_FORMS, SAVED_OUTPUT],
        [*_FAULTS, Fault("backward_diagonal_only", "The backward pass uses only the Jacobian's diagonal.")],
        long_share=0.08,
    ),
    Op(
        "log_softmax",
        lambda d: _draw(d, 0),
        _along_axis(log_probabilities),
        # On the CPU, along rows, it rounds the sum of exponentials and its logarithm.
        Library(
            lambda a, t: t.x.log_softmax(a.axis),
            stepwise=lambda case: case.first.is_cpu and _along_rows(case),
        ),
        Library(lambda a, t: jax.nn.log_softmax(t.x, a.axis), breach=sums_in_16_bits("gradients")),
        [*NORMALISER_FORMS, SAVED_OUTPUT],
        [*_FAULTS, LOG_OF_SOFTMAX],
        cases=42,
        long_share=0.08,
    ),
]
