"""The verdict on one result."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from opverify.backend import Call, Result
from opverify.judge import fitting, wording
from opverify.judge.diagnosis import diagnose, unexplained
from opverify.judge.expectation import Expectation
from opverify.judge.failure import Failure
from opverify.judge.metrics import describe
from opverify.judge.options import Tolerance
from opverify.judge.report import Diagnosis, ResultReport, TensorReport, Verdict
from opverify.judge.suspects import Suspects
from opverify.judge.target import Comparison, Target, widened
from opverify.judge.ties import Ties
from opverify.judge.weakness import weakness
from opverify.numerics.precision import Precision, Rounding
from opverify.tensors.dtypes import Array, Spec


class Examiner:
    """Judges the results of one call, and keeps what they share."""

    def __init__(self, call: Call, rule: Tolerance | None = None, baseline: Result | None = None) -> None:
        self.call = call
        self._rule = rule
        self._baseline = baseline and self.well_shaped(baseline)
        self._suspects: dict[Rounding, Suspects] = {}
        self._faulty_results: dict[tuple[str, bool], dict[str, Array]] = {}

    def suspects(self, precision: Precision) -> Suspects:
        rounding = precision.resolve(self.call.first_input.dtype)
        if rounding not in self._suspects:
            self._suspects[rounding] = Suspects(Expectation(self.call, rounding), self._faulty_results)
        return self._suspects[rounding]

    def well_shaped(self, result: Result) -> dict[str, Array]:
        return {
            path: x.reshape(-1)
            for path, x in result.tensors.items()
            if x.shape == self.call.specs[path].shape
        }

    @cached_property
    def _ties(self) -> Ties | None:
        return Ties.find(self.call)

    @property
    def fits_faults(self) -> bool:
        """A user's own rule or baseline replaces the tests of a whole tensor."""
        return self._rule is None and self._baseline is None

    def compare(self, tensors: Mapping[str, Array], expectation: Expectation) -> Comparison:
        comparison = self._scored(tensors, expectation.targets)
        if comparison.failed and not self._rule:
            return self._scored(tensors, expectation.measured.targets)
        return comparison

    def _scored(self, tensors: Mapping[str, Array], targets: Mapping[str, Target]) -> Comparison:
        targets = {path: self._as_asked(path, target) for path, target in targets.items()}
        tensors = self._ties.settle(tensors, targets) if self._ties else dict(tensors)
        return Comparison(tensors, targets, {path: targets[path].score(x) for path, x in tensors.items()})

    def _as_asked(self, path: str, target: Target) -> Target:
        if self._baseline and path in self._baseline:
            value = self._baseline[path].astype(target.value.dtype)
            rounded = (
                np.nan_to_num(target.final_rounding(np.abs(widened(value))), posinf=0) if target.format else 0
            )
            target = dataclasses.replace(
                target, value=value, deviation=np.hypot(np.sqrt(2) * target.deviation, rounded)
            )
        return dataclasses.replace(target, rule=self._rule) if self._rule else target

    def examine(self, result: Result) -> ResultReport:
        suspects = self.suspects(result.precision)
        comparison = self.compare(self.well_shaped(result), suspects.expectation)
        reasons, diagnoses = self._findings(suspects, comparison)
        tensors, notes = {}, list[str]()
        for path, given in result.tensors.items():
            spec = Spec(given.shape, given.dtype)
            if path in comparison.scores:
                actual, target = comparison.tensors[path], comparison.targets[path]
                tensors[path] = describe(actual, spec, target, comparison.scores[path], reasons.get(path))
                notes += wording.notes(path, tensors[path], actual, target)
            else:
                tensors[path], diagnosis = _misshapen(path, spec, self.call.specs[path])
                diagnoses.insert(0, diagnosis)
        verdict: Verdict
        if failed := [path for path, tensor in tensors.items() if tensor.verdict == "fail"]:
            verdict, summary = "fail", wording.failure_summary(failed, diagnoses)
        elif flaw := weakness(comparison, suspects.expectation):
            verdict, summary = (
                "inconclusive",
                f"is inconclusive: nothing is wrong, but on these inputs {flaw}.",
            )
            tensors = {
                path: tensor.model_copy(update={"verdict": verdict}) for path, tensor in tensors.items()
            }
        else:
            verdict, summary = "pass", "passes."
        return ResultReport(
            verdict=verdict,
            summary=summary,
            diagnoses=diagnoses,
            tensors=tensors,
            omitted=[path for path in self.call.specs if path not in tensors],
            notes=notes,
            precision=suspects.expectation.rounding.declared(),
        )

    def _findings(self, suspects: Suspects, comparison: Comparison) -> tuple[dict[str, str], list[Diagnosis]]:
        """The test that each wrong tensor failed, and the causes."""
        tensors, targets, scores = comparison
        if failed := comparison.failed:
            roundoff = suspects.expectation.rounding.compute.roundoff
            failures = [Failure(self.call, p, tensors[p], targets[p], scores[p], roundoff) for p in failed]
            passed = {path: targets[path] for path in tensors if path not in failed}
            reasons = {path: wording.failed_test(scores[path], targets[path]) for path in failed}
            return reasons, [unexplained(failures[0])] if self._baseline else diagnose(
                suspects, failures, passed
            )
        if not self.fits_faults:
            return {}, []
        found = fitting.convictions(suspects, fitting.residuals(suspects.expectation, tensors, scores))
        convictions = sorted(found, key=lambda c: (round(c.remaining, 3), c.diagnosis.cause != "zeros"))
        reasons = {c.path: "Its error is small, but is a pattern rather than noise." for c in convictions}
        return reasons, [conviction.diagnosis for conviction in convictions[:1]]


def _misshapen(path: str, given: Spec, expected: Spec) -> tuple[TensorReport, Diagnosis]:
    reason = f"{path} has shape {list(given.shape)}, but must have {list(expected.shape)}."
    return (
        TensorReport(verdict="fail", reason=reason, dtype=given.dtype.name, shape=list(given.shape)),
        Diagnosis(
            cause="wrong_shape", explanation=reason, evidence="No element was compared.", tensors=[path]
        ),
    )
