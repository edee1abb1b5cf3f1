"""What backward ops share: they differentiate a forward op, and are handed values that it saved."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from opverify.numerics import functions as f
from opverify.numerics.autodiff import gradients
from opverify.numerics.envelope import Envelope
from opverify.numerics.graph import Value, constant
from opverify.numerics.precision import Precision
from opverify.numerics.program import Program
from opverify.ops.op import Fault, Inputs, Op
from opverify.ops.spellings.recorder import placeholders
from opverify.ops.spellings.spelling import Values
from opverify.tensors.dtypes import Array

AGREEMENT_Z = 4.0
"""How many standard deviations a saved value may lie from the one that backends recompute."""


def differentiate(forward: Callable[..., Values], upstream: Mapping[str, Value], **inputs: Value) -> Values:
    """The gradients of `forward(**inputs)`. Unlike a case's inputs, these may be computed values."""
    found = {name: constant(0.0).broadcast_to(x.shape) for name, x in inputs.items()}

    def keep(name: str, g: Value, saved: f.Saved) -> list[Value]:
        found[name] = g
        return []

    outputs = forward(**{name: f.with_gradient(x, [], partial(keep, name)) for name, x in inputs.items()})
    gradients([(outputs[name], g) for name, g in upstream.items()], {}, saves=True)
    return found


def reading_saved(op: Op, read: Callable[..., Any]) -> Op:
    """`op`, whose definition and faults become `read(define, attrs, **inputs)`."""

    def faults(attrs: Any, inputs: Inputs) -> Iterator[Fault]:
        for fault in op.faults(attrs, inputs):
            yield dataclasses.replace(fault, define=fault.define and partial(read, fault.define))

    return dataclasses.replace(op, define=partial(read, op.define), faults=faults)


def as_given(saved: Value, compute: Callable[[], Value]) -> Value:
    """The saved value, with the gradient of the computation that it came from.

    The difference is zero, but carries the noise of two kernels: the one that saved it, and one that recomputes it.
    """
    own = compute()
    return saved.reshape(*own.shape) + (own - f.stop_gradient(compute()))


def agrees(saved: Array, compute: Callable[[Value], Value], x: Array) -> bool:
    """Whether a kernel as precise as the backends could have computed `saved` from `x`."""
    precision = Precision(compute="float64" if x.dtype == np.float64 else "float32")
    program = Program({"saved": compute(placeholders({"x": x})["x"])})
    own = program.run(Envelope(precision.resolve(x.dtype)), {"x": x})["saved"]
    given = saved.astype(np.float64).reshape(own.value.shape)
    if (np.isfinite(given) != np.isfinite(own.value)).any():
        return False
    with np.errstate(all="ignore"):
        z = np.fmax(np.abs(given - own.value) / np.sqrt(0.0 if own.variance is None else own.variance), 0)
        return bool(z.max(initial=0) <= AGREEMENT_Z and np.linalg.norm(z) <= math.sqrt(z.size) + 2)
