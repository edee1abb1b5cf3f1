"""The figures that a report gives for one tensor, and for a pair of results."""

import math

import numpy as np

from opverify.judge.report import Element, NonFinite, Pair, PassingTolerance, TensorReport
from opverify.judge.target import MAX_Z, Score, Target, widened
from opverify.tensors.dtypes import Array, Spec, blocks

WORST = 5


def describe(actual: Array, given: Spec, target: Target, score: Score, reason: str | None) -> TensorReport:
    maxima, squares, counts = np.zeros(3), np.zeros(2), np.zeros(7, int)
    worst: list[tuple[float, int]] = []
    for block in blocks(actual.size):
        part, values = target[block], widened(actual[block])
        expected, error = widened(part.value), part.error(actual[block])
        badness = (
            np.where(score.z[block] > MAX_Z, np.fmin(error, np.inf), 0) if score.max_z > MAX_Z else error
        )
        worst = _with_worst(worst, block.start, badness)
        if not np.isfinite(error.max() + part.deviation.max()):
            disagree = ~np.isfinite(error) & (score.z[block] > MAX_Z)
            unjudged = np.isinf(part.deviation)
            marks = (
                np.isnan(expected),
                np.isnan(values),
                np.isinf(expected),
                np.isinf(values),
                disagree,
                unjudged,
            )
            kept = np.isfinite(error) & ~unjudged
            counts += [*map(np.count_nonzero, marks), np.count_nonzero(~kept)]
            expected, error = expected[kept], error[kept]
        size = np.abs(expected)
        ratios = (error, error / size, error / part.spacing(size))
        maxima = np.maximum(maxima, [np.fmax.reduce(ratio, initial=0) for ratio in ratios])
        squares += [np.einsum("i,i", error, error), np.einsum("i,i", size, size)]
    *non_finite, unjudged_count, left_out = map(int, counts)
    atol, rtol, ulp = map(float, maxima)
    return TensorReport(
        verdict="fail" if reason else "pass",
        reason=reason,
        dtype=given.dtype.name,
        shape=list(given.shape),
        mismatches=int(np.count_nonzero(score.z > MAX_Z)),
        unjudged=unjudged_count,
        max_abs_error=atol,
        max_rel_error=rtol,
        max_ulp=ulp,
        rms_error=math.sqrt(squares[0] / max(actual.size - left_out, 1)),
        max_z=score.max_z,
        rms_z=score.rms_z,
        correct_bits=round(max(float(np.log2(squares[1] / squares[0])) / 2, 0), 1) if squares[0] else None,
        passing_tolerance=None if non_finite[-1] else PassingTolerance(atol=atol, rtol=rtol),
        non_finite=NonFinite(**dict(zip(NonFinite.model_fields, non_finite, strict=True))),
        worst=_elements(actual, given, target, np.array([position for _, position in worst], int)),
    )


def _with_worst(worst: list[tuple[float, int]], start: int, badness: Array) -> list[tuple[float, int]]:
    """Merges one block into the pairs of negated error and position so far."""
    bar = -worst[-1][0] if len(worst) == WORST else 0.0
    above = np.flatnonzero(badness > bar)
    above = above[np.argsort(-badness[above], kind="stable")[:WORST]]
    return sorted([*worst, *zip((-badness[above]).tolist(), (start + above).tolist(), strict=True)])[:WORST]


def _elements(actual: Array, given: Spec, target: Target, positions: Array) -> list[Element]:
    values, target = actual[positions], target[positions]
    columns = (
        values if values.dtype.kind in "iu" else widened(values),
        target.value,
        target.error(values),
        target.allowed(),
    )
    return [
        Element(
            index=np.unravel_index(position, given.shape),
            actual=value,
            expected=expected,
            abs_error=error,
            allowed_error=allowed,
        )
        for position, value, expected, error, allowed in zip(
            positions, *(column.tolist() for column in columns), strict=True
        )
    ]


def compare_pair(names: tuple[str, str], path: str, a: Array, b: Array, target: Target) -> Pair:
    largest, ulps, differing = 0.0, 0.0, 0
    for block in blocks(a.size):
        x, y = widened(a[block]), widened(b[block])
        differs = (a[block] != b[block] if a.dtype.kind in "iu" else x != y) & ((x == x) | (y == y))
        gap = np.where(differs, np.abs(x - y), 0)
        if np.isnan(gap.max()):
            gap[np.isnan(gap)] = np.inf
        largest = max(largest, float(gap.max()))
        ulps = max(
            ulps, float(np.fmax.reduce(gap / target.spacing(np.maximum(np.abs(x), np.abs(y))), initial=0))
        )
        differing += int(np.count_nonzero(differs))
    ulps = math.inf if math.isinf(largest) else ulps
    return Pair(a=names[0], b=names[1], tensor=path, max_abs_diff=largest, max_ulp=ulps, differing=differing)
