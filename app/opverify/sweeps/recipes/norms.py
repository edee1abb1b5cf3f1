"""Recipes for the normalisations."""

from functools import partial

import numpy as np

from opverify.sweeps.draw import Draw, Operand
from opverify.sweeps.recipes.parts import OFFSET, SCALE, Operands, around_axis, image, spatial_dims
from opverify.sweeps.shapes import Dim
from opverify.sweeps.values import Source, normal


def layer_norm(d: Draw) -> Operands:
    axes, axis = around_axis(d)
    d.attr("epsilon", *[d.spec.attr_default("epsilon")] * 2, 1e-3, 3e-5)
    offset = d.optional("offset", Operand(axes[axis:], OFFSET)) if d.spec.op == "layer_norm" else {}
    return {"x": Operand(axes), **d.optional("scale", Operand(axes[axis:], SCALE)), **offset}


def group_norm(d: Draw) -> Operands:
    channels = d.attr("groups", 1, 2, 3, 4) * Dim("channels in a group", inner=True)
    d.attr("epsilon", 1e-5, 1e-5, 1e-3, 3e-5)
    return {
        "x": Operand(image(d, channels, spatial_dims(d, 2, 3, 3, 4, 4, 5))),
        **d.optional("scale", Operand([channels], SCALE)),
        **d.optional("offset", Operand([channels], OFFSET)),
    }


def _moments(s: Source) -> tuple[float, float]:
    x = s.earlier["x"].astype(np.float64)
    finite = x[np.isfinite(x)]
    return (finite.mean(), np.clip(finite.std(), 1e-3, 150)) if finite.size else (0.0, 1.0)


def batch_norm(d: Draw) -> Operands:
    training = d.attr("is_training", False, True, True)
    factor = d.attr("exponential_avg_factor", *((1.0, 0.1, 0.3) if training else (1.0,)))
    d.attr("epsilon", 1e-5, 1e-5, 1e-3, 3e-5)
    # Few libraries fuse an activation or a side input, so most cases have neither.
    fused = d.choose("fused", False, False, False, False, True)
    d.attr("activation", "identity", *["relu"] * (3 if fused or d.trait == "nan" else 0))
    channels = Dim("channels")
    # PyTorch refuses to train on one value for each channel.
    batch = Dim("batch", least=2 if training else 1, inner=True, batch=True)
    x = image(d, channels, spatial_dims(d, 2, 3, 4, 4, 5), batch)
    dtype = d.choose("dtype of parameters", None, "float32" if d.dtype.itemsize < 4 else None)
    parameter, needed = partial(Operand, [channels], dtype=dtype), not training or factor != 1
    operands = {"x": Operand(x), "scale": parameter(SCALE), "offset": parameter(OFFSET)}
    if needed or {"mean", "variance"} & set(d.spec.required_inputs):
        operands |= d.optional("mean", parameter(lambda s: s.normal(*_moments(s))), needed)
        operands |= d.optional(
            "variance", parameter(lambda s: s.uniform(0.5, 2) * _moments(s)[1] ** 2), needed
        )
    if fused or "side_input" in d.spec.required_inputs:
        operands |= d.optional("side_input", Operand(x, normal()))
    return operands


def lrn(d: Draw) -> Operands:
    d.attr("size", 1, 2, 3, 4, 5, 5, 7)
    d.attr("bias", 1.0, 2.0, 0.5)
    d.attr("alpha", 1.0, 0.2, 0.02, 1e-4)
    d.attr("beta", 0.75, 0.75, 0.5, 1.0, 0.6)
    return {"x": Operand(image(d, Dim("channels", inner=True), spatial_dims(d, 2, 3, 4, 4, 5, inner=False)))}
