"""Faults in how any op's primitives are computed: their precision, their range and their terms."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from opverify.backend import Call
from opverify.numerics import faulty
from opverify.numerics.plain import SUMS, Plain
from opverify.numerics.precision import FORMATS, Rounding
from opverify.ops.catalogue import find
from opverify.ops.evaluation import forward_only, trace
from opverify.ops.op import Fault
from opverify.ops.variations import BLOCKS
from opverify.tensors.dtypes import Array, is_float

CUTS = (
    ("tf32", "rounded to TF32", "tf32", np.rint),
    ("tf32", "truncated to TF32", "tf32", np.trunc),
    ("narrow_precision", "rounded to bfloat16", "bfloat16", np.rint),
    ("narrow_precision", "rounded to float32", "float32", np.rint),
)
MOST_REDUCTIONS = 8
"""More mean a loop, where one miscounted step is no likelier than one flipped kink, and looks the same."""


def overflows(call: Call, rounding: Rounding) -> Iterator[Fault]:
    program = trace(forward_only(call))
    # A product and a bias, or a loop of them, overflow only where their result does.
    grows = program.uses("square", "exp", "div", "softmax") or (
        program.uses("mul") and not program.uses("matmul")
    )
    if rounding.storage.name != "float16" or program.rounds < 2 or not grows:
        return
    overflow = partial(Fault, "intermediate_overflow", revealed_by="values in the hundreds or thousands")
    explanation = "An intermediate overflows or underflows float16, though the answer is representable."
    yield overflow(explanation, arithmetic=partial(faulty.Overflowing, "float16"))
    if program.uses("square"):
        explanation = "Squares are held in float16, where they overflow or underflow."
        yield overflow(explanation, arithmetic=partial(faulty.squares_in, "float16"))


def cut_operands(call: Call, rounding: Rounding) -> Iterator[Fault]:
    granted = min(rounding.storage.digits, (rounding.operands or rounding.compute).digits)
    for cause, cut, format, direction in CUTS:
        if trace(call).uses("matmul") and FORMATS[format].digits < granted:
            explanation = f"The operands of matrix products are {cut}, which was not declared."
            arithmetic = partial(faulty.cut_operands, format, direction)
            yield Fault(cause, explanation, "operands that need all their digits", arithmetic=arithmetic)


def narrow_sums(call: Call, rounding: Rounding) -> Iterator[Fault]:
    program, narrow, wide = trace(call), rounding.storage, rounding.accumulate
    if not program.uses(*SUMS, "softmax") or not 8 <= narrow.digits < wide.digits:
        return
    if len(call.inputs) == 1 and not trace(forward_only(call)).rounds:
        return  # its only sum counts ties
    longest = max(faulty.reduction_lengths(program, ("sum", "matmul", "softmax")), default=0)
    blocks = [block for block in BLOCKS if 4 * block < longest and not program.has_feedback]

    def fault(sums: str, arithmetic: Callable[[], Plain]) -> Fault:
        explanation = f"{sums} accumulated in {narrow.name} instead of in {wide.name}."
        return Fault(
            "narrow_accumulator", explanation, "long sums of like-signed terms", arithmetic=arithmetic
        )

    rounded, fused = (partial(faulty.NarrowSums, narrow.name, rounds_terms=flag) for flag in (True, False))
    yield fault("Sums are", partial(fused, 1))
    yield fault("Rounded terms are", partial(rounded, 1))
    for block in blocks:
        yield fault(f"Partial sums of {block} terms are", partial(fused, block))
        yield fault(f"Rounded partial sums of {block} terms are", partial(rounded, block))
    if not program.uses("statistic"):
        return
    forward = len(faulty.reduction_lengths(trace(forward_only(call))))
    if forward > 1:
        yield fault("The variance is", partial(faulty.Scoped, fused(1), range(1, 2)))
        yield fault("The variance's rounded squares are", partial(faulty.Scoped, rounded(1), range(1, 2)))
    if backward := range(forward, len(faulty.reduction_lengths(program))):
        yield fault("The backward pass's sums are", partial(faulty.Scoped, fused(1), backward))
        # PyTorch's layer norm also saves its statistics in the tensors' dtype.
        saved = faulty.Narrowed(narrow, "statistic")
        for threads in (1, 2, 4, 8):
            arithmetic = partial(faulty.Scoped, faulty.Threaded(fused(1), threads), backward, saved)
            yield fault(f"The parameters' gradients, in {threads} part{'s' * (threads > 1)}, are", arithmetic)


def wrong_functions(call: Call) -> Iterator[Fault]:
    program = trace(forward_only(call))
    # An exponential brings back the NaN that its row's maximum dropped.
    can_drop_nan = program.uses("max", "min", "relu") and not program.uses("exp", "softmax")
    if can_drop_nan and is_float(call.first_input.dtype) and not find(call.op).backward:
        explanation = "NaN is dropped by a maximum, minimum or relu instead of propagating."
        yield Fault("nan_dropped", explanation, "NaN among the inputs", arithmetic=faulty.dropping_nan)
    if program.uses("exp", "softmax", "sigmoid") and not program.has_feedback:
        for log2e in (1.0, 1.44, 1.442, 1.443, 1.4427, 1.4423828125, 1.4453125):
            explanation = f"exp is taken as exp2(x·{log2e:g}), but log2 e is 1.442695."
            arithmetic = partial(faulty.short_log2e, log2e)
            yield Fault("log2e_wrong", explanation, "arguments of 5 or more", arithmetic=arithmetic)


def miscounted_terms(call: Call) -> Iterator[Fault]:
    lengths = faulty.reduction_lengths(trace(call))
    forward = len(faulty.reduction_lengths(trace(forward_only(call))))
    if forward > MOST_REDUCTIONS:
        return
    scopes = {"A reduction": range(len(lengths))} if forward else {}
    if forward > 1:
        scopes |= {"The first reduction": range(1), "The second reduction": range(1, 2)}
    if forward < len(lengths):
        scopes["A reduction in the backward pass"] = range(forward, len(lengths))
    adds = trace(call).uses("sum", "matmul", "softmax")
    for subject, scope in scopes.items():
        yield from _miscounts(subject, scope, lengths[scope.start : scope.stop], adds)


def _miscounts(subject: str, scope: range, lengths: list[int], adds: bool) -> Iterator[Fault]:
    def fault(
        cause: str, mistake: str, taken: Callable[[int], Array], revealed_by: str = "short reductions"
    ) -> Fault:
        return Fault(
            cause,
            f"{subject} {mistake}.",
            revealed_by,
            arithmetic=partial(faulty.Scoped, faulty.Miscounted(taken), scope),
        )

    yield fault("last_term_dropped", "leaves out its last term", lambda n: np.arange(n - 1))
    yield fault("first_term_dropped", "leaves out its first term", lambda n: np.arange(1, n))
    if adds:
        yield fault("first_term_repeated", "counts its first term twice", lambda n: np.arange(-1, n).clip(0))
    # Blocks that lose the same terms are one fault.
    by_loss = {tuple(n % block * (n > block) for n in lengths): block for block in reversed(BLOCKS)}
    for block in sorted(by_loss.values()):
        mistake = f"leaves out the tail past the last multiple of {block}"
        yield fault(
            "tail_dropped", mistake, partial(_whole_blocks, block), "reductions of an odd length above 4"
        )


def _whole_blocks(block: int, length: int) -> Array:
    return np.arange(length - length % block)
