"""Pieces that several families share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import with_gradient
from bench.corpus.draws import Draw
from bench.corpus.records import Attrs, Fault, Variant

Pairs = Sequence[Sequence[int]]

FORMAT_MISREAD = Fault("data_format_misread", "The buffer is read as if it had the other data format.")
NAN_DROPPED = Fault("nan_dropped", "A maximum is taken with fmax, which drops NaN.")
MAXIMUM_FAULTS = [
    NAN_DROPPED,
    Fault("ties_all_get_gradient", "Every tied maximum gets the whole gradient."),
    Fault("max_starts_at_zero", "The running maximum starts at 0 instead of minus infinity."),
]


def channels_first(a: Attrs, x: Any) -> Any:
    """For PyTorch and JAX arrays alike."""
    return _permuted(x, [0, x.ndim - 1, *range(1, x.ndim - 1)]) if a.data_format == "NHWC" else x


def in_format(a: Attrs, x: Any) -> Any:
    return _permuted(x, [0, *range(2, x.ndim), 1]) if a.data_format == "NHWC" else x


def _permuted(x: Any, order: list[int]) -> Any:
    return x.permute(order) if isinstance(x, Tensor) else x.transpose(order)


def read_image(a: Attrs, x: Tensor, v: Variant) -> Tensor:
    """`x` with channels second."""
    if not v("data_format_misread"):
        return channels_first(a, x)
    if a.data_format == "NHWC":
        return x.reshape(channels_first(a, x).shape)
    return x.reshape(x.movedim(1, -1).shape).movedim(-1, 1)


def write_image(a: Attrs, y: Tensor, v: Variant) -> Tensor:
    if not v("data_format_misread"):
        return in_format(a, y)
    return (y if a.data_format == "NHWC" else y.movedim(1, -1)).reshape(in_format(a, y).shape)


def draw_image(d: Draw, shape: Sequence[int]) -> tuple[str, Tensor]:
    """A data format, and data in it for a `shape` that has channels second."""
    x = d.data(shape)
    return ("NCHW", x) if d.chance(0.5) else ("NHWC", x.movedim(1, -1).contiguous())


def per_channel(parameter: Any, x: Any) -> Any:
    return None if parameter is None else parameter.reshape(-1, *[1] * (x.ndim - 2))


def affine(x: Any, scale: Any, offset: Any) -> Any:
    scaled = x if scale is None else x * scale
    return scaled if offset is None else scaled + offset


def pad(x: Tensor, padding: Pairs, value: float = 0.0) -> Tensor:
    """Pads the last axes."""
    return F.pad(x, [n for pair in reversed(padding) for n in pair], value=value)


def windows(x: Tensor, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
    """[N, C, spatial…] as [N, C, positions…, cells of the window]."""
    for axis, (size, stride, dilation) in enumerate(zip(window, strides, dilations, strict=True), start=2):
        x = x.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    return x.flatten(-len(window))


def maximum_of(x: Tensor, v: Variant, shares_ties: bool) -> Tensor:
    """Over the last axis. Tied maxima share the gradient equally, or else the first takes it all."""
    if v("nan_dropped"):
        x = x.masked_fill(x.isnan(), -math.inf)
    y = x.amax(-1) if shares_ties else x.max(-1).values
    if v("ties_all_get_gradient"):
        return with_gradient(y, x, lambda dy: dy[..., None] * (x == y[..., None]))
    return y.clamp(min=0) if v("max_starts_at_zero") else y


def overflow_float16(x: Tensor) -> Tensor:
    """float16's range without its rounding, so that the overflow is the only fault."""
    return x * torch.where(x.half().isinf(), math.inf, 1.0)


def relu(x: Tensor, v: Variant) -> Tensor:
    return torch.where(x > 0, x, 0.0) if v("nan_dropped") else x.relu()


def exp_of(v: Variant) -> Callable[[Tensor], Tensor]:
    if v("exp2"):
        return lambda x: torch.exp2(x * math.log2(math.e))
    if v("short_log2e"):
        return lambda x: torch.exp2(x * v.amount)
    return torch.exp


SHORT_LOG2E = Fault("short_log2e", "exp goes through exp2 with too few digits of log2(e).", (1.44, 1.4427))
PADDING_SWAPPED = Fault("padding_sides_swapped", "The odd cell of padding goes before instead of after.")


def draw_padding(d: Draw, spans: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """None, or what keeps the size with the odd cell after, or anything less than half a window."""
    return d.pick(
        tuple((0, 0) for _ in spans),
        tuple(((span - 1) // 2, span // 2) for span in spans),
        tuple((d.integer(0, span // 2), d.integer(0, span // 2)) for span in spans),
    )
