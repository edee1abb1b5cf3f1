"""Runs a sweep one case at a time. The caller runs the kernels and the judge."""

import re
from collections.abc import Callable
from typing import Literal

from opverify.backend import Call
from opverify.judge.examiner import Examiner
from opverify.judge.report import Record, Report, ResultReport
from opverify.judge.target import MAX_Z
from opverify.sweeps.results import Failure, Remark, Stop, SweepResult, has_wrong_elements
from opverify.sweeps.shrinking import SMALL, Search
from opverify.sweeps.spec import SweepSpec
from opverify.sweeps.state import Inquiry, Standing, SweepState
from opverify.sweeps.trials import Trial, build, generate, suite_size

Run = Callable[[Call], Report]

MARGINAL_Z = 3 * MAX_Z
FRESH_SEEDS, REPEATS = 5, 2
"""A marginal failure counts once it has come back on `REPEATS` of `FRESH_SEEDS` fresh draws of the values."""
SHRINK_RUNS = {"fail": 200, "error": 40}
"""Fewer for errors, since each may be a time-out."""
CASES_PER_FAILURE = 4
"""A kernel has also failed enough after this many failed cases for each of `max_failures`."""
MAX_REMARKS = 100


class Progress(Record):
    cases_run: int
    budget: int
    failures: int
    activity: Literal["sweeping", "confirming", "shrinking"]


class Sweep:
    """Judge `next()` and `record` the report, until it is None. `state` may be stored at any time."""

    def __init__(self, spec: SweepSpec, state: SweepState | None = None) -> None:
        self.spec, self.state = spec, state or SweepState()
        self._trial: Trial | None = None
        self._move = ""
        for number in range(len(spec.dtypes) if state is None else 0):
            generate(spec, number)  # refuses a spec that allows no case, before anything runs

    def next(self) -> Trial | None:
        """The case to judge now: the same one until its report is recorded."""
        state = self.state
        while not self._trial and state.inquiries:
            self._trial = self._follow_up(state.inquiries[0])
            if not self._trial:
                state.file(state.inquiries.pop(0).failure)
        if not self._trial and self._stop() == "unfinished":
            while not self._wants(state.next_number):
                state.next_number += 1
            self._trial = generate(self.spec, state.next_number)
        return self._trial

    def record(self, report: Report) -> None:
        trial = self.next()
        if trial is None:
            raise RuntimeError("The sweep is over: there is no case to record a report for.")
        self._trial = None
        if not self.state.inquiries:
            self._record_case(trial, report)
        elif (inquiry := self.state.inquiries[0]).repeats_needed:
            self._record_repeat(inquiry, report)
        else:
            inquiry.search.done(self._move)
            if _fails_alike(inquiry.failure, report):
                inquiry.failure = _shrunk(inquiry.failure, trial, report)

    def step(self, run: Run) -> bool:
        """Runs one case. False once there is none left."""
        if trial := self.next():
            self.record(run(trial.call))
        return trial is not None

    @property
    def only_kernel(self) -> str | None:
        """While a failure is confirmed or shrunk, the one kernel that has to run on `next()`."""
        return self.state.inquiries[0].failure.kernel if self.next() and self.state.inquiries else None

    @property
    def progress(self) -> Progress:
        state = self.state
        return Progress(
            cases_run=state.cases_run,
            budget=self.spec.budget,
            failures=len(state.failures) + sum(not each.repeats_needed for each in state.inquiries),
            activity=state.inquiries[0].activity if state.inquiries else "sweeping",
        )

    def result(self) -> SweepResult:
        return self.state.result(self.spec, "unfinished" if self.state.inquiries else self._stop())

    def _stop(self) -> Stop:
        state = self.state
        if any(map(self._has_failed_enough, state.standings)) and not self._watched():
            return "failures"
        upcoming = range(state.next_number, state.next_number + len(self.spec.dtypes))
        if (number := next(filter(self._wants, upcoming), None)) is None:
            return "covered"
        return "budget" if number >= self.spec.budget else "unfinished"

    def _has_failed_enough(self, kernel: str) -> bool:
        failures, enough = self.state.failures_of(kernel), self.spec.max_failures
        return (
            len(failures) >= enough or sum(len(each.cases) for each in failures) >= CASES_PER_FAILURE * enough
        )

    def _watched(self) -> list[dict[str, Standing]]:
        return [each for kernel, each in self.state.standings.items() if not self._has_failed_enough(kernel)]

    def _wants(self, number: int) -> bool:
        """After the first round, a dtype is tried only while it has a blind spot."""
        dtype = self.spec.dtypes[number % len(self.spec.dtypes)]
        blind = any(each[dtype].coverage.open for each in self._watched() if dtype in each)
        return blind or number < suite_size(self.spec)

    def _follow_up(self, inquiry: Inquiry) -> Trial | None:
        plan = inquiry.failure.plan
        if inquiry.repeats_needed:
            return build(self.spec, plan.model_copy(update={"redraw": 1 + inquiry.seeds_tried}))
        self._move, trial = inquiry.search.candidate(self.spec, build(self.spec, plan)) or ("", None)
        return trial

    def _record_case(self, trial: Trial, report: Report) -> None:
        state, examiner = self.state, Examiner(trial.call)
        state.next_number += 1
        state.cases_run += 1
        for kernel, result in report.results.items():
            standing = state.standings.setdefault(kernel, {}).setdefault(trial.plan.dtype, Standing())
            standing.count(result.verdict)
            remark = Remark(
                kernel=kernel, number=trial.plan.number, label=trial.label, summary=result.summary
            )
            if result.verdict in ("fail", "error"):
                self._record_failure(kernel, trial, report)
            elif result.verdict == "unsupported":
                if all((each.kernel, each.summary) != (kernel, result.summary) for each in state.unsupported):
                    _note(state.unsupported, remark)
            else:
                standing.coverage.add(
                    examiner, result.precision or self.spec.precision, result.tensors.keys()
                )
                if result.verdict == "inconclusive":
                    _note(state.inconclusive, remark)

    def _record_failure(self, kernel: str, trial: Trial, report: Report) -> None:
        result, plan = report.results[kernel], trial.plan
        cause = _causes(result)[0]
        if known := self.state.failure_with(kernel, cause):
            known.add([plan.number], [plan.dtype])
        elif not self._has_failed_enough(kernel):
            found = {"cases": [plan.number], "dtypes": [plan.dtype], "label": trial.label}
            found |= {"kernel": kernel, "verdict": result.verdict, "cause": cause, **_evidence(trial, report)}
            self.state.inquiries.append(
                Inquiry(
                    failure=Failure.model_validate(found),
                    repeats_needed=REPEATS * _is_marginal(result),
                    search=Search(runs_left=SHRINK_RUNS[result.verdict] * self.spec.shrink),
                )
            )

    def _record_repeat(self, inquiry: Inquiry, report: Report) -> None:
        failure = inquiry.failure
        inquiry.seeds_tried += 1
        inquiry.repeats_needed -= (
            failure.kernel in report.results and report.results[failure.kernel].verdict == "fail"
        )
        if inquiry.repeats_needed > FRESH_SEEDS - inquiry.seeds_tried:
            self.state.inquiries.pop(0)
            standing = self.state.standings[failure.kernel][failure.plan.dtype]
            standing.count("fail", -1)
            standing.count("inconclusive")
            summary = f"failed narrowly ({failure.cause}), but fresh seeds did not confirm it."
            remark = Remark(
                kernel=failure.kernel, number=failure.plan.number, label=failure.label, summary=summary
            )
            _note(self.state.inconclusive, remark)


