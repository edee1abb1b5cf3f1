"""Local response normalisation across channels."""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce

from pydantic import Field

from opverify.errors import StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.ops.checks import Count, DataFormat, channel_axis, check_rank
from opverify.ops.op import Extent, Fault, Inputs, Op, Outputs, like_first_input
from opverify.ops.variations import differentiated_as, layout_misread, with_attrs

STRONG = "inputs large enough that alpha·Σx² rivals the bias"


class Attrs(StrictModel):
    size: Count = Field(5, description="Channels in the window. An even window has its extra channel above.")
    bias: float = 1.0
    alpha: float = Field(1e-4, description="Not divided by size.")
    beta: float = 0.75
    data_format: DataFormat = "NHWC"


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    check_rank(inputs, "x", 2, 5)
    return like_first_input(attrs, inputs)


def _window_sum(x: Value, axis: int, below: int, above: int) -> Value:
    channels = x.shape[axis]
    below, above = (min(reach, max(channels - 1, 0)) for reach in (below, above))
    padded = f.pad(x, [(below, above) if k == axis else (0, 0) for k in range(x.ndim)])
    return reduce(
        operator.add, (padded[f.along(axis, slice(k, k + channels))] for k in range(below + above + 1))
    )


def define(
    attrs: Attrs,
    x: Value,
    *,
    window_sum: Callable[[Value, int, int, int], Value] = _window_sum,
    square: Callable[[Value], Value] = f.square,
    scaled: Callable[[Value, Value], Value] = operator.mul,
) -> Value:
    squares = window_sum(
        square(x), channel_axis(attrs.data_format, x.ndim), (attrs.size - 1) // 2, attrs.size // 2
    )
    return scaled(x, (attrs.bias + attrs.alpha * squares) ** -attrs.beta)


def _mirrored(x: Value, axis: int, below: int, above: int) -> Value:
    return _window_sum(x, axis, above, below)


def _wrapped(x: Value, axis: int, below: int, above: int) -> Value:
    channels = x.shape[axis]
    return _window_sum(f.concat([x, x, x], axis), axis, below, above)[
        f.along(axis, slice(channels, 2 * channels))
    ]


def _clamped(x: Value, axis: int, below: int, above: int) -> Value:
    below, above = min(below, x.shape[axis]), min(above, x.shape[axis])
    first, last = x[f.along(axis, slice(1))], x[f.along(axis, slice(-1, None))]
    summed = _window_sum(f.concat([*[first] * below, x, *[last] * above], axis), axis, below, above)
    return summed[f.along(axis, slice(below, below + x.shape[axis]))]


def _spilled(x: Value, axis: int, below: int, above: int) -> Value:
    rows = x.moveaxis(axis, -1)
    return _window_sum(rows.reshape(x.size), 0, below, above).reshape(*rows.shape).moveaxis(-1, axis)


def _rescaled_at_edges(x: Value, axis: int, below: int, above: int) -> Value:
    inside = _window_sum(constant(1.0).broadcast_to(x.shape), axis, below, above)
    return _window_sum(x, axis, below, above) * (below + above + 1) / inside


