"""All that a sweep remembers, and the result that follows from it."""

from collections import Counter
from typing import Literal, get_args

from pydantic import Field

from opverify.judge.report import Record, Verdict
from opverify.judge.wording import listed
from opverify.sweeps.coverage import Coverage
from opverify.sweeps.results import Failure, KernelTally, OpenBlindSpot, Remark, Stop, SweepResult
from opverify.sweeps.shrinking import Search
from opverify.sweeps.spec import SweepSpec
from opverify.sweeps.trials import suite_size


class Inquiry(Record):
    """A failure that is being confirmed on fresh seeds, and then shrunk."""

    failure: Failure
    repeats_needed: int
    seeds_tried: int = 0
    search: Search

    @property
    def activity(self) -> Literal["confirming", "shrinking"]:
        return "confirming" if self.repeats_needed else "shrinking"


class Standing(Record):
    """Of one kernel in one dtype."""

    counts: dict[Verdict, int] = Field(default_factory=dict)
    coverage: Coverage = Coverage()

    def count(self, verdict: Verdict, change: int = 1) -> None:
        self.counts = dict(Counter(self.counts) + Counter({verdict: change}))


class SweepState(Record):
    next_number: int = 0
    cases_run: int = 0
    standings: dict[str, dict[str, Standing]] = Field(default_factory=dict)
    """By kernel and dtype."""
    inquiries: list[Inquiry] = Field(default_factory=list)
    failures: list[Failure] = Field(default_factory=list)
    """Those whose inquiry is over."""
    inconclusive: list[Remark] = Field(default_factory=list)
    unsupported: list[Remark] = Field(default_factory=list)

    def failures_of(self, kernel: str) -> list[Failure]:
        failures = [*self.failures, *(inquiry.failure for inquiry in self.inquiries)]
        return [failure for failure in failures if failure.kernel == kernel]

    def failure_with(self, kernel: str, cause: str) -> Failure | None:
        return next((failure for failure in self.failures_of(kernel) if failure.cause == cause), None)

    def file(self, failure: Failure) -> None:
        """Shrinking may have given it the cause of an earlier one."""
        if known := self.failure_with(failure.kernel, failure.cause):
            known.add(failure.cases, failure.dtypes)
        else:
            self.failures.append(failure)

    def result(self, spec: SweepSpec, stopped: Stop) -> SweepResult:
        failures = [*self.failures, *(each.failure for each in self.inquiries if not each.repeats_needed)]
        kernels = {
            kernel: _tally(
                standings, [failure for failure in failures if failure.kernel == kernel], spec, stopped
            )
            for kernel, standings in self.standings.items()
        }
        blind_spots = [
            OpenBlindSpot(kernel=kernel, dtype=dtype, **spot.model_dump())
            for kernel, standings in self.standings.items()
            for dtype, standing in standings.items()
            for spot in standing.coverage.open.values()
            if kernels[kernel].verdict not in ("fail", "error")
        ]
        idle: Verdict = "inconclusive" if stopped == "unfinished" else "unsupported"
        result = SweepResult(
            spec=spec,
            verdict=min(
                (tally.verdict for tally in kernels.values()), key=get_args(Verdict).index, default=idle
            ),
            summary="",
            stopped=stopped,
            cases_run=self.cases_run,
            kernels=kernels,
            failures=failures,
            inconclusive=self.inconclusive,
            unsupported=self.unsupported,
            blind_spots=blind_spots,
        )
        return result.model_copy(update={"summary": _summary(result)}, deep=True)


def _tally(
    standings: dict[str, Standing], failures: list[Failure], spec: SweepSpec, stopped: Stop
) -> KernelTally:
    """A kernel passes only if it passed some case in each dtype that it supports."""
    counts: Counter[Verdict] = sum((Counter(standing.counts) for standing in standings.values()), Counter())
    supported = [each.counts for each in standings.values() if each.counts.keys() != {"unsupported"}]
    verdict: Verdict
    if failures:
        verdict = "fail" if any(failure.verdict == "fail" for failure in failures) else "error"
    elif not supported:
        verdict = "unsupported"
    elif (
        stopped == "unfinished"
        or len(standings) < len(spec.dtypes)
        or any("pass" not in each for each in supported)
    ):
        verdict = "inconclusive"
    else:
        verdict = "pass"
    return KernelTally(verdict=verdict, counts=dict(counts))


def _summary(result: SweepResult) -> str:
    clauses = []
    for kernel, tally in result.kernels.items():
        causes = listed([failure.cause for failure in result.failures if failure.kernel == kernel] or [""])
        phrases = {
            "fail": f"fails ({causes})",
            "error": "could not run some cases",
            "inconclusive": "is inconclusive: nothing failed, but too little was shown to pass",
            "pass": "passes",
            "unsupported": "supports none of the cases",
        }
        clauses.append(f"{kernel} {phrases[tally.verdict]}")
    left = sorted({spot.cause for spot in result.blind_spots})
    budget = "the budget ended"
    if left:
        budget += f" with blind spots left ({listed(left)})"
    elif result.spec.budget < suite_size(result.spec):
        budget += " before every hard kind was tried"
    ending = {
        "covered": "no known fault is a blind spot"
        if result.verdict == "pass"
        else "every hard kind was tried",
        "budget": budget,
        "failures": "it had found enough failures",
        "unfinished": "it was not run to its end",
    }[result.stopped]
    count = f"{result.cases_run} {'case' if result.cases_run == 1 else 'cases'}"
    verdicts = "; ".join(clauses) or "No kernel was run"
    return f"{verdicts}. The sweep of {result.spec.op} stopped after {count}: {ending}."
