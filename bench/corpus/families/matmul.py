"""Matrix products."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as, with_gradient
from bench.corpus.draws import Draw
from bench.corpus.families import parts
from bench.corpus.records import (
    Attrs,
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


def _operands(a: Attrs, t: Inputs) -> tuple[Any, Any]:
    return t.a.mT if a.transpose_a else t.a, t.b.mT if a.transpose_b else t.b


def matmul(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    left, right = _operands(a, t)
    if v("transpose_ignored") and (a.transpose_a or a.transpose_b):
        left, right = t.a.reshape(left.shape), t.b.reshape(right.shape)
    if v("last_term_dropped"):
        left, right = left[..., :-1], right[..., :-1, :]
    if v("batch_stride_zero") and right.ndim > 2:
        right = right[:1].expand_as(right)
    if v("split_k", "bias_added_per_split"):
        halves = zip(left.chunk(2, -1), right.chunk(2, -2), strict=True)
        y = sum(parts.affine(p @ q, None, t.bias if v("bias_added_per_split") else None) for p, q in halves)
        return y if v("bias_added_per_split") else parts.affine(y, None, t.bias)
    y = left @ right
    if v("broadcast_gradient_not_summed") and left.ndim > right.ndim:
        y = differentiated_as(y, torch.cat([left[:1] @ right, left[1:] @ right.detach()]))
    bias = None if v("bias_ignored") else t.bias
    if v("bias_gradient_averaged") and bias is not None:
        bias = with_gradient(bias, bias, lambda g: g * (y.shape[-1] / y.numel()))
    return parts.affine(y, None, bias)


def _draw(d: Draw) -> Drawn:
    rows, depth = d.shape(2)
    columns = d.integer(1, 4) if d.size == "long" else d.integer(2, 48)
    depth = max(depth, 4) if d.size != "long" else depth // 4
    batch = [d.integer(2, 3)] if d.size == "small" and d.chance(0.4) else []
    a = d.data([*batch, rows, depth])
    shape = [*d.pick(batch, []), depth, columns]
    b = d.data(shape) if d.chance(0.4) else d.normal(shape, 1 / math.sqrt(depth))
    attrs = {"transpose_a": d.chance(0.25), "transpose_b": d.chance(0.4)}
    a, b = _operands(Inputs(**attrs), Inputs(a=a, b=b))
    return attrs, {"a": a, "b": b, "bias": d.maybe(d.normal([columns]), 0.5)}


def _pytorch(a: Attrs, t: Inputs) -> Tensor:
    left, right = _operands(a, t)
    return F.linear(left, right.mT, t.bias) if right.ndim == 2 else parts.affine(left @ right, None, t.bias)


def _jax(a: Attrs, t: Inputs) -> Any:
    left, right = _operands(a, t)
    return parts.affine(left @ right, None, t.bias)


OPS = [
    Op(
        "matmul",
        _draw,
        matmul,
        # With batches, it rounds the product before the bias is added and before batches are summed.
        Library(_pytorch, stepwise=always),
        Library(_jax, breach=sums_in_16_bits("gradients.bias")),
        [Form("split_k")],
        [
            Fault("transpose_ignored", "A transposed operand is read as if it were not."),
            Fault("last_term_dropped", "The loop ends one term early."),
            Fault("batch_stride_zero", "Every batch uses the first batch of b."),
            Fault("bias_ignored", "The bias is not added."),
            Fault("bias_added_per_split", "Each half of a split-K product adds the bias.", form="split_k"),
            Fault("bias_gradient_averaged", "The bias's gradient is a mean over rows, not a sum."),
            Fault(
                "broadcast_gradient_not_summed", "A broadcast operand's gradient comes from one batch alone."
            ),
        ],
        cases=105,
        products=True,
        long_share=0.08,
    )
]
