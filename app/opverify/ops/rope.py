"""Rotary position embedding."""

from collections.abc import Iterator
from functools import partial

from pydantic import Field

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import check_rank, check_shapes
from opverify.ops.op import Fault, Input, Inputs, Op, Outputs, like_first_input
from opverify.ops.variations import differentiated_as, with_attrs, with_input


class Attrs(StrictModel):
    interleaved: bool = Field(False, description="Rotate neighbouring pairs rather than the two halves.")


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    *_, length, depth = check_rank(inputs, "x", 4, 4)
    if depth % 2:
        raise InvalidCase("inputs.x", f"has a last dimension of {depth}, which must be even.")
    check_shapes(
        inputs, dict.fromkeys(("cos", "sin"), (length, depth // 2)), "[L, D/2] for x of [B, H, L, D]"
    )
    return like_first_input(attrs, inputs)


def define(attrs: Attrs, x: Value, cos: Value, sin: Value, *, in_place: bool = False) -> Value:
    half = cos.shape[1]
    pair_axis, paired = (4, (half, 2)) if attrs.interleaved else (3, (2, half))
    pairs = x.reshape(*x.shape[:3], *paired)
    a, b = pairs[f.along(pair_axis, 0)], pairs[f.along(pair_axis, 1)]
    first = a * cos - b * sin
    return f.stack([first, b * cos + (first if in_place else a) * sin], pair_axis).reshape(*x.shape)


def _not_inverted_in_gradient(attrs: Attrs, x: Value, cos: Value, sin: Value) -> Value:
    right = define(attrs, f.stop_gradient(x), cos, sin)
    return differentiated_as(right, right + define(attrs, x, f.stop_gradient(cos), f.stop_gradient(-sin)))


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    turned = "angles well away from 0"
    pairing = (
        "the two halves instead of neighbouring pairs"
        if attrs.interleaved
        else "neighbouring pairs instead of the two halves"
    )
    yield Fault(
        "rope_pairing",
        f"The kernel rotates {pairing}.",
        turned,
        with_attrs(define, interleaved=not attrs.interleaved),
    )
    yield Fault(
        "gradient_rotation_not_inverted",
        "The backward pass rotates forward instead of back.",
        turned,
        _not_inverted_in_gradient,
    )
    yield Fault(
        "rotation_reversed",
        "The rotation goes the wrong way: sin has the wrong sign.",
        turned,
        with_input(define, Value.__neg__, "sin"),
    )
    yield Fault(
        "sin_and_cos_swapped",
        "The tables sin and cos are swapped.",
        turned,
        lambda attrs, x, cos, sin: define(attrs, x, sin, cos),
    )
    explanation = "The rotation is done in place, so each pair's second value uses the first's new value."
    yield Fault("overwritten_in_place", explanation, turned, partial(define, in_place=True))
    for explanation, shift in (
        ("next position's", lambda t: f.concat([t[1:], t[:1]], 0)),
        ("previous position's", lambda t: f.concat([t[-1:], t[:-1]], 0)),
    ):
        yield Fault(
            "position_off_by_one",
            f"Each position uses the {explanation} angles.",
            turned,
            with_input(define, shift, "cos", "sin"),
        )


OPS = [
    Op(
        "rope",
        "Each pair (a, b) of x's last axis becomes (a·cos − b·sin, b·cos + a·sin).",
        define,
        {"x": (1, 1, 3, 4), "cos": (3, 2), "sin": (3, 2)},
        inputs=tuple(map(Input, ("x", "cos", "sin"))),
        attrs=Attrs,
        resolve=resolve,
        faults=faults,
    )
]
