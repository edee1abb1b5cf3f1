"""Rotary position embedding."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as
from bench.corpus.draws import Draw
from bench.corpus.records import Attrs, Drawn, Fault, Inputs, Library, Op, Variant, always, sums_in_16_bits


def _rotate(library: Any, x: Any, cos: Any, sin: Any, interleaved: bool) -> Any:
    half = x.shape[-1] // 2
    first, second = (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])
    pair = [first * cos - second * sin, second * cos + first * sin]
    return library.stack(pair, -1 if interleaved else -2).reshape(x.shape)


def rope(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    cos, sin = (x.roll(1, 0) if v("position_off_by_one") else x for x in (t.cos, t.sin))
    y = _rotate(
        torch, t.x, cos, -sin if v("rotation_reversed") else sin, a.interleaved != v("pairing_swapped")
    )
    if v("backward_rotates_forward"):
        wrong = _rotate(torch, t.x, cos.detach(), -sin.detach(), a.interleaved)
        return differentiated_as(y, wrong + _rotate(torch, t.x.detach(), cos, sin, a.interleaved))
    return y


def _draw(d: Draw) -> Drawn:
    batch, heads, depth = d.integer(1, 2), d.integer(1, 4), d.pick(4, 8, 16, 64)
    (length,) = d.shape(1, shrink=batch * heads * depth)
    angles = np.outer(np.arange(length) + d.pick(0, 100), 10_000.0 ** (-np.arange(0, depth, 2) / depth))
    tables = {"cos": d.tensor(np.cos(angles)), "sin": d.tensor(np.sin(angles))}
    return {"interleaved": d.chance(0.5)}, {"x": d.data([batch, heads, length, depth]), **tables}


OPS = [
    Op(
        "rope",
        _draw,
        rope,
        Library(lambda a, t: _rotate(torch, t.x, t.cos, t.sin, a.interleaved), stepwise=always),
        Library(
            lambda a, t: _rotate(jnp, t.x, t.cos, t.sin, a.interleaved),
            breach=sums_in_16_bits("gradients.cos", "gradients.sin"),
        ),
        faults=[
            Fault("pairing_swapped", "Interleaved pairs are confused with split halves."),
            Fault("rotation_reversed", "The sine has the wrong sign."),
            Fault("position_off_by_one", "Each position uses the angles of the one before."),
            Fault("backward_rotates_forward", "The gradient of x is rotated forward instead of back."),
        ],
        cases=30,
    )
]
