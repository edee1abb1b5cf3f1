"""For a backward op whose saved state is mostly opaque, so that the truth cannot follow the saved outputs.

Instead, each gradient is left in doubt in proportion to how far those lie from the true outputs.
"""

import math
from functools import reduce
from typing import Any

from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.numerics.precision import FORMATS
from opverify.ops.op import Define
from opverify.ops.spellings.recorder import SAVED
from opverify.ops.spellings.spelling import Values

AMPLIFICATION = 16.0
"""Covers a network's steps, each of which takes its slopes from the saved values."""
UNRELATED = 0.25
"""Past this distance, the saved outputs are those of some other computation, and any gradient may follow."""


def _largest(x: Value) -> Value:
    return f.largest(f.absolute(x), tuple(range(x.ndim))).reshape()


def _typical(x: Value) -> Value:
    return f.mean(f.where(f.equal(x, x), f.absolute(x), 0.0), tuple(range(x.ndim))).reshape()


def _distance(saved: Value, own: Value) -> Value:
    """The largest difference over a typical value, or zero where rounding to the dtype explains it."""
    gap, size = (_largest(f.where(f.equal(own, own), x, 0.0)) for x in (saved - own, own))
    return f.where(gap > 2 * FORMATS[saved.dtype.name].roundoff * size, gap / _typical(own), 0.0)


def doubting(define: Define, attrs: Any, **given: Value) -> Value | Values:
    inputs = {name: x for name, x in given.items() if not name.startswith(SAVED)}
    saved = {name.removeprefix(SAVED): x for name, x in given.items() if name not in inputs and x.size}
    if not saved:
        return define(attrs, **inputs)

    def doubted(g: Value, _: f.Saved) -> list[Value]:
        doubt = f.where(distance > UNRELATED, math.inf, AMPLIFICATION * distance * _typical(g))
        # At a rounded zero a gate gives nothing, but its other side is right too.
        return [g + f.gate(doubt, (constant(0.0) + 0.0).broadcast_to(g.shape))]

    outputs = define(attrs, **{name: f.with_gradient(x, [x], doubted) for name, x in inputs.items()})
    assert isinstance(outputs, dict)
    distance = reduce(Value.__add__, (_distance(x, outputs[name]) for name, x in saved.items()))
    return outputs
