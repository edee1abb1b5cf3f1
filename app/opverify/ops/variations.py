"""Ways to make a fault out of a right definition."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.op import Define, Fault, Inputs

GUARDS = (1e-12, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
"""Usual epsilons."""
BLOCKS = (4, 8, 16, 32, 64, 128, 256)
"""Usual vector widths and tile sizes."""


def padded_lengths(length: int) -> list[int]:
    """What `length` grows to when it is rounded up to a whole block, or to a power of two."""
    blocks = (*BLOCKS, 1 << max(length - 1, 0).bit_length())
    return sorted({-(-length // block) * block for block in blocks} - {length})


def with_attrs(define: Define, **changes: Any) -> Define:
    return lambda attrs, **inputs: define(attrs.changed(**changes), **inputs)


def without(define: Define, *names: str) -> Define:
    return lambda attrs, **inputs: define(
        attrs, **{name: x for name, x in inputs.items() if name not in names}
    )


def with_input(define: Define, change: Callable[[Value], Value], *names: str) -> Define:
    return lambda attrs, **inputs: define(
        attrs, **{n: change(x) if n in names else x for n, x in inputs.items()}
    )


def only_output(outputs: Value | dict[str, Value]) -> Value:
    return outputs if isinstance(outputs, Value) else outputs["y"]


def differentiated_as(value: Value, other: Value) -> Value:
    """`value`, with the gradient of `other`."""
    return f.with_gradient(value, [other], lambda g, saved: [g])


Winner = Callable[[Value, f.Axes], Value]


def tie_faults(winner: Winner, define_with: Callable[[Winner], Define]) -> Iterator[Fault]:
    """`define_with` builds the op from a stand-in for `winner`, which is its maximum or minimum."""

    def sharing(share: Callable[[Value, Value], Value], x: Value, axes: f.Axes) -> Value:
        y = winner(x, axes)
        wins = f.equal(x, y)
        return f.with_gradient(
            y, [x], lambda g, saved: [f.where(wins, share(g, f.total(f.real(wins), axes)), 0.0)]
        )

    for explanation, share in (
        (
            "Every tied element receives the whole gradient, so the shares sum to more than the whole.",
            lambda g, ties: g,
        ),
        ("Tied elements receive no gradient at all.", lambda g, ties: f.where(ties > 1.0, 0.0, g)),
    ):
        yield Fault(
            "tie_gradient", explanation, "tied values, with gradients", define_with(partial(sharing, share))
        )


def ignored_inputs(define: Define, inputs: Inputs, *names: str) -> Iterator[Fault]:
    for name in names:
        if name in inputs:
            yield Fault(
                f"{name}_ignored", f"The input {name} is ignored.", f"a larger {name}", without(define, name)
            )


def other_axes(define: Define, axis: int, ndim: int) -> Iterator[Fault]:
    for other in range(ndim):
        if other != axis:
            explanation = f"The op runs along axis {other} instead of axis {axis}."
            yield Fault("wrong_axis", explanation, "dimensions above 1", with_attrs(define, axis=other))


def layout_misread(define: Define, data_format: str, inputs: Inputs) -> Iterator[Fault]:
    """The kernel indexes memory as the other layout, with the same number of channels."""
    shape = inputs["x"].shape
    first = data_format == "NCHW"
    other = "NHWC" if first else "NCHW"

    def misread(attrs: Any, **values: Value) -> dict[str, Value]:
        images = {name: x for name, x in values.items() if name in ("x", "side_input")}
        seen = values["x"].moveaxis(1, -1) if first else values["x"].moveaxis(-1, 1)
        reshaped = {name: x.reshape(*seen.shape) for name, x in images.items()}
        right = only_output(define(attrs, **values))
        outputs = define(attrs.changed(data_format=other), **values | reshaped)
        outputs = outputs if isinstance(outputs, dict) else {"y": outputs}
        return outputs | {"y": outputs["y"].reshape(*right.shape)}

    if len(shape) > 2:
        explanation = f"The layout is misread: {data_format} data is indexed as if it were {other}."
        yield Fault("layout_misread", explanation, "several channels and several positions", misread)
