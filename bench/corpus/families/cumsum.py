"""Cumulative sums."""

import jax.numpy as jnp
import torch
from torch import Tensor

from bench.corpus.arithmetic import with_gradient
from bench.corpus.draws import Draw
from bench.corpus.families import parts
from bench.corpus.records import Attrs, Drawn, Fault, Form, Inputs, Library, Op, Variant, sums_in_16_bits


def _doubling(x: Tensor) -> Tensor:
    for step in range((x.shape[-1] - 1).bit_length()):
        x = x + parts.pad(x[..., : -(1 << step)], [(1 << step, 0)])
    return x


def cumsum(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    x = t.x.movedim(a.axis, -1)
    y = _doubling(x) if v("doubling") else x.cumsum(-1)
    if v("exclusive_scan"):
        y = parts.pad(y[..., :-1], [(1, 0)])
    elif v("scan_reversed"):
        y = x.flip(-1).cumsum(-1).flip(-1)
    elif v("carry_lost"):
        y = torch.cat([block.cumsum(-1) for block in x.split(v.amount, -1)], -1)
    elif v("backward_not_reversed"):
        y = with_gradient(y, x, lambda dy: dy.cumsum(-1))
    return y.movedim(-1, a.axis)


def _draw(d: Draw) -> Drawn:
    rank = d.pick(1, 2, 2, 3)
    axis = d.integer(0, rank - 1)
    return {"axis": axis}, {"x": d.data(d.shape(rank, axis))}


OPS = [
    Op(
        "cumsum",
        _draw,
        cumsum,
        Library(lambda a, t: t.x.cumsum(a.axis), breach=sums_in_16_bits("", device="cuda")),
        Library(lambda a, t: jnp.cumsum(t.x, a.axis), breach=sums_in_16_bits("")),
        [Form("doubling")],
        [
            Fault("exclusive_scan", "Each sum leaves out its own element."),
            Fault("scan_reversed", "The scan runs from the end."),
            Fault("carry_lost", "The carry between blocks is lost.", (8, 32, 1024)),
            Fault("backward_not_reversed", "The backward scan runs forward."),
        ],
        cases=39,
        long_share=0.12,
    )
]
