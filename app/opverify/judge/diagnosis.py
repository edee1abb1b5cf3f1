"""Why a result failed: a known fault, a symptom, a narrower precision, or else where its errors lie."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opverify.judge.expectation import Expectation
from opverify.judge.failure import Failure
from opverify.judge.report import Diagnosis
from opverify.judge.suspects import Suspects
from opverify.judge.symptoms import Symptom, cluster, exact_symptom, loose_symptom
from opverify.judge.target import MAX_Z, Target, rms, widened
from opverify.numerics.envelope import Envelope
from opverify.numerics.plain import FUNCTIONS, SUMS
from opverify.numerics.precision import FORMATS, Format, Rounding
from opverify.ops import cost

BUDGET = 1e10
"""The work that is spent on the known faults of a failed result."""
COSTLY = 1e7
"""In calls of more work than this, the search ends at the first fault that fits."""
MOST_CAUSES = 3


def diagnose(
    suspects: Suspects, failures: Sequence[Failure], passed: Mapping[str, Target]
) -> list[Diagnosis]:
    """Best first. Outputs are explained before gradients, which a wrong forward pass spoils in any way."""
    leading = [failure for failure in failures if not failure.target.is_gradient] or list(failures)
    main = f"outputs.{failures[0].call.main_output}"
    worst = max(leading, key=lambda failure: (failure.path == main, failure.wrong.sum()))
    right_outputs = (
        {} if not worst.target.is_gradient else {p: t for p, t in passed.items() if not t.is_gradient}
    )
    whole, backward_only = _reproduced(suspects, leading, right_outputs)
    overflow = _seen(worst, _overflow(suspects.expectation, worst))
    if whole and whole[0].cause not in ("intermediate_overflow", "max_not_subtracted"):
        whole = (
            overflow + whole
        )  # infinities look alike whatever fault made them, and overflow is the likeliest
    found = (
        whole
        or _seen(worst, exact_symptom(worst))
        or overflow
        or backward_only
        or _seen(worst, _unstable(suspects, worst))
        or next(filter(None, (_seen(failure, loose_symptom(failure)) for failure in leading)), [])
        or _seen(worst, _narrow(suspects.expectation, worst))
    )
    first_of_cause = {diagnosis.cause: diagnosis for diagnosis in reversed(found)}
    return [d for d in found if first_of_cause[d.cause] is d][:MOST_CAUSES] or [unexplained(worst)]


def _extent(failure: Failure) -> str:
    error = failure.target[failure.positions].error(failure.actual[failure.positions])
    largest = np.max(error[failure.wrong[failure.positions]], initial=0)
    size = f"by up to {largest:.3g}" if np.isfinite(largest) else "some as NaN or infinity"
    return (
        f"{np.count_nonzero(failure.wrong)} of {failure.actual.size} elements of {failure.path} are off, "
        f"{size}"
    )


def _reproduced(
    suspects: Suspects, failures: Sequence[Failure], right_outputs: Mapping[str, Target]
) -> tuple[list[Diagnosis], list[Diagnosis]]:
    """The faults that give the wrong values: those that leave the right outputs right, and the others."""
    ranked: tuple[list[tuple[float, Diagnosis]], ...] = ([], [])
    is_costly = cost(failures[0].call).work > COSTLY
    for fault, tensors in suspects.results([*(failure.path for failure in failures), *right_outputs], BUDGET):
        explained = [failure for failure in failures if failure.is_explained_by(tensors[failure.path])]
        if sum(f.wrong.sum() for f in explained) <= 0.9 * sum(f.wrong.sum() for f in failures):
            continue
        backward_only = not fault.spoil and not all(
            t.score(tensors[p]).passes for p, t in right_outputs.items()
        )
        diagnosis = Diagnosis(
            cause=fault.cause,
            explanation=f"{fault.explanation[:-1]}, in the backward pass only."
            if backward_only
            else fault.explanation,
            evidence=f"{_extent(explained[0])}; this fault gives the same values within rounding.",
            tensors=[failure.path for failure in explained],
        )
        ranked[backward_only].append(
            (sum(failure.misfit(tensors[failure.path]) for failure in failures), diagnosis)
        )
        if is_costly and ranked[0]:
            break
    return _best(ranked[0]), _best(ranked[1])


def _best(ranked: Sequence[tuple[float, Diagnosis]]) -> list[Diagnosis]:
    """Faults that fit about equally well keep their order, in which the likelier comes first."""
    least = min((misfit for misfit, _ in ranked), default=0)
    best = [diagnosis for misfit, diagnosis in ranked if misfit <= 1.25 * least + 1e-6]
    # Many faults give zeros or infinities on some inputs. An overflow, or the plain fact, is the safer guess.
    return sorted(best, key=lambda d: {"intermediate_overflow": 0, "zeros": 1}.get(d.cause, 2))


def _seen(failure: Failure, symptom: Symptom | None) -> list[Diagnosis]:
    if symptom is None:
        return []
    return [
        Diagnosis(
            cause=symptom[0], explanation=symptom[1], evidence=f"{_extent(failure)}.", tensors=[failure.path]
        )
    ]


def _overflow(expectation: Expectation, failure: Failure) -> Symptom | None:
    """Infinities where the answer is finite, or NaN and zeros that depend on a value past float16's range."""
    actual, expected = widened(failure.actual[failure.wrong]), failure.target.value[failure.wrong]
    lost = (~np.isfinite(actual) | (actual == 0)) & np.isfinite(expected)
    if expectation.rounding.storage.name != "float16" or lost.mean() <= 0.5:
        return None
    in_float16 = expectation.under(Envelope(expectation.rounding, FORMATS["float16"].largest))[failure.path]
    if np.mean(np.isinf(actual) | np.isinf(in_float16.deviation[failure.wrong])) <= 0.5:
        return None
    return "intermediate_overflow", "An intermediate overflows float16, though the answer is representable."


