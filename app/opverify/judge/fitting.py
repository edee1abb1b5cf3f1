"""Tests of a whole tensor, for small coherent faults that hide inside the envelope of each element.

A right kernel's error is noise. If instead it is largely one known pattern, and right kernels show no such
pattern on these inputs, the kernel is wrong however small the error is.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opverify.judge.expectation import Expectation
from opverify.judge.report import Diagnosis
from opverify.judge.suspects import Suspects
from opverify.judge.target import MAX_Z, Score, rms, sample, widened
from opverify.numerics.emulation import EAGER_EVERY
from opverify.numerics.precision import FORMATS
from opverify.ops import Fault
from opverify.tensors.dtypes import FLOATS, Array

BUDGET = 2e9
"""The work that is spent on the known faults of a result that has passed element by element."""
SIGNIFICANCE = 6.0
EXPLAINED = 0.5
"""The most of the squared excess error that may be left once the pattern is taken out."""
REPRODUCED = 0.005
"""The same, for a fault that gives the kernel's very bits."""
EVIDENCE_BITS = 16
"""How unlikely it must be that a right kernel has such a fault's bits by chance."""


class Conviction(NamedTuple):
    path: str
    remaining: float
    diagnosis: Diagnosis


class Residual:
    """A tensor's error at the sampled elements, each in units of its own noise."""

    def __init__(self, expectation: Expectation, path: str, actual: Array) -> None:
        self._expectation, self.path = expectation, path
        self._sample = sample(actual.size)
        whole = expectation.targets[path][self._sample]
        compute, given = expectation.rounding.compute, widened(actual[self._sample])
        if (
            whole.format
            and compute.digits < whole.format.digits
            and np.array_equal(compute.round(given), given)
        ):
            # The kernel rounded to its own precision before it widened the tensor, so that is the final
            # rounding.
            whole = dataclasses.replace(whole, dtype=FLOATS.get(compute.name, FLOATS["float16"]))
        self._usable = np.isfinite(whole.error(actual[self._sample]) + whole.deviation)
        if expectation.rounding.is_wide:  # a value that is itself noise can be matched by other noise
            self._usable &= np.abs(whole.value) > MAX_Z * whole.deviation
        self.target, self.actual = whole[self._usable], widened(self.at(actual))
        self._unit = np.hypot(self.target.deviation, self.target.final_rounding(np.abs(self.target.value)))
        self._excess = self.target.excess(self.actual)

    def at(self, tensor: Array) -> Array:
        return tensor[..., self._sample][..., self._usable]

    def is_clean(self, score: Score) -> bool:
        """Whether it is so near the reference that no fault could matter."""
        rounding, format = self._expectation.rounding, self.target.format
        floor = max(3 * rounding.accumulate.roundoff, 0.03 * format.roundoff if format else 0)
        return rms(self._excess) <= floor * rms(self.target.value) or (rounding.is_wide and score.rms_z < 0.5)

    def misfit(self, actual: Array, centre: Array) -> float:
        return float(np.sum(np.square(self.target.centred_on(centre).excess(actual) / self._unit)))

    @cached_property
    def _misfit(self) -> float:
        """What the best right explanation leaves."""
        centres = [
            self.target.value,
            *(self.at(tensors[self.path]) for tensors in self._expectation.near_references),
        ]
        return min(self.misfit(self.actual, centre) for centre in centres)

    def remaining(self, centre: Array) -> float:
        return self.misfit(self.actual, centre) / self._misfit if self._misfit else 1.0

    @cached_property
    def _run_errors(self) -> Array:
        return np.nan_to_num(self._expectation.measured.errors[self.path][:, self._usable], posinf=0)

    def _weights(self, pattern: Array) -> Array:
        scaled = pattern / self._unit
        return np.asarray(scaled / self._unit / np.sum(np.square(scaled)))

    def amount(self, pattern: Array) -> float:
        """How many times the error holds `pattern`, by least squares."""
        return float(np.sum((self.actual - self.target.value) * self._weights(pattern)))

    def stands_out(self, pattern: Array, significance: float = SIGNIFICANCE) -> bool:
        """Whether the error holds far more of `pattern` than chance, or an emulated kernel, puts there."""
        amount = abs(self.amount(pattern))
        # Equal values err alike, so each counts once.
        values = self._expectation.rounding.compute.round(self.target.value)
        _, which, copies = np.unique(values, return_inverse=True, return_counts=True)
        if not amount * math.sqrt(np.sum(np.square(pattern / self._unit) / copies[which])) > significance / 2:
            return False
        return amount > significance * rms(np.sum(self._run_errors * self._weights(pattern), axis=1))

    def convicts(self, fault: Fault, faulty: Array) -> bool:
        remaining, pattern = self.remaining(faulty), faulty - self.target.value
        if not remaining <= EXPLAINED:
            return False
        if remaining <= REPRODUCED and self._has_its_bits(faulty, each_apart=fault.spoil is not None):
            # In float32 no run has any kernel's bits, so there the runs must rule the pattern out by its
            # size.
            return not self._expectation.rounding.is_wide or self.stands_out(pattern, SIGNIFICANCE / 2)
        return 0.7 < self.amount(pattern) < 1.4 and self.stands_out(pattern)

    def _has_its_bits(self, faulty: Array, each_apart: bool) -> bool:
        """Whether the kernel lands on the fault's values more often, or more exactly, than chance allows.

        `each_apart` says that the fault changes each element by its own amount, as a wrong final rounding
        does.
        """
        left = self.target.centred_on(faulty).excess(self.actual)
        # Any formula that cancels or saturates can land near zero, where the value is far inside its noise.
        size = np.abs(self.target.value)
        witnesses = (self._excess > 16 * left) & (
            (np.abs(self.actual) > size / 16) | (size > self.target.deviation / 16)
        )
        target, actual = self.target[witnesses], self.actual[witnesses]
        closeness = left[witnesses] + target.final_rounding(np.abs(actual))
        # One flipped kink can give an element or two a fault's value, to all the digits that the kernel
        # computes in.
        spare_digits = (
            max(target.format.digits - self._expectation.rounding.compute.digits, 0) if target.format else 0
        )
        bits = np.clip(2 + np.log2(self._excess[witnesses] / closeness), 2, 4 + spare_digits)
        distinct = FORMATS["float32"].round(
            target.value if each_apart else np.where(actual, actual, target.value)
        )
        if bits[np.unique(distinct, return_index=True)[1]].sum() < EVIDENCE_BITS:
            return False
        shares = (np.abs(target.value + self._run_errors[:, witnesses] - actual) <= closeness).mean(1)
        if each_apart:
            return bool(shares[::EAGER_EVERY].max() < 0.8)
        if not (chance := shares.mean()):
            return True
        # Where one rounding decides a whole row, the runs' shares vary as if the witnesses were few.
        independent = min(chance * (1 - chance) / shares.var(), actual.size)
        return bool(shares.max() < 0.8 and -independent * np.log2(chance) >= EVIDENCE_BITS * 0.75)

    def bias(self) -> Diagnosis | None:
        """A slope or an offset against the reference, which needs no known fault."""
        truth = self.target.value
        for cause, pattern in (("constant_factor", truth), ("constant_offset", np.ones_like(truth))):
            amount = self.amount(pattern)
            if rms(amount * pattern) < MAX_Z * self._expectation.rounding.function_error * rms(truth):
                continue  # a library function may be off by this much everywhere, as where it saturates
            if (remaining := self.remaining(truth + amount * pattern)) <= EXPLAINED and self.stands_out(
                pattern
            ):
                effect = (
                    f"{1 + amount:.7g} times the reference" if pattern is truth else f"off by {amount:+.3g}"
                )
                evidence = f"That explains {1 - remaining:.0%} of the error beyond rounding."
                return Diagnosis(
                    cause=cause,
                    explanation=f"The result is consistently {effect}.",
                    evidence=evidence,
                    tensors=[self.path],
                )
        return None


