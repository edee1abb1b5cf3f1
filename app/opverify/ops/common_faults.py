"""Faults that fit any op, written once."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opverify.backend import Call
from opverify.numerics import faulty
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.numerics.plain import SUMS
from opverify.numerics.precision import FORMATS, Rounding
from opverify.ops.catalogue import find
from opverify.ops.evaluation import forward_only, trace
from opverify.ops.op import Define, Fault
from opverify.ops.variations import BLOCKS, with_input
from opverify.tensors.dtypes import Array, is_float

ORDINARY = "results that are far from zero and from the input"


def known_faults(call: Call, rounding: Rounding) -> list[Fault]:
    """Every fault that applies to this call at this precision: the op's own first, as they say the most."""
    return [
        *find(call.op).faults(call.attrs, call.inputs),
        *_overflows(call, rounding),
        *_spoiled_results(call, rounding),
        *_wrong_precision(call, rounding),
        *_wrong_functions(call),
        *_miscounted_terms(call),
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


def _spoiled_results(call: Call, rounding: Rounding) -> Iterator[Fault]:
    yield Fault("zeros", "The result is all zeros.", ORDINARY, spoil=lambda call, path, y: np.zeros_like(y))
    if unchanged(call, f"outputs.{call.main_output}") is not None:
        explanation = "The input, or the upstream gradient, is returned unchanged."
        yield Fault("input_returned", explanation, ORDINARY, spoil=_passed_through)
    output, quantised = (
        FORMATS.get(call.outputs[call.main_output].dtype.name),
        bool(getattr(call.attrs, "quantization", None)),
    )
    rounds = trace(call).rounds or call.outputs[call.main_output].dtype != call.first_input.dtype
    cuts = [
        ("toward zero", np.trunc, False),
        ("downward", np.floor, False),
        ("toward the zero point", np.trunc, True),
    ]
    for name, direction, about in (
        cuts if quantised else cuts[:2] if rounds and output and output.digits < 24 else ()
    ):
        explanation = f"The result is truncated {name} instead of rounded to nearest."
        yield Fault(
            "truncation",
            explanation,
            "many distinct results that need rounding",
            spoil=partial(_truncated, direction, about),
        )
    for name in ("float32", "float16", "bfloat16"):
        if output and FORMATS[name].digits < min(rounding.compute.digits, output.digits):
            explanation = f"The result passes through {name}, which is narrower than its dtype."
            yield Fault(
                "narrow_precision",
                explanation,
                "results that need all their digits",
                spoil=partial(_through, name),
            )


def _wrong_precision(call: Call, rounding: Rounding) -> Iterator[Fault]:
    program, storage = trace(call), rounding.storage
    for cause, name, direction in (
        ("tf32", "tf32", np.rint),
        ("tf32", "tf32", np.trunc),
        ("narrow_precision", "bfloat16", np.rint),
        ("narrow_precision", "float32", np.rint),
    ):
        granted = min(storage.digits, (rounding.operands or rounding.compute).digits)
        if program.uses("matmul") and FORMATS[name].digits < granted:
            yield Fault(
                cause,
                f"The operands of matrix products are {'rounded' if direction is np.rint else 'truncated'} "
                f"to {name.replace('tf32', 'TF32')}, which was not declared.",
                "operands that need all their digits",
                arithmetic=partial(faulty.cut_operands, name, direction),
            )
    if program.uses(*SUMS, "softmax") and 8 <= storage.digits < rounding.accumulate.digits:
        longest = max(faulty.reduction_lengths(program, ("sum", "matmul", "softmax")), default=0)
        for block in (1, *(block for block in BLOCKS if 4 * block < longest and not program.has_feedback)):
            manner = f", {block} terms at a time," if block > 1 else ""
            yield Fault(
                "narrow_accumulator",
                f"Sums are accumulated in {storage.name}{manner} instead of in {rounding.accumulate.name}.",
                "long sums of like-signed terms",
                arithmetic=partial(faulty.NarrowSums, storage.name, block),
            )


def _overflows(call: Call, rounding: Rounding) -> Iterator[Fault]:
    program = trace(forward_only(call))
    if rounding.storage.name != "float16" or program.rounds < 2:
        return
    overflow = partial(Fault, "intermediate_overflow", revealed_by="values in the hundreds or thousands")
    explanation = "An intermediate overflows or underflows float16, though the answer is representable."
    yield overflow(explanation, arithmetic=partial(faulty.Overflowing, "float16"))
    if program.uses("square"):
        explanation = "Squares are held in float16, where they overflow or underflow."
        yield overflow(explanation, arithmetic=partial(faulty.squares_in, "float16"))


def _wrong_functions(call: Call) -> Iterator[Fault]:
    program = trace(forward_only(call))
    if (
        program.uses("max", "min", "relu")
        and not program.uses("exp", "softmax")
        and is_float(call.first_input.dtype)
        and not find(call.op).backward
    ):
        explanation = "NaN is dropped by a maximum, minimum or relu instead of propagating."
        yield Fault("nan_dropped", explanation, "NaN among the inputs", arithmetic=faulty.dropping_nan)
    for constant_ in (
        (1.0, 1.44, 1.442, 1.443, 1.4427)
        if program.uses("exp", "softmax", "sigmoid") and not program.has_feedback
        else ()
    ):
        explanation = f"exp is taken as exp2(x·{constant_:g}), but log2 e is 1.442695."
        yield Fault(
            "log2e_wrong",
            explanation,
            "arguments of 5 or more",
            arithmetic=partial(faulty.short_log2e, constant_),
        )


def _whole_blocks(block: int, length: int) -> Array:
    return np.arange(length - length % block)


def _miscounted_terms(call: Call) -> Iterator[Fault]:
    if len(faulty.reduction_lengths(trace(forward_only(call)))) > 8:
        return  # in a loop, one miscounted step is no likelier than one flipped kink, and looks the same
    lengths, forward = (
        faulty.reduction_lengths(trace(call)),
        len(faulty.reduction_lengths(trace(forward_only(call)))),
    )
    scopes = {"A reduction": range(len(lengths) if forward else 0)}
    if forward > 1:
        scopes |= {"The first reduction": range(1), "The second reduction": range(1, 2)}
    scopes["A reduction in the backward pass"] = range(forward, len(lengths))
    for subject, scope in scopes.items():
        mistakes: dict[object, tuple[str, str, Callable[[int], Array]]] = {
            "last": ("last_term_dropped", "leaves out its last term", lambda n: np.arange(n - 1)),
            "first": ("first_term_dropped", "leaves out its first term", lambda n: np.arange(1, n)),
        }
        if trace(call).uses("sum", "matmul", "softmax"):
            mistakes["twice"] = (
                "first_term_repeated",
                "counts its first term twice",
                lambda n: np.arange(-1, n).clip(0),
            )
        for block in BLOCKS:
            lost = tuple(lengths[k] % block * (lengths[k] > block) for k in scope)
            mistake = (
                "tail_dropped",
                f"leaves out the tail past the last multiple of {block}",
                partial(_whole_blocks, block),
            )
            mistakes.setdefault(lost, mistake)  # blocks that lose the same terms are one fault
        for cause, mistake_, taken in mistakes.values() if scope else ():
            revealed_by = (
                "reductions of an odd length above 4" if cause == "tail_dropped" else "short reductions"
            )
            yield Fault(
                cause,
                f"{subject} {mistake_}.",
                revealed_by,
                arithmetic=partial(faulty.Miscounted, taken, scope),
            )


TRANSPOSED: dict[str, Callable[[Value], Value]] = {
    "is read with its last two axes swapped": lambda x: x.reshape(*x.mT.shape).mT,
    "is stored transposed, but its strides are ignored": lambda x: x.mT.reshape(*x.shape),
}


def _misread_inputs(call: Call) -> Iterator[Fault]:
    for name, x in list(call.inputs.items())[:2]:
        for mistake, misread in (
            TRANSPOSED.items()
            if x.ndim > 1 and x.dtype == call.first_input.dtype and is_float(x.dtype)
            else ()
        ):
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
    for mistake, transposed in TRANSPOSED.items() if len(y.shape) > 1 else ():
        yield misread(f"The upstream gradient {mistake}.", transposed)
    if len(y.shape) > 1 and len(call.gradients) > 1:
        for index, name in ((-1, "last"), (0, "first")):
            explanation = f"The gradient is not accumulated over the batch: it is the {name} entry's alone."
            yield fault("gradient_not_accumulated", explanation, partial(_only_entry, index))
