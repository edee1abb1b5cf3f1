"""Convolution, by im2col."""

import math

import jax
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as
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


def _correlate(a: Attrs, x: Tensor, w: Tensor, v: Variant) -> Tensor:
    window = w.shape[2:]
    padding = [pair[::-1] for pair in a.padding] if v("padding_sides_swapped") else a.padding
    if v("edge_repeated"):
        padded = F.pad(x, [n for pair in reversed(padding) for n in pair], mode="replicate")
    else:
        padded = parts.pad(x, padding)
    cells = parts.windows(padded, window, a.strides, a.dilations)
    positions = cells.shape[2:-1]
    if v("dilation_ignored"):
        cells = parts.windows(padded, window, a.strides, [1] * len(window))[:, :, *map(slice, positions)]
    if v("groups_interleaved"):
        cells = cells.unflatten(1, (-1, a.groups)).transpose(1, 2).flatten(1, 2)
    # [groups, channels of a group, cells of the window, batch × positions]
    columns = cells.movedim(-1, 2).movedim(0, 2).flatten(2).unflatten(0, (a.groups, -1))
    filters = w.flatten(2).unflatten(0, (a.groups, -1))
    if v("tap_by_tap"):
        y = sum(f @ c for f, c in zip(filters.unbind(-1), columns.unbind(2), strict=True))
    else:
        y = filters.flatten(2) @ columns.flatten(1, 2)
    return y.reshape(len(w), len(x), *positions).transpose(0, 1)


def conv(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    x, spatial = parts.read_image(a, t.x, v), list(range(2, t.w.ndim))
    w = t.w.flip(spatial) if v("kernel_flipped") else t.w
    if v("weights_channels_last"):
        w = w.reshape(w.movedim(1, -1).shape).movedim(-1, 1)
    y = _correlate(a, x, w, v)
    if v("backward_kernel_not_flipped"):
        y = differentiated_as(
            y, _correlate(a, x, w.detach().flip(spatial), v) + _correlate(a, x.detach(), w, v)
        )
    if v("weight_gradient_overwritten"):
        y = differentiated_as(y, torch.cat([_correlate(a, x, w.detach(), v)[:-1], y[-1:]]))
    bias = None if v("bias_ignored") else parts.per_channel(t.bias, y)
    return parts.write_image(a, parts.affine(y, None, bias), v)


def _draw(d: Draw) -> Drawn:
    rank, groups = d.pick(1, 2, 2, 2, 3) if d.size == "small" else d.pick(1, 2), d.pick(1, 1, 1, 2, 4)
    window = [d.pick(1, 2, 3, 3, 3, 5 if rank < 3 else 2) for _ in range(rank)]
    dilations = tuple(d.pick(1, 1, 1, 2) for _ in window)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    batch, per_group, filters = d.integer(1, 3), d.integer(1, 8), groups * d.integer(1, 6)
    sizes = d.shape(rank, shrink=batch * groups * per_group * (1 if d.size == "large" else 2))
    spatial = [max(n, span + 1) for n, span in zip(sizes, spans, strict=True)]
    data_format, x = parts.draw_image(d, [batch, groups * per_group, *spatial])
    attrs = {
        "strides": tuple(d.pick(1, 1, 2) for _ in window),
        "dilations": dilations,
        "padding": parts.draw_padding(d, spans),
        "groups": groups,
        "data_format": data_format,
    }
    w = d.normal([filters, per_group, *window], 1 / math.sqrt(per_group * math.prod(window)))
    return attrs, {"x": x, "w": w, "bias": d.maybe(d.normal([filters], 0.5), 0.6)}


def _pytorch(a: Attrs, t: Inputs) -> Tensor:
    x = parts.pad(parts.channels_first(a, t.x), a.padding)
    return parts.in_format(
        a, getattr(F, f"conv{x.ndim - 2}d")(x, t.w, t.bias, a.strides, 0, a.dilations, a.groups)
    )


def _jax(a: Attrs, t: Inputs) -> jax.Array:
    y = jax.lax.conv_general_dilated(
        parts.channels_first(a, t.x),
        t.w,
        a.strides,
        a.padding,
        None,
        a.dilations,
        feature_group_count=a.groups,
    )
    return parts.in_format(a, parts.affine(y, None, parts.per_channel(t.bias, y)))


OPS = [
    Op(
        "conv",
        _draw,
        conv,
        Library(_pytorch, stepwise=always),
        Library(_jax, breach=sums_in_16_bits("gradients.bias")),
        [Form("tap_by_tap")],
        [
            parts.FORMAT_MISREAD,
            parts.PADDING_SWAPPED,
            Fault("kernel_flipped", "The kernel is flipped: convolution in place of correlation."),
            Fault("weights_channels_last", "The weights are read as [out, k…, in]."),
            Fault("edge_repeated", "Padding repeats the edge instead of being zero."),
            Fault("dilation_ignored", "Dilation is ignored."),
            Fault("groups_interleaved", "Channel c is put in group c mod groups."),
            Fault("bias_ignored", "The bias is not added."),
            Fault("backward_kernel_not_flipped", "The gradient of x uses the kernel the wrong way round."),
            Fault(
                "weight_gradient_overwritten", "Each image overwrites the weights' gradient, not adds to it."
            ),
        ],
        cases=81,
        products=True,
    )
]
