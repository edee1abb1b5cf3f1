"""Running sums."""

from collections.abc import Iterator
from functools import partial

from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import AxisAttrs, resolve_axis
from opverify.ops.op import Fault, Input, Inputs, Op
from opverify.ops.variations import BLOCKS, differentiated_as, other_axes


def define(attrs: AxisAttrs, x: Value) -> Value:
    return f.cumsum(x, attrs.axis)


def _reversed(attrs: AxisAttrs, x: Value) -> Value:
    return f.flip(define(attrs, f.flip(x, attrs.axis)), attrs.axis)


def _restarted(block: int, attrs: AxisAttrs, x: Value) -> Value:
    rows = x.moveaxis(attrs.axis, 0)
    length, *rest = rows.shape
    padded = f.pad(rows, [(0, -length % block), *[(0, 0)] * len(rest)])
    sums = f.cumsum(padded.reshape(padded.shape[0] // block, block, *rest), 1)
    return sums.reshape(*padded.shape)[:length].moveaxis(0, attrs.axis)


def faults(attrs: AxisAttrs, inputs: Inputs) -> Iterator[Fault]:
    several = "several non-zero values along the axis"
    yield Fault(
        "exclusive_scan",
        "The scan is exclusive: each sum leaves out its own element.",
        several,
        lambda attrs, x: define(attrs, x) - x,
    )
    yield Fault(
        "gradient_not_reversed",
        "The backward pass sums forward instead of from the end.",
        several,
        lambda attrs, x: differentiated_as(define(attrs, x), _reversed(attrs, x)),
    )
    yield Fault("scan_reversed", "The scan runs from the end.", several, _reversed)
    yield from other_axes(define, attrs.axis, inputs["x"].ndim)
    for block in (*BLOCKS, 512, 1024):
        if block < inputs["x"].shape[attrs.axis]:
            yield Fault(
                "block_carry_lost",
                f"The sum restarts every {block} elements: the carry between blocks is lost.",
                several,
                partial(_restarted, block),
            )


OPS = [
    Op(
        "cumsum",
        "y[k] = x[0] + … + x[k] along `axis`.",
        define,
        {"x": (2, 5)},
        inputs=(Input("x", kind="number"),),
        attrs=AxisAttrs,
        resolve=resolve_axis,
        faults=faults,
    )
]