def _unstable(suspects: Suspects, failure: Failure) -> Symptom | None:
    expectation = suspects.expectation
    # Such formulas lose their digits in the accumulator's precision too; in 16 bits they would explain
    # anything.
    fused = dataclasses.replace(expectation.rounding, compute=expectation.rounding.accumulate)
    for fault in (fault for fault in suspects.faults if fault.unstable):
        for rounding in dict.fromkeys((fused, expectation.rounding)):
            target = expectation.under(Envelope(rounding), fault)[failure.path]
            if _is_noise(failure, target) and (rounding is fused or np.isfinite(target.deviation).all()):
                return fault.cause, fault.explanation
    return None


def _narrow(expectation: Expectation, failure: Failure) -> Symptom | None:
    """The mildest loss of precision whose noise is of the error's size."""
    given = widened(failure.actual[failure.positions])
    for cause, explanation, rounding in _narrower(expectation):
        if cause == "tf32" and np.array_equal(FORMATS["tf32"].round(given), given):
            continue  # TF32 cuts the operands, but leaves the result all its digits
        if _is_noise(failure, expectation.under(Envelope(rounding))[failure.path]):
            return cause, explanation
    return None


def _is_noise(failure: Failure, target: Target) -> bool:
    """Whether the error fills the wider envelope, without leaving it: a fault in a few elements does not."""
    score = target.score(failure.actual)
    widened_here = target.deviation > 2 * failure.target.deviation
    z = score.z[widened_here & np.isfinite(target.deviation)]
    if np.count_nonzero(score.z > MAX_Z) > 0.02 * failure.wrong.sum() or not widened_here.any():
        return False
    return not z.size or bool(0.04 < rms(z) < 1.3 * score.rms_limit and np.mean(z > rms(z) / 8) > 0.3)


def _narrower(expectation: Expectation) -> Iterator[tuple[str, str, Rounding]]:
    """Precisions that a kernel might have had without declaring it, the likeliest first."""
    rounding, uses = expectation.rounding, expectation.program.uses
    formats = [FORMATS[name] for name in ("float32", "float16", "bfloat16")]

    def sums_in(format: Format) -> Iterator[tuple[str, str, Rounding]]:
        if uses(*SUMS, "softmax") and format.digits < rounding.accumulate.digits:
            explanation = (
                f"The error is noise of the size of sums kept in {format.name} instead of in "
                f"{rounding.accumulate.name}."
            )
            yield "narrow_accumulator", explanation, dataclasses.replace(rounding, accumulate=format)

    if uses(*FUNCTIONS, "softmax") and rounding.compute.digits > 16 and not rounding.function_bits:
        explanation = (
            "The error is noise of the size of a fast exp, tanh or rsqrt of about 16 bits; function_bits "
            "declares one."
        )
        yield "fast_function", explanation, dataclasses.replace(rounding, function_bits=16)
    if (
        uses("matmul")
        and rounding.compute.name == "float32"
        and rounding.storage.digits > 11
        and not rounding.operands
    ):
        explanation = "Matrix products run in TF32, which was not declared."
        yield "tf32", explanation, dataclasses.replace(rounding, operands=FORMATS["tf32"])
    if rounding.compute is rounding.storage and rounding.storage in formats:
        yield from sums_in(rounding.storage)
    for format in (format for format in formats if format.digits < rounding.compute.digits):
        explanation = (
            f"The error is noise of the size of {format.name}'s rounding, but {rounding.compute.name} was "
            "expected."
        )
        yield (
            "narrow_precision",
            explanation,
            dataclasses.replace(rounding, compute=format, accumulate=formats[0]),
        )
    for format in formats:
        yield from sums_in(format)


def unexplained(failure: Failure) -> Diagnosis:
    target = failure.target[failure.positions]
    error, size = rms(target.error(failure.actual[failure.positions])), rms(widened(target.value))
    bits = f", and it is good to {max(math.log2(size / error), 0):.0f} bits" if size and error else ""
    explanation = f"No known fault fits: the errors in {failure.path} {cluster(failure)}{bits}."
    return Diagnosis(
        cause="unknown", explanation=explanation, evidence=f"{_extent(failure)}.", tensors=[failure.path]
    )