def _sliding(x: Value, axis: int, below: int, above: int) -> Value:
    """A running sum keeps the rounding errors of every value that has passed through it."""
    return f.allow(
        _window_sum(x, axis, below, above),
        f.cumsum(_window_sum(x, axis, below, above), axis),
        in_accumulator=True,
    )


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    def changed(cause: str, explanation: str, **changes: float) -> Fault:
        return Fault(cause, explanation, STRONG, with_attrs(define, **changes))

    def windowed(cause: str, explanation: str, window_sum: Callable[[Value, int, int, int], Value]) -> Fault:
        return Fault(cause, explanation, STRONG, partial(define, window_sum=window_sum))

    size = attrs.size
    yield Fault(
        "gradient_missing_window_term",
        "The backward pass treats the denominator as a constant, so the term through the window is missing.",
        STRONG,
        partial(define, square=lambda x: f.stop_gradient(f.square(x))),
    )
    yield Fault(
        "gradient_missing_factor",
        "The backward pass lacks the factor 2 in the term through the window.",
        STRONG,
        partial(define, square=lambda x: x * f.stop_gradient(x)),
    )
    yield Fault(
        "squares_omitted", "The window sums |x| instead of x².", STRONG, partial(define, square=f.absolute)
    )
    yield changed(
        "radius_for_size", "The size is taken as a radius, so the window is too wide.", size=2 * size + 1
    )
    for beta in sorted({0.5, 0.75, 1.0, -attrs.beta} - {attrs.beta}):
        yield changed("beta_wrong", f"Beta is {beta:g} instead of {attrs.beta:g}.", beta=beta)
    if attrs.bias != 1:
        yield changed("bias_wrong", f"The bias is 1 instead of {attrs.bias:g}.", bias=1.0)
    yield from layout_misread(define, attrs.data_format, inputs)
    if inputs["x"].ndim > 2:
        other = "NCHW" if attrs.data_format == "NHWC" else "NHWC"
        explanation = (
            f"The window runs along the channel axis of {other}, but the layout is {attrs.data_format}."
        )
        yield Fault("layout_misread", explanation, STRONG, with_attrs(define, data_format=other))
    if size == 1 or not inputs["x"].size:
        return
    yield changed(
        "alpha_divided_by_size",
        "Alpha is divided by the window's size, as in ONNX and PyTorch.",
        alpha=attrs.alpha / size,
    )
    yield changed("alpha_times_size", "Alpha is multiplied by the window's size.", alpha=attrs.alpha * size)
    yield changed(
        "size_for_radius",
        f"The radius is taken as the size, so {size // 2} channels are summed instead of {size}.",
        size=size // 2,
    )
    if size % 2 == 0:
        yield windowed(
            "even_window_mirrored",
            "The even window's extra channel is below the centre, as in PyTorch, not above.",
            _mirrored,
        )
        yield windowed(
            "gradient_window_not_mirrored",
            "The backward pass sums over the forward window, which for an even size must be mirrored.",
            lambda *window: differentiated_as(_window_sum(*window), _mirrored(*window)),
        )
    yield windowed(
        "gradient_missing_neighbours",
        "The backward pass keeps only each channel's own share of the window, not its neighbours'.",
        lambda x, *window: differentiated_as(_window_sum(x, *window), x),
    )
    for low, high in ((0, -1), (-1, 0), (0, 1), (1, 0), (-1, 1), (1, -1), (-1, -1), (1, 1)):
        below, above = (size - 1) // 2 + low, size // 2 + high
        if below >= 0 and (below, above) != (size // 2, (size - 1) // 2):
            explanation = f"The window is off by one: it covers channels c − {below} to c + {above}."
            yield windowed("window_off_by_one", explanation, partial(_reaching, below, above))
    for below, above in ((0, size - 1), (size - 1, 0)):
        explanation = f"The window is not centred: it covers channels c − {below} to c + {above}."
        yield windowed("window_not_centred", explanation, partial(_reaching, below, above))
    yield windowed("window_edge", "At the edges the window wraps round instead of being clipped.", _wrapped)
    yield windowed(
        "window_edge", "At the edges the window repeats the end channel instead of being clipped.", _clamped
    )
    yield windowed(
        "window_edge", "At the edges the window runs on into the next position's channels.", _spilled
    )
    yield windowed(
        "window_edge", "At the edges the clipped window is rescaled to the full size.", _rescaled_at_edges
    )
    yield Fault(
        "sliding_sum",
        "The window is kept as a running sum, whose rounding error persists after a large value has left it.",
        "one outlier among small values",
        partial(define, window_sum=_sliding),
        unstable=True,
    )


def _reaching(below: int, above: int, x: Value, axis: int, *right_reach: int) -> Value:
    return _window_sum(x, axis, below, above)


def extent(attrs: Attrs, inputs: Inputs, outputs: Outputs) -> Extent:
    x = inputs["x"]
    width = min(attrs.size, 2 * x.shape[channel_axis(attrs.data_format, x.ndim)])
    return Extent(x.size, products=16 * width * x.size, steps=4 * width)


OPS = [
    Op(
        "lrn",
        "y = x/(bias + alpha·Σx²)^beta, over the channels c − floor((size − 1)/2) to c + ceil((size − "
        "1)/2), clipped.",
        define,
        {"x": (2, 7)},
        {"size": 3, "alpha": 0.5},
        attrs=Attrs,
        resolve=resolve,
        faults=faults,
        extent=extent,
        working_set=12,
    )
]