def run_sweep(spec: SweepSpec, run: Run) -> SweepResult:
    sweep = Sweep(spec)
    while sweep.step(run):
        pass
    return sweep.result()


def _note(remarks: list[Remark], remark: Remark) -> None:
    if len(remarks) < MAX_REMARKS:
        remarks.append(remark)


def _evidence(trial: Trial, report: Report) -> dict[str, object]:
    return {
        "plan": trial.plan,
        "description": trial.description,
        "elements": trial.elements,
        "report": report,
    }


def _shrunk(failure: Failure, trial: Trial, report: Report) -> Failure:
    causes = _causes(report.results[failure.kernel])
    cause = failure.cause if failure.cause in causes else causes[0]
    return failure.model_copy(update={"cause": cause, **_evidence(trial, report)})


def _causes(result: ResultReport) -> list[str]:
    return (
        ["error"] if result.verdict == "error" else [each.cause for each in result.diagnoses] or ["unknown"]
    )


def _is_marginal(result: ResultReport) -> bool:
    failed = [tensor for tensor in result.tensors.values() if tensor.verdict == "fail"]
    return bool(failed) and all(t.max_z < MARGINAL_Z and not t.non_finite.mismatches for t in failed)


def _fails_alike(failure: Failure, report: Report) -> bool:
    before, now = failure.report.results[failure.kernel], report.results.get(failure.kernel)
    # A fault that had no name in a large case often gets one in a smaller.
    is_nameless = failure.cause == "unknown" and failure.elements > SMALL
    if now is None or now.verdict != failure.verdict or not (is_nameless or failure.cause in _causes(now)):
        return False
    if now.verdict == "error":
        return _gist(now) == _gist(before)
    return has_wrong_elements(now) or not has_wrong_elements(before)


def _gist(error: ResultReport) -> list[str]:
    """The opening words of its message, without the numbers that change with the shapes."""
    return re.findall(r"[^\W\d]{2,}", error.summary)[:8]
