"""Faults that fit any op, written once."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opverify.backend import Call
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.numerics.precision import FORMATS, Rounding
from opverify.ops import arithmetic_faults
from opverify.ops.catalogue import find
from opverify.ops.evaluation import trace
from opverify.ops.op import Define, Fault
from opverify.ops.variations import with_input
from opverify.tensors.dtypes import Array, is_float

ORDINARY = "results that are far from zero and from the input"


def known_faults(call: Call, rounding: Rounding) -> list[Fault]:
    """Every fault that applies to this call at this precision: the op's own first, as they say the most."""
    return [
        *find(call.op).faults(call.attrs, call.inputs),
        *arithmetic_faults.overflows(call, rounding),
        *_idle_kernels(call),
        *_wrong_final_rounding(call, rounding),
        *arithmetic_faults.cut_operands(call, rounding),
        *arithmetic_faults.narrow_sums(call, rounding),
        *arithmetic_faults.wrong_functions(call),
        *arithmetic_faults.miscounted_terms(call),
        *_misread_inputs(call),
        *_misread_upstream(call),
    ]


def unchanged(call: Call, path: str) -> Array | None:
    """What a kernel that does nothing gives at `path`: its input, or the upstream gradient."""
    first, y = next(iter(call.inputs)), call.main_output
    given = {f"outputs.{y}": call.first_input, f"gradients.{first}": call.grad_outputs.get(y)}.get(path)
    return given if given is not None and (given.shape, given.dtype) == call.specs[path] else None


def _passed_through(call: Call, path: str, tensor: Array) -> Array:
    given = unchanged(call, path)
    return tensor if given is None else given.astype(tensor.dtype)


def _truncated(direction: np.ufunc, about_zero_point: bool, call: Call, path: str, tensor: Array) -> Array:
    if format := FORMATS.get(call.specs[path].dtype.name):
        return format.round(tensor, direction)
    zero = call.attrs.quantization.output_zero_point if about_zero_point else 0
    return np.asarray(direction(tensor - zero) + zero)


def _through(format: str, call: Call, path: str, tensor: Array) -> Array:
    return FORMATS[format].round(tensor) if tensor.dtype.kind == "f" else tensor


def _idle_kernels(call: Call) -> Iterator[Fault]:
    yield Fault("zeros", "The result is all zeros.", ORDINARY, spoil=lambda call, path, y: np.zeros_like(y))
    if unchanged(call, f"outputs.{call.main_output}") is not None:
        explanation = "The input, or the upstream gradient, is returned unchanged."
        yield Fault("input_returned", explanation, ORDINARY, spoil=_passed_through)


def _wrong_final_rounding(call: Call, rounding: Rounding) -> Iterator[Fault]:
    def truncation(way: str, direction: np.ufunc, about_zero_point: bool = False) -> Fault:
        explanation = f"The result is truncated {way} instead of rounded to nearest."
        spoil = partial(_truncated, direction, about_zero_point)
        return Fault("truncation", explanation, "many distinct results that need rounding", spoil=spoil)

    dtype = call.outputs[call.main_output].dtype
    output, quantised = FORMATS.get(dtype.name), bool(getattr(call.attrs, "quantization", None))
    rounds = trace(call).rounds or dtype != call.first_input.dtype
    if quantised or (rounds and output and output.digits < 24):
        yield truncation("toward zero", np.trunc)
        yield truncation("downward", np.floor)
    if quantised:
        yield truncation("toward the zero point", np.trunc, about_zero_point=True)
    for name in ("float32", "float16", "bfloat16"):
        if output and FORMATS[name].digits < min(rounding.compute.digits, output.digits):
            explanation = f"The result passes through {name}, which is narrower than its dtype."
            spoil = partial(_through, name)
            yield Fault("narrow_precision", explanation, "results that need all their digits", spoil=spoil)


TRANSPOSED: dict[str, Callable[[Value], Value]] = {
    "is read with its last two axes swapped": lambda x: x.reshape(*x.mT.shape).mT,
    "is stored transposed, but its strides are ignored": lambda x: x.mT.reshape(*x.shape),
}


def _misread_inputs(call: Call) -> Iterator[Fault]:
    for name, x in list(call.inputs.items())[:2]:
        if x.ndim < 2 or x.dtype != call.first_input.dtype or not is_float(x.dtype):
            continue
        for mistake, misread in TRANSPOSED.items():
            define = with_input(find(call.op).define, misread, name)
            yield Fault("layout_misread", f"The input {name} {mistake}.", "last dimensions above 1", define)


def _with_upstream(
    define: Define, misread: Callable[[Value], Value], attrs: Any, **inputs: Value
) -> dict[str, Value]:
    outputs = define(attrs, **inputs)
    outputs = outputs if isinstance(outputs, dict) else {"y": outputs}
    name, y = next(iter(outputs.items()))
    return outputs | {name: f.with_gradient(y, [y], lambda g, saved: [misread(g).broadcast_to(g.shape)])}


def _only_entry(index: int, g: Value) -> Value:
    return f.place([g[index]], [(index,)], g.shape)


def _misread_upstream(call: Call) -> Iterator[Fault]:
    def fault(cause: str, explanation: str, misread: Callable[[Value], Value]) -> Fault:
        define = partial(_with_upstream, find(call.op).define, misread)
        return Fault(cause, explanation, "an upstream gradient that varies", define)

    if call.main_output not in call.grad_outputs or not (y := call.outputs[call.main_output]).size:
        return
    misread = partial(fault, "upstream_gradient_misread")
    yield misread(
        "The upstream gradient is ignored: the backward pass takes it as all ones.", lambda g: constant(1.0)
    )
    if y.size > 1:
        yield misread(
            "The upstream gradient is taken as one scalar, its first element.", lambda g: g[(0,) * g.ndim]
        )
    if len(y.shape) < 2:
        return
    for mistake, transposed in TRANSPOSED.items():
        yield misread(f"The upstream gradient {mistake}.", transposed)
    if len(call.gradients) > 1:
        for index, name in ((-1, "last"), (0, "first")):
            explanation = f"The gradient is not accumulated over the batch: it is the {name} entry's alone."
            yield fault("gradient_not_accumulated", explanation, partial(_only_entry, index))
