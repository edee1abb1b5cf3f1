"""What backward ops share: they differentiate a forward op, and are handed values that it saved."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from opverify.numerics import functions as f
from opverify.numerics.autodiff import gradients
from opverify.numerics.emulation import Emulation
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
RUNS = 8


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


def as_given(saved: Value, own: Value, twin: Value) -> Value:
    """The saved value, with the gradient of `own`, which recomputes it.

    `twin` is the same value, computed apart. Their difference is zero, but carries the noise of two kernels:
    the one that saved the value, and one that recomputes it.
    """
    return saved.reshape(*own.shape) + (own - f.stop_gradient(twin))


def agrees(saved: Array, compute: Callable[[Value], Value], x: Array) -> bool:
    """Whether a kernel as precise as the backends could have computed `saved` from `x`."""
    rounding = Precision(compute="float64" if x.dtype == np.float64 else "float32").resolve(x.dtype)
    program = Program({"saved": compute(placeholders({"x": x})["x"])})
    own = program.run(Envelope(rounding), {"x": x})["saved"]
    given = saved.astype(np.float64).reshape(own.value.shape)

    def is_within(variance: Array | float) -> bool:
        z = np.fmax(np.abs(given - own.value) / np.sqrt(variance), 0)
        return bool(z.max(initial=0) <= AGREEMENT_Z and np.linalg.norm(z) <= math.sqrt(z.size) + 2)

    def squared_error(run: int) -> Array:
        emulated = program.run(Emulation(rounding, range(run, run + 1)), {"x": x})["saved"]
        return np.asarray(np.square(emulated - own.value))

    variance = 0.0 if own.variance is None else own.variance
    with np.errstate(all="ignore"):
        # Sums of many equal terms, as after a relu, drift further than the envelope says.
        return bool((np.isfinite(given) == np.isfinite(own.value)).all()) and (
            is_within(variance) or is_within(variance + sum(map(squared_error, range(RUNS))) / RUNS)
        )
