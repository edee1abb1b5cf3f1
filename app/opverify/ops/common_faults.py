"""Faults that fit any op, written once."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opverify.backend import Call
from opverify.numerics import functions as f
from opverify.numerics.faulty import CutOperands, DroppedNan, DroppedTail, NarrowSums, Overflowing
from opverify.numerics.graph import Value, constant
from opverify.numerics.plain import SUMS
from opverify.numerics.precision import FORMATS, Rounding
from opverify.ops.catalogue import CATALOGUE
from opverify.ops.evaluation import forward_only, trace
from opverify.ops.op import Define, Fault
from opverify.tensors.dtypes import Array, is_float

ORDINARY = "results that are far from zero and from the input"


def unchanged(call: Call, path: str) -> Array | None:
    """What a kernel that does nothing gives at `path`: its input, or the upstream gradient."""
    first = next(iter(call.inputs))
    given = {"outputs.y": call.first_input, f"gradients.{first}": call.grad_outputs.get("y")}.get(path)
    return given if given is not None and (given.shape, given.dtype) == call.specs[path] else None


def _passed_through(call: Call, path: str, tensor: Array) -> Array:
    given = unchanged(call, path)
    return tensor if given is None else given.astype(tensor.dtype)


def _truncated(direction: np.ufunc, call: Call, path: str, tensor: Array) -> Array:
    format = FORMATS.get(call.specs[path].dtype.name)
    if format:
        return format.round(tensor, direction)
    zero = getattr(getattr(call.attrs, "quantization", None), "output_zero_point", 0)
    return np.asarray(direction(tensor - zero) + zero) if tensor.dtype.kind == "f" else tensor


def _through(format: str, call: Call, path: str, tensor: Array) -> Array:
    return FORMATS[format].round(tensor) if tensor.dtype.kind == "f" else tensor


def _spoiled_results(call: Call, rounding: Rounding) -> Iterator[Fault]:
    yield Fault("zeros", "The result is all zeros.", ORDINARY, spoil=lambda call, path, y: np.zeros_like(y))
    if unchanged(call, "outputs.y") is not None:
        explanation = "The input, or the upstream gradient, is returned unchanged."
        yield Fault("input_returned", explanation, ORDINARY, spoil=_passed_through)
    output = call.outputs["y"].dtype
    if output.itemsize <= 2 or rounding.storage.name == "float64":
        for name, direction in (("toward zero", np.trunc), ("downward", np.floor)):
            explanation = f"The result is truncated {name} instead of rounded to nearest."
            yield Fault(
                "truncation",
                explanation,
                "many distinct results that need rounding",
                spoil=partial(_truncated, direction),
            )
    for name in ("float32", "float16", "bfloat16"):
        if is_float(output) and FORMATS[name].digits < min(
            rounding.compute.digits, FORMATS[output.name].digits
        ):
            explanation = f"The result passes through {name}, which is narrower than its dtype."
            yield Fault(
                "narrow_precision",
                explanation,
                "results that need all their digits",
                spoil=partial(_through, name),
            )


def _wrong_arithmetic(call: Call, rounding: Rounding) -> Iterator[Fault]:
    used = {step.primitive for step in trace(call).steps}
    storage = rounding.storage
    if "matmul" in used and not rounding.operands:
        for name, directions in (
            ("tf32", (np.rint, np.trunc)),
            ("bfloat16", (np.rint,)),
            ("float32", (np.rint,)),
        ):
            for direction in (
                directions if FORMATS[name].digits < min(storage.digits, rounding.compute.digits) else ()
            ):
                yield Fault(
                    "tf32" if name == "tf32" else "narrow_precision",
                    f"The operands of matrix products are {'rounded' if direction is np.rint else 'truncated'} to "
                    f"{name.replace('tf32', 'TF32')}, which was not declared.",
                    "operands that need all their digits",
                    arithmetic=partial(CutOperands, name, direction),
                )
    if used & SUMS.keys() and 8 <= storage.digits < rounding.accumulate.digits:
        explanation = f"Sums are accumulated in {storage.name} instead of {rounding.accumulate.name}."
        yield Fault(
            "narrow_accumulator",
            explanation,
            "long sums of like-signed terms",
            arithmetic=partial(NarrowSums, storage.name),
        )
    if storage.name == "float16" and len(trace(forward_only(call))) > 3:
        explanation = "An intermediate overflows or underflows float16, though the answer is representable."
        yield Fault(
            "intermediate_overflow",
            explanation,
            "values in the hundreds or thousands",
            arithmetic=partial(Overflowing, "float16"),
        )
    if used & {"max", "min", "relu"}:
        explanation = "NaN is dropped by a maximum, minimum or relu instead of propagating."
        yield Fault("nan_dropped", explanation, "NaN among the inputs", arithmetic=DroppedNan)
    if used & set(DroppedTail.REDUCTIONS) and not trace(call).has_feedback:
        yield from _dropped_tails(call)


def _dropped_tails(call: Call) -> Iterator[Fault]:
    forward = DroppedTail.reductions(trace(forward_only(call)))
    scopes = {"A reduction": (0, np.inf)}
    if forward > 1:
        scopes |= {"The first reduction": (0, 1), "The second reduction": (1, 1)}
    if call.grad_outputs and forward:
        scopes["A reduction in the backward pass"] = (forward, np.inf)
    for subject, scope in scopes.items():
        explanation = f"{subject} leaves out its last term."
        yield Fault(
            "last_term_dropped",
            explanation,
            "short reductions",
            arithmetic=partial(DroppedTail, None, *scope),
        )
        for block in (4, 8, 16, 32, 64, 128, 256):
            explanation = f"{subject} leaves out the tail past the last multiple of {block}."
            yield Fault(
                "tail_dropped",
                explanation,
                "reductions of an odd length above 8",
                arithmetic=partial(DroppedTail, block, *scope),
            )


def _with_upstream(define: Define, misread: Any, attrs: Any, **inputs: Value) -> dict[str, Value]:
    outputs = define(attrs, **inputs)
    outputs = outputs if isinstance(outputs, dict) else {"y": outputs}
    y = outputs["y"]
    return outputs | {"y": f.with_gradient(y, [y], lambda g, saved: [misread(g).broadcast_to(g.shape)])}


def _wrong_upstream(call: Call) -> Iterator[Fault]:
    if "y" not in call.grad_outputs or not call.outputs["y"].size:
        return
    for explanation, misread in (
        (
            "The upstream gradient is ignored: the backward pass takes it as all ones.",
            lambda g: constant(1.0),
        ),
        ("The upstream gradient is taken as one scalar, its first element.", lambda g: g[(0,) * g.ndim]),
    ):
        define = partial(_with_upstream, CATALOGUE[call.op].define, misread)
        yield Fault("upstream_gradient_misread", explanation, "an upstream gradient that varies", define)


def known_faults(call: Call, rounding: Rounding) -> list[Fault]:
    """Every fault that applies to this call at this precision: the op's own first, as they say the most."""
    return [
        *CATALOGUE[call.op].faults(call.attrs, call.inputs),
        *_spoiled_results(call, rounding),
        *_wrong_arithmetic(call, rounding),
        *_wrong_upstream(call),
    ]
