"""From a request's fields to a case that is ready to run and judge."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opverify import ops
from opverify.backend import Call, Result
from opverify.cases.request import Candidate, CaseRequest
from opverify.errors import InvalidCase, LimitExceeded, parse, unknown_name
from opverify.judge.options import Options
from opverify.tensors.dtypes import DTYPES, Array, DType, Spec, is_float
from opverify.tensors.limits import Allowance, in_units
from opverify.tensors.literal import Reader
from opverify.tensors.random import Random

REFERENCE = "reference"
"""Stands for the float64 reference where a backend is named."""


@dataclass(frozen=True)
class Case:
    call: Call
    attrs: Mapping[str, Any]
    """The attributes as they were given, which is how a case file repeats them."""
    backend: str | None
    """The one backend to run without judging."""
    backends: tuple[str, ...] | None
    """The backends to judge. None means every available one."""
    candidates: Mapping[str, Result]
    options: Options
    drew_grad_outputs: bool
    return_tensors: bool
    store_case: bool

    @classmethod
    def of(cls, **fields: Any) -> "Case":
        """A case from the request's fields, where any tensor may be an array."""
        return build(fields)


def build(fields: Mapping[str, Any], allowance: Allowance | None = None) -> Case:
    """Validates everything, and raises `InvalidCase` for the first thing that is wrong."""
    request = parse(CaseRequest, dict(fields))
    reader = Reader(allowance or Allowance())
    op = ops.find(request.op)
    request = _without(request, op.opaque(parse(op.attrs, request.attrs, "attrs")))
    inputs = {
        name: reader.read(value, f"inputs.{name}", partial(op.literal_dtype, name))
        for name, value in request.inputs.items()
    }
    forward = ops.prepare(op.name, request.attrs, inputs)

    upstream = request.grad_outputs or (_random_upstream(forward, request.seed) if request.gradients else {})
    grad_outputs = _read_group(reader, upstream, forward.outputs, "grad_outputs", "output")
    call = ops.prepare(op.name, request.attrs, inputs, grad_outputs)
    candidates = {
        name: _read_candidate(reader, candidate, call, f"candidates.{name}")
        for name, candidate in request.candidates.items()
    }
    backends = _backends(request)

    _admit(call, reader.allowance, judged=request.backend in (None, REFERENCE))
    reader.draw()
    return Case(
        # Once more, now that random tensors have their values: labels and lengths must be in range.
        call=ops.prepare(op.name, request.attrs, inputs, grad_outputs),
        attrs=request.attrs,
        backend=request.backend,
        backends=backends,
        candidates=candidates,
        options=Options(**{name: getattr(request, name) for name in Options.model_fields}),
        drew_grad_outputs=request.gradients and not request.grad_outputs,
        return_tensors=request.return_tensors,
        store_case=request.store_case,
    )


def result_bytes(call: Call) -> int:
    return sum(spec.size * spec.dtype.itemsize for spec in call.specs.values())


def _without(request: CaseRequest, opaque: Collection[str]) -> CaseRequest:
    def kept(tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in tensors.items() if name not in opaque}

    candidates = {}
    for name, given in request.candidates.items():
        candidates[name] = left = given.changed(outputs=kept(given.outputs), gradients=kept(given.gradients))
        if (given.outputs or given.gradients) and not (left.outputs or left.gradients):
            raise InvalidCase(
                f"candidates.{name}", f"has only tensors that are not judged: {', '.join(opaque)}."
            )
    return request.changed(
        inputs=kept(request.inputs), grad_outputs=kept(request.grad_outputs), candidates=candidates
    )


def _random_upstream(call: Call, seed: int) -> dict[str, Any]:
    op = ops.find(call.op)
    if op.backward:
        raise InvalidCase(
            "gradients", f"is true, but {op.name} is a backward op, and has no gradients itself."
        )
    # Batch norm's running statistics are state, through which frameworks pass no gradient.
    names = [call.main_output] if "batch_norm" in (op.name, op.spells) else list(call.outputs)
    specs = {name: call.outputs[name] for name in names if is_float(call.outputs[name].dtype)}
    if not specs or not any(is_float(x.dtype) for x in call.inputs.values()):
        raise InvalidCase("gradients", "is true, but gradients need a floating-point input and output.")
    # Hashed, since an input may have the same seed, and an upstream gradient equal to it would hide faults.
    seeds = np.random.SeedSequence(seed).generate_state(len(specs), np.uint64).tolist()
    return {
        name: {"dtype": spec.dtype.name, "shape": spec.shape, "random": Random(seed=own_seed)}
        for (name, spec), own_seed in zip(specs.items(), seeds, strict=True)
    }


def _read_group(
    reader: Reader, given: Mapping[str, Any], expected: Mapping[str, Spec], path: str, noun: str
) -> dict[str, Array]:
    def bare_dtype(spec: Spec, values: Array) -> DType:
        return DTYPES["float32"] if is_float(spec.dtype) and spec.dtype.itemsize < 4 else spec.dtype

    for name in given:
        if name not in expected:
            raise InvalidCase(f"{path}.{name}", unknown_name(name, expected, noun))
    return {
        name: reader.read(value, f"{path}.{name}", partial(bare_dtype, expected[name]))
        for name, value in given.items()
    }


def _read_candidate(reader: Reader, candidate: Candidate, call: Call, path: str) -> Result:
    if not candidate.outputs and not candidate.gradients:
        raise InvalidCase(path, "is empty. Give it at least one tensor, in outputs or gradients.")
    if candidate.gradients and not call.grad_outputs:
        raise InvalidCase(
            f"{path}.gradients",
            "cannot be judged without the upstream gradient that they were computed from. "
            "Give it in grad_outputs (all ones, after y.sum().backward()).",
        )
    return Result(
        _read_group(reader, candidate.outputs, call.outputs, f"{path}.outputs", "output"),
        _read_group(reader, candidate.gradients, call.gradients, f"{path}.gradients", "differentiable input"),
        candidate.precision,
    )


def _backends(request: CaseRequest) -> tuple[str, ...] | None:
    if request.backends is None:
        return () if request.candidates else None
    for name in request.backends:
        if name in request.candidates:
            raise InvalidCase(
                f"candidates.{name}", "has the name of a requested backend. Give the candidate another name."
            )
    return tuple(dict.fromkeys(request.backends))


def _admit(call: Call, allowance: Allowance, judged: bool) -> None:
    limits, cost = allowance.limits, ops.cost(call)
    if (size := result_bytes(call)) > limits.max_case_bytes:
        raise LimitExceeded(
            "inputs",
            f"give results of {in_units(size)}. "
            f"Accepted: up to {in_units(limits.max_case_bytes)} (OPVERIFY_MAX_CASE_BYTES).",
        )
    if cost.work > limits.max_work:
        raise LimitExceeded(
            "inputs",
            f"ask for about {min(cost.work, 1e300):.1e} operations. "
            f"Accepted: up to {limits.max_work:.1e} (OPVERIFY_MAX_WORK).",
        )
    if judged:
        allowance.reserve(int(cost.memory))
