"""Sliding windows over the spatial axes, for convolutions and pools."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from opverify.errors import InvalidCase
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import Count, OneOrMany
from opverify.ops.op import Define, Fault
from opverify.ops.variations import with_attrs
from opverify.tensors.dtypes import Shape

Pairs = tuple[tuple[int, int], ...]


def _as_pairs(given: Any) -> Any:
    """Also takes PyTorch's spellings: one number, or one for each axis."""
    if isinstance(given, str):
        return given.strip().lower()
    widths = given if isinstance(given, list | tuple) else [given]
    return [(width, width) if isinstance(width, int) else width for width in widths]


Width = Annotated[int, Field(ge=0, le=2**31)]
Padding = Annotated[
    Literal["valid", "same"] | tuple[tuple[Width, Width], ...],
    BeforeValidator(_as_pairs),
    Field(description="valid, same (the odd cell goes after), or [before, after] for each spatial axis."),
]
PerAxis = Annotated[tuple[Count, ...], OneOrMany]


class Slide(NamedTuple):
    """A window's way along one axis."""

    length: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def positions(self) -> int:
        room = self.before + self.length + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < self.before + self.length)

    @property
    def overhang(self) -> int:
        return max((self.positions - 1) * self.stride + self.span - self.before - self.length - self.after, 0)


def per_axis(given: tuple[Any, ...], rank: int, name: str) -> tuple[Any, ...]:
    if len(given) not in (1, rank):
        raise InvalidCase(
            f"attrs.{name}", f"has {len(given)} entries, but x has {rank} spatial axes. Give one for each."
        )
    return given * rank if len(given) == 1 else given


def explicit_padding(padding: str | Pairs, lengths: Shape, spans: Shape, strides: Shape) -> Pairs:
    if not isinstance(padding, str):
        return per_axis(padding, len(lengths), "padding")
    totals = [
        max((-(-length // stride) - 1) * stride + span - length, 0) if padding == "same" else 0
        for length, span, stride in zip(lengths, spans, strides, strict=True)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)


def slides(
    lengths: Shape, window: Shape, strides: Shape, dilations: Shape, padding: Any, ceil_mode: bool = False
) -> list[Slide]:
    return [
        Slide(length, size, stride, dilation, before, after, ceil_mode)
        for length, size, stride, dilation, (before, after) in zip(
            lengths, window, strides, dilations, padding, strict=True
        )
    ]


def output_shape(ways: Sequence[Slide], batch: int, channels: int, data_format: str) -> Shape:
    for way in ways:
        if way.positions < 1:
            padded = way.before + way.length + way.after
            raise InvalidCase(
                "inputs.x",
                f"has a spatial axis of {padded} cells with padding, but the window spans {way.span}.",
            )
    positions = [way.positions for way in ways]
    return (batch, channels, *positions) if data_format == "NCHW" else (batch, *positions, channels)


def gathered_size(ways: Sequence[Slide]) -> int:
    """The most cells that `gather` holds for one channel of one sample."""
    return math.prod(max(way.window * way.positions, way.before + way.length + way.after) for way in ways)


def channels_first(x: Value, data_format: str) -> Value:
    return x if data_format == "NCHW" else x.moveaxis(-1, 1)


def in_layout(y: Value, data_format: str) -> Value:
    return y if data_format == "NCHW" else y.moveaxis(1, -1)


def gather(x: Value, ways: Sequence[Slide], fill: float = 0.0) -> Value:
    """From [N, C, *lengths] to [N, C, cells of the window, *positions]."""
    x = f.pad(x, [(0, 0), (0, 0), *((way.before, way.after + way.overhang) for way in ways)], fill)
    for done, way in enumerate(ways):
        stop = (way.positions - 1) * way.stride + 1
        taps = [slice(start, start + stop, way.stride) for start in range(0, way.span, way.dilation)]
        x = f.stack([x[f.along(2 + 2 * done, tap)] for tap in taps], 2 + done)
    return x.reshape(*x.shape[:2], math.prod(way.window for way in ways), *(way.positions for way in ways))


def padding_faults(define: Define, padding: Any) -> Iterator[Fault]:
    for explanation, wrong in (
        (
            "The padding's two sides are swapped: the odd cell goes before instead of after.",
            tuple((b, a) for a, b in padding),
        ),
        (
            "All the padding goes after the input, so the windows are shifted.",
            tuple((0, a + b) for a, b in padding),
        ),
    ):
        if wrong != padding:
            yield Fault(
                "padding_misplaced",
                explanation,
                "inputs that vary across positions",
                with_attrs(define, padding=wrong),
            )
