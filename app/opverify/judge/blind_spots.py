"""The known faults that a case could not have revealed."""

from collections.abc import Collection

import numpy as np

from opverify.judge import fitting
from opverify.judge.examiner import Examiner
from opverify.judge.expectation import Expectation
from opverify.judge.report import BlindSpot
from opverify.judge.target import MAX_Z, rms
from opverify.numerics.envelope import Envelope
from opverify.numerics.precision import Precision
from opverify.ops import Fault
from opverify.tensors.dtypes import Array, convert


def blind_spots(
    examiner: Examiner, precision: Precision, paths: Collection[str], covered: Collection[str] = ()
) -> list[BlindSpot]:
    """Each cause none of whose variants would have failed, in a kernel that supplied the tensors at `paths`.

    Causes in `covered` are passed over.
    """
    suspects = examiner.suspects(precision)
    expectation = suspects.expectation
    revealed = set(covered)
    for fault in suspects.faults:
        if fault.unstable and fault.cause not in revealed and _loses_digits(expectation, fault, paths):
            revealed.add(fault.cause)
    for fault, tensors in suspects.results(paths, skip=revealed):
        if _fails(examiner, expectation, fault, tensors):
            revealed.add(fault.cause)
    first_of_cause = {fault.cause: fault for fault in reversed(suspects.faults)}
    has_gradients = any(expectation.targets[path].is_gradient for path in paths)
    return [
        BlindSpot(
            cause=fault.cause,
            explanation=fault.explanation,
            revealed_by=fault.revealed_by
            if has_gradients or "gradient" not in fault.cause
            else f"gradients, on {fault.revealed_by}",
        )
        for fault in suspects.faults
        if fault.cause not in revealed and first_of_cause[fault.cause] is fault
    ]


def _fails(examiner: Examiner, expectation: Expectation, fault: Fault, faulty: dict[str, Array]) -> bool:
    targets = expectation.targets
    changed = {path: x for path, x in faulty.items() if not np.array_equal(x, targets[path].value)}
    comparison = examiner.compare(
        {path: convert(x, targets[path].dtype) for path, x in (faulty if changed else {}).items()},
        expectation,
    )
    if comparison.failed or not examiner.fits_faults:
        return bool(comparison.failed)
    unclean = fitting.residuals(expectation, comparison.tensors, comparison.scores)
    return any(residual.convicts(fault, residual.at(faulty[residual.path])) for residual in unclean)


def _loses_digits(expectation: Expectation, fault: Fault, paths: Collection[str]) -> bool:
    unstable = expectation.under(Envelope(expectation.rounding), fault)
    return any(
        rms(
            np.fmin(unstable[path].deviation / expectation.targets[path].allowed(), MAX_Z)
            * np.isfinite(unstable[path].value)
        )
        > 1
        for path in paths
    )
