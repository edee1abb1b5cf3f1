"""Reductions and global pools, in floats and quantised."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import torch
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as, through
from bench.corpus.draws import Draw
from bench.corpus.families import parts
from bench.corpus.records import Attrs, Case, Drawn, Fault, Form, Inputs, Library, Op, Variant

Plan = Callable[[Attrs, int], tuple[str, tuple[int, ...]]]
"""The kind of reduction and its axes, from the attributes and the rank."""


def _fixed_point(total: Tensor, multiplier: float) -> Tensor:
    """A 31-bit multiplier whose product is rounded to six fractional bits, then to none."""
    fraction, exponent = math.frexp(multiplier)
    shift = 31 - exponent - 6
    product = (total * round(fraction * 2**31) + (1 << shift - 1)) >> shift
    return product.sign() * ((product.abs() + 32) >> 6)


def _quantised(x: Tensor, kind: str, q: Attrs, v: Variant) -> Tensor:
    """Not yet rounded, except by the variants that do their own rounding."""
    total = (x.long() - (0 if v("input_zero_point_ignored") else q.input_zero_point)).sum(-1)
    if v("int16_accumulator"):
        total = total.short().long()
    multiplier = q.input_scale / q.output_scale / (x.shape[-1] if kind == "mean" else 1)
    wide = torch.float64 if v.storage == torch.float64 else torch.float32
    y = (_fixed_point(total, multiplier) if v("fixed_point") else total.to(wide) * multiplier).to(wide)
    y = y + (0 if v("output_zero_point_ignored") else q.output_zero_point)
    if v("requantisation_truncates"):
        y = y.trunc()
    limits = torch.iinfo(x.dtype)
    if v("requantisation_wraps"):
        return (y.round() - limits.min) % 256 + limits.min
    return y.clamp(limits.min, limits.max)


def _reduced(x: Tensor, kind: str, v: Variant) -> Tensor:
    n = x.shape[-1]
    if v("last_term_dropped") and n > 1:
        x = x[..., :-1]
    if kind in ("max", "min"):
        sign = 1 if kind == "max" else -1
        return sign * parts.maximum_of(sign * x, v, shares_ties=not v("first_of_ties"))
    if v("first_term_twice"):
        x = torch.cat([x[..., :1], x], -1)
    if v("nan_skipped"):
        x = x.masked_fill(x.isnan(), 0)
    if kind == "sum":
        return x.sum(-1)
    if v("scaled_terms"):
        return (x * (1 / n)).sum(-1)
    if v("sum_overflows_float16"):
        return x.mean(-1).masked_fill(through(torch.float16)(x.sum(-1)).isinf(), math.inf)
    if v("backward_not_divided"):
        return differentiated_as(x.mean(-1), x.sum(-1))
    divisor = (
        max(n - 1, 1) if v("mean_over_n_minus_1") else n + -n % v.amount if v("mean_over_padded_n") else n
    )
    return x.mean(-1) if divisor == x.shape[-1] else x.sum(-1) / divisor


def _formula(plan: Plan) -> Callable[[Attrs, Inputs, Variant], Tensor]:
    def formula(a: Attrs, t: Inputs, v: Variant) -> Tensor:
        kind, axes = plan(a, t.x.ndim)
        x = parts.in_format(a, parts.read_image(a, t.x, v)) if v("data_format_misread") else t.x
        rows = x.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes)) if axes else x[..., None]
        y = _quantised(rows, kind, a.quantization, v) if a.quantization else _reduced(rows, kind, v)
        return y.reshape([1 if axis in axes else n for axis, n in enumerate(x.shape)]) if a.keepdims else y

    return formula


def _inputs(d: Draw, attrs: dict[str, Any], x: Tensor, plan: Plan) -> Drawn:
    attrs |= {"keepdims": d.chance(0.3), "quantization": None}
    kind, axes = plan(SimpleNamespace(**attrs), x.ndim)
    if kind in ("max", "min"):
        return attrs, {"x": d.with_nan(x.round() if d.chance(0.25) else x, 0.2)}
    if not d.chance(0.2):
        return attrs, {"x": d.with_nan(x, 0.05)}
    dtype = d.pick(torch.int8, torch.uint8)
    low, scale = torch.iinfo(dtype).min, d.magnitude(0.005, 0.5)
    zero_point = low + d.integer(90, 160)
    codes = (x.double() * (127 / x.double().abs().max()) + zero_point).round().clamp(low, low + 255)
    real = (codes - zero_point).sum(axes) / (math.prod(x.shape[i] for i in axes) if kind == "mean" else 1)
    attrs["quantization"] = SimpleNamespace(
        input_scale=scale,
        input_zero_point=zero_point,
        output_scale=scale * max(float(real.abs().max()), 1) / d.magnitude(30, 200),
        output_zero_point=low + d.integer(100, 150),
    )
    return attrs, {"x": codes.to(dtype)}


def _draw_reduce(d: Draw, plan: Plan) -> Drawn:
    rank = d.pick(1, 2, 2, 3, 3, 4)
    axes = tuple(
        sorted(int(axis) for axis in d.rng.choice(rank, d.integer(1, max(rank - 1, 1)), replace=False))
    )
    attrs = {"kind": d.pick("sum", "sum", "mean", "mean", "max", "min"), "axes": axes}
    return _inputs(d, attrs, d.data(d.shape(rank, axes[0])), plan)


def _draw_pool(d: Draw, plan: Plan) -> Drawn:
    data_format, x = parts.draw_image(d, d.shape(d.pick(3, 4, 4, 5)))
    return _inputs(d, {"data_format": data_format}, x, plan)


def _pool(kind: str) -> Plan:
    return lambda a, rank: (kind, tuple(range(1, rank - 1) if a.data_format == "NHWC" else range(2, rank)))


def _is_float(case: Case) -> bool:
    return case.dtype.is_floating_point


FAULTS = [
    Fault("last_term_dropped", "The loop ends one term early."),
    Fault("first_term_twice", "The accumulator starts at the first term, which is then added again."),
    Fault("nan_skipped", "NaN terms are skipped."),
    Fault("sum_overflows_float16", "A mean's sum is held in float16, where it overflows."),
    Fault("backward_not_divided", "A mean's gradient is not divided by the count."),
    Fault("mean_over_n_minus_1", "A mean divides by n − 1."),
    Fault("mean_over_padded_n", "A mean divides by the count rounded up to a whole block.", (4, 32)),
    Fault("input_zero_point_ignored", "The input's zero point is not subtracted."),
    Fault("output_zero_point_ignored", "The output's zero point is not added."),
    Fault("int16_accumulator", "Quantised terms are summed in 16 bits, which wrap."),
    Fault("requantisation_truncates", "Requantisation truncates instead of rounding."),
    Fault("requantisation_wraps", "Requantisation wraps instead of saturating."),
]


def _op(name: str, plan: Plan, draw: Callable[[Draw, Plan], Drawn], faults: list[Fault], cases: int) -> Op:
    def call(library: Any, a: Attrs, t: Inputs) -> Any:
        kind, axes = plan(a, t.x.ndim)
        function = {"max": "amax", "min": "amin"}.get(kind, kind)
        return getattr(library, function)(t.x, axes, keepdims=a.keepdims)

    def is_kind(*kinds: str) -> Callable[[Case], bool]:
        return lambda case: _is_float(case) and plan(case.attrs, case.first.ndim)[0] in kinds

    return Op(
        name,
        lambda d: draw(d, plan),
        _formula(plan),
        Library(lambda a, t: call(torch, a, t), _is_float),
        Library(lambda a, t: call(jnp, a, t), _is_float),
        [
            Form("fixed_point", lambda case: not _is_float(case)),
            Form("scaled_terms", is_kind("mean")),
            Form("first_of_ties", is_kind("max", "min")),
        ],
        [*FAULTS, *faults],
        cases,
        long_share=0.12,
    )


OPS = [
    _op("reduce", lambda a, rank: (a.kind, a.axes), _draw_reduce, parts.MAXIMUM_FAULTS, 120),
    _op("global_avg_pool", _pool("mean"), _draw_pool, [parts.FORMAT_MISREAD], 42),
    _op("global_sum_pool", _pool("sum"), _draw_pool, [parts.FORMAT_MISREAD], 24),
]
