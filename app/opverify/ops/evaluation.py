"""From a call to its program, and on to plain results."""

import dataclasses
import threading
from collections.abc import Mapping

import numpy as np
from cachetools import LRUCache, cached

from opverify.backend import Call, Result, by_path
from opverify.numerics.autodiff import gradients
from opverify.numerics.graph import placeholder
from opverify.numerics.plain import Plain
from opverify.numerics.program import Program
from opverify.ops.catalogue import find
from opverify.ops.op import Fault, Form
from opverify.tensors.dtypes import Array, Spec, convert, is_float

CACHED_STEPS = 300_000


def feed(call: Call) -> dict[str, Array]:
    """The arrays that the call's program takes."""
    return {**call.inputs, **{f"grad_outputs.{name}": g for name, g in call.grad_outputs.items()}}


def forward_only(call: Call) -> Call:
    return dataclasses.replace(call, grad_outputs={})


def _program_key(call: Call, variant: Fault | Form | None = None, saves: bool = False) -> tuple[object, ...]:
    specs = tuple((name, x.shape, x.dtype) for name, x in feed(call).items())
    return call.op, call.attrs, specs, variant and variant.define and variant.explanation, saves


@cached(LRUCache(CACHED_STEPS, getsizeof=len), key=_program_key, lock=threading.Lock())
def trace(call: Call, variant: Fault | Form | None = None, saves: bool = False) -> Program:
    """The program for the call's outputs and gradients, by their paths.

    It does not depend on the inputs' values.
    """
    values = {name: placeholder(name, Spec(x.shape, x.dtype)) for name, x in feed(call).items()}
    define = (variant and variant.define) or find(call.op).define
    defined = define(call.attrs, **{name: values[name] for name in call.inputs})
    outputs = {name: defined[name] for name in call.outputs} if isinstance(defined, dict) else {"y": defined}
    upstream = [(outputs[name], values[f"grad_outputs.{name}"]) for name in call.grad_outputs]
    wanted = {name: values[name] for name in call.gradients}
    return Program(by_path(outputs, gradients(upstream, wanted, saves) if upstream else {}))


def evaluate(call: Call, arithmetic: Plain, fault: Fault | None = None) -> dict[str, Array]:
    """Each output and gradient by its path, not yet rounded to its dtype."""
    return {path: runs[0, ...] for path, runs in trace(call, fault).run(arithmetic, feed(call)).items()}


def compute(call: Call, arithmetic: Plain) -> Result:
    """The call's result under `arithmetic`, rounded once to each tensor's dtype."""
    return _result(evaluate(call, arithmetic), call.outputs, call.gradients)


def reference(call: Call) -> Result:
    """The call's result in float64. Integer outputs keep their dtype."""

    def widened(specs: Mapping[str, Spec]) -> dict[str, Spec]:
        return {
            name: spec._replace(dtype=np.dtype(np.float64)) if is_float(spec.dtype) else spec
            for name, spec in specs.items()
        }

    return _result(evaluate(call, Plain()), widened(call.outputs), widened(call.gradients))


def _result(
    tensors: Mapping[str, Array], outputs: Mapping[str, Spec], gradients: Mapping[str, Spec]
) -> Result:
    def rounded(group: str, specs: Mapping[str, Spec]) -> dict[str, Array]:
        return {
            name: np.asarray(convert(tensors[f"{group}.{name}"], spec.dtype), order="C")
            for name, spec in specs.items()
        }

    return Result(rounded("outputs", outputs), rounded("gradients", gradients))
