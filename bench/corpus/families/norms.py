"""Layer, RMS and group normalisation."""

import jax
import jax.numpy as jnp
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as
from bench.corpus.draws import Draw
from bench.corpus.families import moments as m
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
    always,
    sums_in_16_bits,
)

SCALE_FAULTS = [
    Fault("backward_forgets_scale", "The gradient of x leaves out the scale."),
    Fault("scale_plus_one", "Multiplies by 1 + scale, another model's convention."),
]
OFFSET_BEFORE_SCALE = Fault("offset_before_scale", "The offset is added before scaling.")


def _affine(unit: Tensor, scale: Tensor | None, offset: Tensor | None, v: Variant) -> Tensor:
    if scale is None:
        return parts.affine(unit, None, offset)
    if v("offset_before_scale"):
        return parts.affine(unit, None, offset) * scale
    y = parts.affine(unit, 1 + scale if v("scale_plus_one") else scale, offset)
    if v("backward_forgets_scale"):
        return differentiated_as(y, unit + parts.affine(unit.detach(), scale, offset))
    return y


def _standardised(rows: Tensor, a: Attrs, v: Variant) -> Tensor:
    mean, variance = m.moments(rows, v)
    return m.standardise(rows, mean, m.inverse_deviation(variance, a.epsilon, v), v)


def layer_norm(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    rows = t.x.flatten(-1 if v("last_axis_only") else a.axis)
    return _affine(_standardised(rows, a, v).reshape(t.x.shape), t.scale, t.offset, v)


def rms_norm(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    rows = t.x.flatten(a.axis)
    if v("mean_subtracted"):
        rows = rows - rows.mean(-1, keepdim=True)
    unit = m.standardise(rows, None, m.inverse_deviation(m.mean_square(rows, v), a.epsilon, v), v)
    return _affine(unit.reshape(t.x.shape), t.scale, None, v)


def group_norm(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    x = parts.read_image(a, t.x, v)
    if v("groups_interleaved"):
        grouped = x.unflatten(1, (-1, a.groups)).transpose(1, 2)
        unit = _standardised(grouped.flatten(2), a, v).reshape(grouped.shape).transpose(1, 2)
    else:
        unit = _standardised(x.reshape(len(x), a.groups, -1), a, v)
    y = _affine(unit.reshape(x.shape), parts.per_channel(t.scale, x), parts.per_channel(t.offset, x), v)
    return parts.write_image(a, y, v)


def _draw_rms(d: Draw) -> Drawn:
    shape = d.shape(d.pick(2, 2, 3), long_axis=d.pick(0, -1))
    shape[-1] = max(shape[-1], 4)
    axis = len(shape) - (2 if len(shape) == 3 and d.chance(0.4) else 1)
    attrs = {"axis": axis, "epsilon": d.pick(1e-5, 1e-5, 1e-6, 1e-3)}
    return attrs, {"x": d.data(shape), "scale": d.maybe(d.normal(shape[axis:], 0.3, 1), 0.85)}


def _draw_layer(d: Draw) -> Drawn:
    attrs, inputs = _draw_rms(d)
    return attrs, {**inputs, "offset": d.maybe(d.normal(inputs["x"].shape[attrs["axis"] :], 0.5))}


def _draw_group(d: Draw) -> Drawn:
    shape, groups = d.shape(d.pick(3, 4, 4)), d.pick(1, 2, 3, 4)
    shape[1] = groups * max(shape[1] // groups, 2)
    data_format, x = parts.draw_image(d, shape)
    scale, offset = (
        (d.normal(shape[1:2], 0.3, 1), d.normal(shape[1:2], 0.5)) if d.chance(0.8) else (None, None)
    )
    attrs = {"groups": groups, "epsilon": d.pick(1e-5, 1e-6, 1e-3), "data_format": data_format}
    return attrs, {"x": x, "scale": scale, "offset": offset}


def _layer_rows(case: Case) -> Tensor:
    return case.first.flatten(case.attrs.axis)


def _group_rows(case: Case) -> Tensor:
    return parts.channels_first(case.attrs, case.first).reshape(len(case.first), case.attrs.groups, -1)


def _pytorch_group(a: Attrs, t: Inputs) -> Tensor:
    x = parts.channels_first(a, t.x).contiguous()
    return parts.in_format(a, F.group_norm(x, a.groups, t.scale, t.offset, a.epsilon))


def _jax_layer(a: Attrs, t: Inputs) -> jax.Array:
    axes = tuple(range(a.axis, t.x.ndim))
    mean, variance = jnp.mean(t.x, axes, keepdims=True), jnp.var(t.x, axes, keepdims=True)
    return parts.affine(jax.nn.standardize(t.x, axes, mean, variance, a.epsilon), t.scale, t.offset)


def _jax_rms(a: Attrs, t: Inputs) -> jax.Array:
    mean_square = jnp.mean(t.x * t.x, tuple(range(a.axis, t.x.ndim)), keepdims=True)
    return parts.affine(t.x * jax.lax.rsqrt(mean_square + a.epsilon), t.scale, None)


_SHARED = [*m.EPSILON_FAULTS, *m.SPREAD_FAULTS, *SCALE_FAULTS]
_CENTRED = [*_SHARED, *m.MEAN_FAULTS, OFFSET_BEFORE_SCALE]
OPS = [
    Op(
        "layer_norm",
        _draw_layer,
        layer_norm,
        Library(
            lambda a, t: F.layer_norm(t.x, t.x.shape[a.axis :], t.scale, t.offset, a.epsilon),
            breach=sums_in_16_bits("gradients.scale", "gradients.offset"),
        ),
        Library(_jax_layer, breach=sums_in_16_bits("gradients")),
        m.forms(_layer_rows, always),
        [*_CENTRED, Fault("last_axis_only", "Normalises the last axis alone, whatever `axis` says.")],
        cases=90,
    ),
    Op(
        "rms_norm",
        _draw_rms,
        rms_norm,
        Library(lambda a, t: F.rms_norm(t.x, t.x.shape[a.axis :], t.scale, a.epsilon)),
        Library(_jax_rms, breach=sums_in_16_bits("gradients")),
        [Form("closed_form_backward", lambda case: bool(case.grad_outputs))],
        [*_SHARED, Fault("mean_subtracted", "Subtracts the mean, as layer norm does.")],
    ),
    Op(
        "group_norm",
        _draw_group,
        group_norm,
        Library(_pytorch_group),
        None,
        m.forms(_group_rows, always),
        [
            *_CENTRED,
            parts.FORMAT_MISREAD,
            Fault("groups_interleaved", "Channel c is put in group c mod groups."),
        ],
    ),
]
