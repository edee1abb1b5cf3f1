"""A tensor that failed, with what the diagnoses need to know about it."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opverify.backend import Call
from opverify.judge.target import MAX_Z, SAMPLE, Score, Target, rms, sample, widened
from opverify.tensors.dtypes import Array, Shape


@dataclass(frozen=True)
class Failure:
    call: Call
    path: str
    actual: Array
    target: Target
    score: Score
    roundoff: float
    """Of the kernel's intermediates."""

    @property
    def shape(self) -> Shape:
        return self.call.specs[self.path].shape

    @cached_property
    def wrong(self) -> Array:
        """Marks the mismatches or, where the error is only too large on the whole, the larger errors."""
        return self.score.z > (MAX_Z if self.score.max_z > MAX_Z else 0.9 * self.score.rms_z)

    @cached_property
    def positions(self) -> Array:
        """The elements that explanations are tested on: some of the wrong ones, and some from all over."""
        wrong = np.flatnonzero(self.wrong)
        return np.union1d(wrong[:: len(wrong) // SAMPLE + 1], sample(self.actual.size))

    @cached_property
    def _seen(self) -> tuple[Array, Target]:
        return self.actual[self.positions], self.target[self.positions]

    @cached_property
    def _reference_misfit(self) -> float:
        return self.misfit(self.target.value)

    def _z_around(self, explanation: Array) -> Array:
        actual, target = self._seen
        centre = explanation[self.positions]
        # A fault that scales the values scales their noise too, and what it adds has noise of its own.
        truth, size = widened(target.value), np.nan_to_num(np.abs(widened(centre)), posinf=0)
        growth = max(rms(size) / (rms(truth) or np.inf), 0.25) if size.any() else 0.0
        changed = np.nan_to_num(np.abs(widened(centre) - truth), posinf=0)
        added = np.minimum(changed + rms(changed) * (changed != 0), size + rms(size))
        deviation = np.where(
            np.isinf(target.deviation), np.inf, target.deviation * growth + 2 * self.roundoff * added
        )
        if not target.format:
            deviation = target.deviation
        return dataclasses.replace(target, value=centre, deviation=deviation, rule=None).z(actual)

    def misfit(self, explanation: Array) -> float:
        """A robust measure of how far the tensor is from `explanation`; near 0 where it is within noise."""
        return float(np.mean(np.log1p(np.square(np.minimum(self._z_around(explanation), 1e6)))))

    def is_explained_by(self, explanation: Array, exceptions: float = 0.0) -> bool:
        """`exceptions` is a share of the elements that may differ all the same."""
        z = self._z_around(explanation)
        if exceptions:
            z = np.sort(z)[: int(z.size * (1 - 1.1 * exceptions))]
        mismatches = np.count_nonzero(self.score.z[self.positions] > MAX_Z)
        return bool(
            np.count_nonzero(z > MAX_Z) <= mismatches * 0.03
            and rms(np.minimum(z, MAX_Z)) <= self.score.rms_limit + (self.target.rule is not None)
            and self.misfit(explanation) < self._reference_misfit / 2
            and self._left_over(explanation) < 0.5
        )

    def _left_over(self, explanation: Array) -> float:
        """The typical share of a wrong element's error that `explanation` leaves."""
        wrong = self.positions[self.wrong[self.positions]]
        target, actual = self.target[wrong], self.actual[wrong]
        shares = target.centred_on(explanation[wrong]).excess(actual) / target.excess(actual)
        return float(np.median(np.nan_to_num(shares, nan=1.0))) if wrong.size else 1.0