def residuals(
    expectation: Expectation, tensors: Mapping[str, Array], scores: Mapping[str, Score]
) -> list[Residual]:
    """Of the tensors that are further off than one final rounding."""
    if expectation.rounding.compute.name == "float64":
        return []  # the reference's own rounding would be the pattern
    noisy = [
        path
        for path, score in scores.items()
        if score.max_z and expectation.targets[path].value.dtype.kind == "f"
    ]
    found = (Residual(expectation, path, tensors[path]) for path in noisy)
    return [residual for residual in found if not residual.is_clean(scores[residual.path])]


def convictions(suspects: Suspects, unclean: list[Residual]) -> Iterator[Conviction]:
    if not unclean:
        return
    for fault, tensors in suspects.results([residual.path for residual in unclean], BUDGET):
        for residual in unclean:
            if residual.convicts(fault, faulty := residual.at(tensors[residual.path])):
                remaining = residual.remaining(faulty)
                yield Conviction(residual.path, remaining, _fitted(fault, residual.path, remaining))
    for residual in unclean:
        if diagnosis := residual.bias():
            yield Conviction(residual.path, EXPLAINED, diagnosis)


def _fitted(fault: Fault, path: str, remaining: float) -> Diagnosis:
    evidence = (
        f"This fault explains {1 - remaining:.1%} of the error beyond rounding in {path}; right kernels' "
        "errors do not follow it."
    )
    return Diagnosis(cause=fault.cause, explanation=fault.explanation, evidence=evidence, tensors=[path])
