"""The verdict on one result."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opverify.backend import Call, Result
from opverify.judge import fitting
from opverify.judge.diagnosis import diagnose, unexplained
from opverify.judge.expectation import Expectation
from opverify.judge.failure import Failure
from opverify.judge.metrics import describe
from opverify.judge.options import Tolerance
from opverify.judge.report import Diagnosis, ResultReport, TensorReport, Verdict
from opverify.judge.suspects import Suspects
from opverify.judge.target import MAX_Z, Score, Target, rms, sample, widened
from opverify.judge.ties import Ties
from opverify.numerics.precision import Precision, Rounding
from opverify.ops.common_faults import unchanged
from opverify.tensors.dtypes import Array, Spec

CHAOTIC_SHARE = 0.1


class Comparison(NamedTuple):
    """Flat tensors against their targets, element by element."""

    tensors: dict[str, Array]
    targets: dict[str, Target]
    scores: dict[str, Score]

    @property
    def failed(self) -> list[str]:
        return [path for path, score in self.scores.items() if not score.passes]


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
        expectation = suspects.expectation
        comparison = self.compare(self.well_shaped(result), expectation)
        reasons = {path: _reason(comparison.scores[path], self._rule) for path in comparison.failed}
        diagnoses = self._diagnoses(suspects, comparison) if reasons else []
        if self.fits_faults and not reasons:
            unclean = fitting.residuals(expectation, comparison.tensors, comparison.scores)
            convictions = sorted(
                fitting.convictions(suspects, unclean), key=lambda conviction: round(conviction.remaining, 3)
            )
            reasons = dict.fromkeys(
                (conviction.path for conviction in convictions),
                "Its error is small, but is a pattern rather than noise.",
            )
            diagnoses = [conviction.diagnosis for conviction in convictions[:1]]
        tensors = {}
        for path, given in result.tensors.items():
            spec = Spec(given.shape, given.dtype)
            if path in comparison.scores:
                tensors[path] = describe(
                    comparison.tensors[path],
                    spec,
                    comparison.targets[path],
                    comparison.scores[path],
                    reasons.get(path),
                )
            else:
                reason = (
                    f"{path} has shape {list(spec.shape)}, but must have {list(self.call.specs[path].shape)}."
                )
                tensors[path] = TensorReport(
                    verdict="fail", reason=reason, dtype=spec.dtype.name, shape=list(spec.shape)
                )
                diagnoses.insert(
                    0,
                    Diagnosis(
                        cause="wrong_shape",
                        explanation=reason,
                        evidence="No element was compared.",
                        tensors=[path],
                    ),
                )
        verdict, summary = self._verdict(tensors, diagnoses, comparison, expectation)
        if verdict == "inconclusive":
            tensors = {
                path: tensor.model_copy(update={"verdict": verdict}) for path, tensor in tensors.items()
            }
        return ResultReport(
            verdict=verdict,
            summary=summary,
            diagnoses=diagnoses,
            tensors=tensors,
            omitted=[path for path in self.call.specs if path not in tensors],
            notes=list(self._notes(tensors, comparison)),
            precision=expectation.rounding.declared(),
        )

    def _diagnoses(self, suspects: Suspects, comparison: Comparison) -> list[Diagnosis]:
        roundoff = suspects.expectation.rounding.compute.roundoff
        tensors, targets, scores = comparison
        failures = [
            Failure(self.call, path, tensors[path], targets[path], scores[path], roundoff)
            for path in comparison.failed
        ]
        passed = {path: targets[path] for path in tensors if path not in comparison.failed}
        return [unexplained(failures[0])] if self._baseline else diagnose(suspects, failures, passed)

    def _verdict(
        self,
        tensors: Mapping[str, TensorReport],
        diagnoses: list[Diagnosis],
        comparison: Comparison,
        expectation: Expectation,
    ) -> tuple[Verdict, str]:
        if failed := [path for path, tensor in tensors.items() if tensor.verdict == "fail"]:
            word, rest = diagnoses[0].explanation.split(" ", 1)
            alike = [d.cause.replace("_", " ") for d in diagnoses[1:] if diagnoses[0].cause != "wrong_shape"]
            rest = f"{rest[:-1]} (or, alike on these inputs: {', '.join(alike)})." if alike else rest
            return "fail", f"fails at {listed(failed)}: {word.lower() if word.istitle() else word} {rest}"
        if weakness := next(self._weaknesses(comparison, expectation), None):
            return "inconclusive", f"is inconclusive: nothing is wrong, but {weakness}."
        return "pass", "passes."

    def _weaknesses(self, comparison: Comparison, expectation: Expectation) -> Iterator[str]:
        targets = {path: comparison.targets[path] for path in comparison.tensors}
        zeros = {path: np.broadcast_to(0.0, target.value.shape) for path, target in targets.items()}
        idle = {
            path: given.reshape(-1) for path in targets if (given := unchanged(self.call, path)) is not None
        }
        for name, stand_in in (("zeros", zeros), ("the input, returned unchanged,", zeros | idle)):
            if _would_pass(stand_in, targets):
                yield f"on these inputs {name} would pass too"
        main = f"outputs.{self.call.main_output}"
        is_output = main in targets and not targets[main].is_gradient  # true gradients are often zero
        if is_output and _is_swamped(comparison.tensors[main], targets[main]):
            yield f"on these inputs rounding may be, and here is, as large as {main} itself"
        for path, target in targets.items() if expectation.program.has_feedback else ():
            if target.value.size and np.isinf(target.deviation).mean() > CHAOTIC_SHARE:
                yield f"on these inputs the loop amplifies rounding until it swamps {path}"

    def _notes(self, tensors: Mapping[str, TensorReport], comparison: Comparison) -> Iterator[str]:
        for path, actual in comparison.tensors.items():
            target, report = comparison.targets[path], tensors[path]
            if report.dtype != target.dtype.name:
                yield f"{path} is {report.dtype}, and was judged as the {target.dtype} that the op returns."
            if report.unjudged:
                yield (
                    f"{report.unjudged} elements of {path} were not judged: a right kernel could give "
                    "anything there, as after an overflow."
                )
            if target.format and target.latitude and not actual.all():
                size = np.abs(target.value[actual == 0])
                if flushed := np.count_nonzero(
                    (size < target.latitude) & (size > target.latitude * target.format.roundoff)
                ):
                    yield f"{flushed} subnormal elements of {path} were flushed to zero, which is accepted."


def _would_pass(stand_in: Mapping[str, Array], targets: Mapping[str, Target]) -> bool:
    """Whether it passes without being the exact answer."""
    pairs = [(stand_in[path], target) for path, target in targets.items()]
    return (
        all(target[sample(x.size)].score(x[sample(x.size)]).passes for x, target in pairs)
        and all(target.score(x).passes for x, target in pairs)
        and not all(np.array_equal(widened(x), target.value, equal_nan=True) for x, target in pairs)
    )


def _is_swamped(actual: Array, target: Target) -> bool:
    seen = sample(actual.size)
    seen = seen[np.isfinite(target.deviation[seen])]
    size = rms(widened(target.value[seen]))
    return (
        not target.rule and actual.size > 1 and size > 0 and rms(target[seen].excess(actual[seen])) > size / 2
    )


def _reason(score: Score, rule: Tolerance | None) -> str:
    if score.max_z <= MAX_Z:
        return f"On the whole its error is {score.rms_z:.1f} times the most that rounding gives."
    count = np.count_nonzero(score.z > MAX_Z)
    limit = "the given tolerance allows" if rule else "rounding explains"
    return f"{count} of its {score.z.size} elements {'is' if count == 1 else 'are'} further off than {limit}."


def listed(names: list[str], most: int = 4) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
