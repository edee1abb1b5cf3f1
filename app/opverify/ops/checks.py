"""Attribute types and shape checks that several ops share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from opverify.errors import InvalidCase, StrictModel
from opverify.ops.op import Inputs, Outputs, like_first_input
from opverify.tensors.dtypes import Shape

MAX_RANK = 16

_LAYOUTS = {
    **dict.fromkeys(("NHWC", "NWC", "NDHWC", "CHANNELS_LAST"), "NHWC"),
    **dict.fromkeys(("NCHW", "NCW", "NCDHW", "CHANNELS_FIRST"), "NCHW"),
}


def _layout(spelling: Any) -> Any:
    return _LAYOUTS.get(spelling.strip().upper(), spelling) if isinstance(spelling, str) else spelling


AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
OneOrMany = BeforeValidator(lambda given: [given] if isinstance(given, int | np.integer) else given)

DataFormat = Annotated[
    Literal["NHWC", "NCHW"],
    BeforeValidator(_layout),
    Field(description="Channels last, or channels second. NWC, NDHWC, NCW and NCDHW mean the same two."),
]
Epsilon = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=2**31)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def channel_axis(data_format: str, ndim: int) -> int:
    return 1 if data_format == "NCHW" else ndim - 1


def spatial_axes(data_format: str, ndim: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(1, ndim) if axis != channel_axis(data_format, ndim))


def check_rank(inputs: Inputs, name: str, low: int, high: int = MAX_RANK) -> Shape:
    shape = inputs[name].shape
    if not low <= len(shape) <= high:
        wanted = str(low) if low == high else f"{low} or more" if high == MAX_RANK else f"{low} to {high}"
        raise InvalidCase(f"inputs.{name}", f"has shape {list(shape)}, but its rank must be {wanted}.")
    return shape


def check_shapes(inputs: Inputs, expected: Mapping[str, Shape], reason: str) -> None:
    """Checks those of the inputs that were given."""
    for name, shape in expected.items():
        if name in inputs and inputs[name].shape != shape:
            raise InvalidCase(
                f"inputs.{name}",
                f"has shape {list(inputs[name].shape)}, but must have {list(shape)}: {reason}.",
            )


def check_axis(axis: int, ndim: int, field: str = "attrs.axis") -> int:
    if not -ndim <= axis < ndim:
        accepted = f"Accepted: {-ndim} to {ndim - 1}." if ndim else "A scalar has no axes."
        raise InvalidCase(field, f"got {axis} for a tensor of rank {ndim}. {accepted}")
    return axis % ndim


def broadcast(shape: Shape, other: Shape, name: str) -> Shape:
    """The broadcast of two shapes, of which `other` belongs to the input `name`."""
    ndim = max(len(shape), len(other))
    pairs = list(zip(*((1,) * (ndim - len(s)) + s for s in (shape, other)), strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise InvalidCase(
            f"inputs.{name}", f"has dimensions {list(other)}, which do not broadcast with {list(shape)}."
        )
    return tuple(b if a == 1 else a for a, b in pairs)


def check_broadcasts_to(inputs: Inputs, name: str, shape: Shape) -> None:
    if name in inputs and broadcast(shape, inputs[name].shape, name) != shape:
        raise InvalidCase(
            f"inputs.{name}", f"has shape {list(inputs[name].shape)}, but must broadcast to {list(shape)}."
        )


class AxisAttrs(StrictModel):
    axis: int = -1


def resolve_axis(attrs: AxisAttrs, inputs: Inputs) -> tuple[AxisAttrs, Outputs]:
    return like_first_input(attrs.changed(axis=check_axis(attrs.axis, inputs["x"].ndim)), inputs)
