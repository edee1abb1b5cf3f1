"""Why a result failed: a known fault that reproduces it, a symptom, a precision that would explain it, or else where."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from opverify.judge.expectation import Expectation
from opverify.judge.failure import Failure
from opverify.judge.report import Diagnosis
from opverify.judge.suspects import Suspects
from opverify.judge.symptoms import cluster, symptoms
from opverify.judge.target import MAX_Z, Target, rms, widened
from opverify.numerics.envelope import Envelope
from opverify.numerics.plain import SUMS
from opverify.numerics.precision import FORMATS, Rounding

BUDGET = 3e10
"""The work that is spent on the known faults of a failed result."""
MOST_CAUSES = 3


def diagnose(suspects: Suspects, failures: Sequence[Failure]) -> list[Diagnosis]:
    """Best first. Wrong outputs are explained before gradients, which a wrong forward pass spoils in its own way."""
    leading = [failure for failure in failures if not failure.target.is_gradient] or list(failures)
    worst = max(leading, key=lambda failure: (failure.path == "outputs.y", failure.wrong.sum()))
    found = (
        _reproduced(suspects, leading) or list(_seen(worst)) or list(_noise_like(suspects, leading, worst))
    )
    by_cause = {diagnosis.cause: diagnosis for diagnosis in reversed(found)}
    return [diagnosis for diagnosis in found if by_cause[diagnosis.cause] is diagnosis][:MOST_CAUSES] or [
        unexplained(worst)
    ]


def _extent(failure: Failure) -> str:
    error = failure.target[failure.positions].error(failure.actual[failure.positions])
    largest = np.max(error[failure.wrong[failure.positions]], initial=0)
    size = f"by up to {largest:.3g}" if np.isfinite(largest) else "some as NaN or infinity"
    return f"{np.count_nonzero(failure.wrong)} of {failure.actual.size} elements of {failure.path} are off, {size}"


def _reproduced(suspects: Suspects, failures: Sequence[Failure]) -> list[Diagnosis]:
    ranked = []
    for fault, tensors in suspects.results([failure.path for failure in failures], BUDGET):
        explained = [failure for failure in failures if failure.is_explained_by(tensors[failure.path])]
        if sum(failure.wrong.sum() for failure in explained) > 0.9 * sum(
            failure.wrong.sum() for failure in failures
        ):
            misfit = sum(failure.misfit(tensors[failure.path]) for failure in failures)
            diagnosis = Diagnosis(
                cause=fault.cause,
                explanation=fault.explanation,
                evidence=f"{_extent(explained[0])}; this fault gives the same values within rounding.",
                tensors=[failure.path for failure in explained],
            )
            ranked.append((misfit, diagnosis))
    # Faults that fit about equally well keep their order, in which the likelier comes first.
    best = min((misfit for misfit, _ in ranked), default=0)
    return [diagnosis for misfit, diagnosis in ranked if misfit <= 1.05 * best + 1e-6]


def _seen(failure: Failure) -> Iterator[Diagnosis]:
    for cause, explanation in symptoms(failure):
        yield Diagnosis(
            cause=cause, explanation=explanation, evidence=f"{_extent(failure)}.", tensors=[failure.path]
        )
        return


def _noise_like(suspects: Suspects, failures: Sequence[Failure], worst: Failure) -> Iterator[Diagnosis]:
    """Causes whose errors have a known size but no known values."""
    expectation = suspects.expectation

    def diagnosis(cause: str, explanation: str, evidence: str) -> Diagnosis:
        return Diagnosis(
            cause=cause,
            explanation=explanation,
            evidence=f"{_extent(worst)}; {evidence}.",
            tensors=[failure.path for failure in failures],
        )

    if _overflowed(expectation, worst):
        explanation = "An intermediate overflows float16, though the answer is representable."
        yield diagnosis(
            "intermediate_overflow", explanation, "all of them depend on an intermediate beyond 65504"
        )
        return
    for fault in suspects.faults:
        if fault.unstable and _is_noise(
            worst, expectation.under(Envelope(expectation.rounding), fault)[worst.path]
        ):
            yield diagnosis(fault.cause, fault.explanation, "that formula's rounding error is of this size")
            return
    fits = []
    for cause, explanation, rounding in _narrower(expectation):
        target = expectation.under(Envelope(rounding))[worst.path]
        if _is_noise(worst, target):
            distance = abs(math.log(target.score(worst.actual).rms_z / 0.5))
            fits.append(
                (
                    distance,
                    diagnosis(cause, explanation, "the errors are noise of the size that this would cause"),
                )
            )
    yield from (found for _, found in sorted(fits, key=lambda fit: fit[0])[:1])


def _overflowed(expectation: Expectation, failure: Failure) -> bool:
    if expectation.rounding.storage.name != "float16":
        return False
    tainted = np.isinf(
        expectation.under(Envelope(expectation.rounding, FORMATS["float16"].largest))[failure.path].deviation
    )
    values = widened(failure.actual[failure.wrong])
    return bool(tainted[failure.wrong].all() and np.mean(~np.isfinite(values) | (values == 0)) > 0.5)


def _is_noise(failure: Failure, target: Target) -> bool:
    """Whether the error fills the wider envelope, without leaving it: a fault in a few elements does not."""
    score = target.score(failure.actual)
    widened_here = target.deviation > 2 * failure.target.deviation
    z = score.z[widened_here & np.isfinite(target.deviation)]
    if np.count_nonzero(score.z > MAX_Z) > 0.02 * failure.wrong.sum() or not widened_here.any():
        return False
    return not z.size or (0.04 < rms(z) < 2 * score.rms_limit and np.mean(z > rms(z) / 8) > 0.3)


def _narrower(expectation: Expectation) -> Iterator[tuple[str, str, Rounding]]:
    rounding, used = expectation.rounding, {step.primitive for step in expectation.program.steps}
    if "matmul" in used and rounding.compute.name == "float32" and not rounding.operands:
        explanation = "Matrix products run in TF32, which was not declared."
        yield "tf32", explanation, dataclasses.replace(rounding, operands=FORMATS["tf32"])
    for format in (FORMATS[name] for name in ("float32", "float16", "bfloat16")):
        if format.digits < rounding.compute.digits:
            accumulate = FORMATS["float32"]
            explanation = (
                f"Intermediates are rounded to {format.name}, but {rounding.compute.name} was expected."
            )
            yield (
                "narrow_precision",
                explanation,
                dataclasses.replace(rounding, compute=format, accumulate=accumulate),
            )
        plausible = format is rounding.storage or rounding.storage.digits > 11
        if plausible and format.digits < rounding.accumulate.digits and used & {*SUMS, "softmax"}:
            explanation = f"Sums are accumulated in {format.name} instead of {rounding.accumulate.name}."
            yield "narrow_accumulator", explanation, dataclasses.replace(rounding, accumulate=format)


def unexplained(failure: Failure) -> Diagnosis:
    target = failure.target[failure.positions]
    error, size = rms(target.error(failure.actual[failure.positions])), rms(widened(target.value))
    bits = f", and it is good to {max(math.log2(size / error), 0):.0f} bits" if size and error else ""
    explanation = f"No known fault fits: the errors in {failure.path} {cluster(failure)}{bits}."
    return Diagnosis(
        cause="unknown", explanation=explanation, evidence=f"{_extent(failure)}.", tensors=[failure.path]
    )
