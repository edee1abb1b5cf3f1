"""Average and maximum pooling."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as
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


def _overhang(a: Attrs, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """How far `ceil_mode`'s last window reaches past the padding."""
    pairs = []
    for n, window, stride, (before, after) in zip(sizes, a.window, a.strides, a.padding, strict=True):
        room = n + before + after - window
        extra = -room % stride if a.ceil_mode else 0
        pairs.append((0, extra if room + extra < n + before else 0))
    return pairs


def _cells(a: Attrs, x: Tensor, v: Variant, padding: float, overhang: float) -> Tensor:
    pairs = [pair[::-1] for pair in a.padding] if v("padding_sides_swapped") else a.padding
    padded = parts.pad(parts.pad(x, pairs, padding), _overhang(a, x.shape[2:]), overhang)
    cells = parts.windows(padded, a.window, a.strides, [1] * len(a.window))
    return cells[..., :-1] if v("last_cell_dropped") and cells.shape[-1] > 1 else cells


def avg_pool(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    x = parts.read_image(a, t.x, v)
    counts_padding = a.count_include_pad != v("padding_count_reversed")
    counted = _cells(a, torch.ones_like(x[:1, :1]), Variant(), counts_padding, v("overhang_counted"))
    cells, count = _cells(a, x, v, 0, 0), (counted > 0).sum(-1)
    y = cells.sum(-1) * (1 / count.to(x.dtype)) if v("reciprocal") else cells.sum(-1) / count
    if v("backward_divides_by_window"):
        y = differentiated_as(y, cells.sum(-1) / cells.shape[-1])
    return parts.write_image(a, y, v)


def max_pool(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    fill = 0.0 if v("padded_with_zero") else -math.inf
    cells = _cells(a, parts.read_image(a, t.x, v), v, fill, fill)
    y = parts.maximum_of(cells, v, shares_ties=v("ties_shared"))
    return parts.write_image(a, differentiated_as(y, cells.mean(-1)) if v("backward_of_average") else y, v)


def _draw(d: Draw) -> Drawn:
    window = tuple(d.pick(2, 2, 3, 3, 4) for _ in range(d.pick(1, 2, 2, 2)))
    batch, channels, *sizes = d.shape(2 + len(window))
    data_format, x = parts.draw_image(d, [batch, channels, *(max(n, 5) for n in sizes)])
    attrs = {
        "window": window,
        "strides": d.pick(window, tuple(d.pick(1, 2) for _ in window)),
        "padding": parts.draw_padding(d, window),
        "ceil_mode": d.chance(0.3),
        "data_format": data_format,
    }
    return attrs, {"x": x}


def _draw_avg(d: Draw) -> Drawn:
    attrs, inputs = _draw(d)
    return attrs | {"count_include_pad": d.chance(0.4)}, inputs


def _draw_max(d: Draw) -> Drawn:
    attrs, inputs = _draw(d)
    return attrs, {"x": d.with_nan(inputs["x"].round() if d.chance(0.25) else inputs["x"])}


def _pytorch(kind: str, a: Attrs, t: Inputs, **settings: bool) -> Tensor:
    pool, padding = getattr(F, f"{kind}_pool{len(a.window)}d"), [before for before, _ in a.padding]
    x = parts.channels_first(a, t.x)
    return parts.in_format(a, pool(x, a.window, a.strides, padding, ceil_mode=a.ceil_mode, **settings))


def _is_symmetric(case: Case) -> bool:
    return all(before == after for before, after in case.attrs.padding)


def _overlaps(case: Case) -> bool:
    return any(stride < size for stride, size in zip(case.attrs.strides, case.attrs.window, strict=True))


def _jax_max(a: Attrs, t: Inputs) -> jax.Array:
    x, padding = parts.channels_first(a, t.x), ((0, 0), (0, 0), *a.padding)
    y = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, *a.window), (1, 1, *a.strides), padding)
    return parts.in_format(a, y)


_SHARED = [
    parts.FORMAT_MISREAD,
    parts.PADDING_SWAPPED,
    Fault("last_cell_dropped", "A window's last cell is left out."),
]
_SCATTERS = sums_in_16_bits("gradients.x", where=_overlaps)
OPS = [
    Op(
        "avg_pool",
        _draw_avg,
        avg_pool,
        Library(
            lambda a, t: _pytorch("avg", a, t, count_include_pad=a.count_include_pad),
            _is_symmetric,
            _SCATTERS,
        ),
        forms=[Form("reciprocal")],
        faults=[
            *_SHARED,
            Fault("padding_count_reversed", "Padding is counted where it should not be, or the reverse."),
            Fault("overhang_counted", "The overhang of ceil_mode is counted in the divisor."),
            Fault(
                "backward_divides_by_window", "The backward pass divides by the whole window at the edges."
            ),
        ],
        cases=48,
    ),
    Op(
        "max_pool",
        _draw_max,
        max_pool,
        Library(lambda a, t: _pytorch("max", a, t), _is_symmetric, _SCATTERS),
        Library(_jax_max, lambda case: not case.attrs.ceil_mode, _SCATTERS),
        [Form("ties_shared")],
        [
            *_SHARED,
            *parts.MAXIMUM_FAULTS,
            Fault("padded_with_zero", "Padding is zero instead of minus infinity."),
            Fault("backward_of_average", "The gradient is spread over the window, as in average pooling."),
        ],
        cases=48,
        sums=False,
    ),
]
