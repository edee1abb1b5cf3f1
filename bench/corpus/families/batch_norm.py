"""Batch normalisation, in training and frozen."""

from typing import Any

import jax
import jax.numpy as jnp
import torch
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
    Tensors,
    Variant,
    sums_in_16_bits,
)


def _running(a: Attrs, t: Inputs, mean: Any, variance: Any, n: int, v: Variant) -> dict[str, Any]:
    variance = variance if v("running_variance_biased") else variance * (n / max(n - 1, 1))
    batch = {"running_mean": mean.reshape(-1), "running_variance": variance.reshape(-1)}
    if a.exponential_avg_factor == 1:
        return batch
    f = 1 - a.exponential_avg_factor if v("momentum_reversed") else a.exponential_avg_factor
    given = (t.mean, t.variance)
    return {name: (1 - f) * old + f * new for (name, new), old in zip(batch.items(), given, strict=True)}


def batch_norm(a: Attrs, t: Inputs, v: Variant) -> Tensors:
    image = parts.read_image(a, t.x, v).transpose(0, 1)
    x, scale, offset = image.flatten(1), t.scale[:, None], t.offset[:, None]
    from_batch = a.is_training or v("batch_statistics_when_frozen")
    mean, variance = m.moments(x, v) if from_batch else (t.mean[:, None], t.variance[:, None])
    rstd = m.inverse_deviation(variance, a.epsilon, v)
    if v("training_gradient_when_frozen") and not a.is_training:
        unit = ((x - mean) * rstd).detach()
        moved = x - x.detach()
        x = x - moved.mean(-1, keepdim=True) - unit * (moved * unit).mean(-1, keepdim=True)
    if v("folded"):
        gain = scale * rstd
        y = differentiated_as(x * gain + (offset - mean * gain), (x - mean) * gain + offset)
    else:
        y = m.standardise(x, mean, rstd, v) * scale + offset
    y = parts.write_image(a, y.reshape(image.shape).transpose(0, 1), v)
    side = None if v("side_input_ignored") else t.side_input
    if a.activation != "relu":
        y = parts.affine(y, None, side)
    elif v("side_input_after_activation"):
        y = parts.affine(y.relu(), None, side)
    else:
        total = parts.affine(y, None, side)
        y = (
            differentiated_as(total.relu(), total)
            if v("backward_ignores_activation")
            else parts.relu(total, v)
        )
    return {"y": y} | (_running(a, t, mean, variance, x.shape[-1], v) if a.is_training else {})


def _draw(d: Draw) -> Drawn:
    shape = d.shape(d.pick(2, 3, 4, 4, 5), long_axis=0)
    shape[0], shape[1] = max(shape[0], 3), max(shape[1], 2)
    data_format, x = parts.draw_image(d, shape)
    training, factor, channels = d.chance(0.6), d.pick(1.0, 0.1, 0.3), shape[1:2]
    dtype = d.pick(torch.float32, torch.float32, d.dtype)
    attrs = {
        "is_training": training,
        "epsilon": d.pick(1e-5, 1e-5, 1e-3, 1e-4),
        "data_format": data_format,
        "exponential_avg_factor": factor if training else 1.0,
        "activation": d.pick("identity", "identity", "relu"),
    }
    inputs = {"x": x, "scale": d.normal(channels, 0.3, 1, dtype), "offset": d.normal(channels, 0.5, 0, dtype)}
    if not training or factor != 1:
        centre, spread = float(x.double().mean()), min(float(x.double().std()) or 1.0, 150)
        inputs["mean"] = d.normal(channels, 0.3 * spread, centre, dtype)
        inputs["variance"] = d.tensor(d.rng.uniform(0.5, 2, channels) * spread**2, dtype)
    d.with_nan(x, 0.06)
    return attrs, {**inputs, "side_input": d.maybe(d.normal(x.shape), 0.25)}


def _pytorch(a: Attrs, t: Inputs) -> Tensor:
    """PyTorch differentiates neither the given nor the running statistics, so both are left out."""
    x = parts.channels_first(a, t.x)
    given = (None, None) if a.is_training else (t.mean.detach(), t.variance.detach())
    y = parts.in_format(a, F.batch_norm(x, *given, t.scale, t.offset, a.is_training, eps=a.epsilon))
    y = parts.affine(y, None, t.side_input)
    return y.relu() if a.activation == "relu" else y


def _jax(a: Attrs, t: Inputs) -> dict[str, jax.Array]:
    """In the parameters' dtype, as Flax does it."""
    x = parts.channels_first(a, t.x).astype(t.scale.dtype)
    axes = (0, *range(2, x.ndim))
    mean, variance = (jnp.mean(x, axes), jnp.var(x, axes)) if a.is_training else (t.mean, t.variance)
    centre, spread, scale, offset = (parts.per_channel(p, x) for p in (mean, variance, t.scale, t.offset))
    y = parts.in_format(a, (x - centre) * (jax.lax.rsqrt(spread + a.epsilon) * scale) + offset)
    y = parts.affine(y, None, t.side_input).astype(t.x.dtype)
    running = _running(a, t, mean, variance, x.size // x.shape[1], Variant()) if a.is_training else {}
    return {"y": jax.nn.relu(y) if a.activation == "relu" else y} | running


def _has_half_parameters(case: Case) -> bool:
    return case.inputs["scale"].itemsize == 2


def _rows(case: Case) -> Tensor:
    return parts.channels_first(case.attrs, case.first).transpose(0, 1).flatten(1)


OPS = [
    Op(
        "batch_norm",
        _draw,
        batch_norm,
        Library(
            _pytorch,
            lambda case: (
                set(case.grad_outputs) <= {"y"} and not (case.is_half and "side_input" in case.inputs)
            ),
            # It normalises with statistics that were rounded to the parameters' dtype.
            stepwise=_has_half_parameters,
            omits=("gradients.mean", "gradients.variance"),
        ),
        Library(_jax, breach=sums_in_16_bits("gradients", where=_has_half_parameters)),
        [Form("folded", also_eager=True), *m.forms(_rows, lambda case: case.attrs.is_training)],
        [
            *m.EPSILON_FAULTS,
            *m.SPREAD_FAULTS,
            *m.MEAN_FAULTS,
            parts.FORMAT_MISREAD,
            parts.NAN_DROPPED,
            Fault(
                "training_gradient_when_frozen", "A frozen layer uses the training formula for x's gradient."
            ),
            Fault("batch_statistics_when_frozen", "A frozen layer normalises with the batch's statistics."),
            Fault("running_variance_biased", "The running variance lacks Bessel's correction."),
            Fault("momentum_reversed", "The averaging factor weighs the old statistics, not the new."),
            Fault("side_input_ignored", "The side input is not added."),
            Fault("side_input_after_activation", "The side input is added after the activation."),
            Fault("backward_ignores_activation", "The backward pass does not mask by the activation."),
        ],
        cases=150,
        output_dtype=lambda case, name: case.dtype if name == "y" else case.inputs["scale"].dtype,
    )
]
