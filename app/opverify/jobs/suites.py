"""Hands out a suite's cases, and judges the results that come back."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opverify import cases
from opverify.cases import paths
from opverify.errors import InvalidCase, LimitExceeded
from opverify.jobs import steps
from opverify.judge.report import Verdict
from opverify.judge.wording import listed
from opverify.messages.answers import StoredReport
from opverify.messages.history import report_links
from opverify.messages.suites import Finding, Suite
from opverify.settings import Settings
from opverify.store import NotFound, Store
from opverify.store.suites import Header, Outcome
from opverify.sweeps import SweepSpec
from opverify.tensors import casefile, raw, text
from opverify.tensors.limits import Allowance, in_units
from opverify.workers.decoding import MAX_PARSED_HERE
from opverify.workers.runner import Runner

_CANDIDATE = "result"


@dataclass(frozen=True)
class SuiteDesk:
    settings: Settings
    store: Store
    runner: Runner

    def create(self, spec: SweepSpec) -> Suite:
        steps.check_budget(spec, self.settings.max_sweep_cases)
        size = self.runner.in_judge(partial(steps.suite_size, spec))
        return _tally(self.store.suites.add(spec, size), {})

    def get(self, id: str) -> Suite:
        return _tally(self.store.suites.get(id), self.store.suites.outcomes(id))

    def case_file(self, id: str, number: int, allowance: Allowance) -> Path:
        """It is kept, so that its result is judged on the same bits even after an upgrade."""
        header = self.store.suites.get(id)
        if not 0 <= number < header.size:
            raise NotFound(f"There is no case {number}. This suite has 0 to {header.size - 1}.")
        if path := self.store.suites.case_file(id, number):
            return path
        content = self.runner.in_judge(partial(steps.suite_case, header.spec, number))
        cases.from_case_file(content, allowance)  # nobody should run a case that is too large to judge
        return self.store.suites.add_case(id, number, [memoryview(content)])

    def judge(self, id: str, number: int, body: raw.Buffer, allowance: Allowance) -> StoredReport:
        """A later result for the same case replaces this one."""
        file = self.case_file(id, number, Allowance(self.settings))
        allowance.reserve(file.stat().st_size)
        candidate = {"precision": self.store.suites.get(id).spec.precision} | _result(body, allowance)
        fields = paths.case_file_fields(file.read_bytes(), allowance)
        case = cases.build(fields | {"candidates": {_CANDIDATE: candidate}, "blind_spots": False}, allowance)
        report = self.store.keep(case, self.runner.verify(case)[0])
        outcome = Outcome(
            report=report.id,
            verdict=report.verdict,
            diagnosis=next(iter(report.results[_CANDIDATE].diagnoses), None),
            elements=max(x.size for x in case.call.inputs.values()),
        )
        self.store.suites.record(id, number, outcome)
        return report


def _result(body: raw.Buffer, allowance: Allowance) -> dict[str, Any]:
    if not casefile.matches(body):
        if len(body) > MAX_PARSED_HERE:
            raise LimitExceeded("body", f"has over {in_units(MAX_PARSED_HERE)} of JSON. Send safetensors.")
        return text.load_object(body, "body", allowance)
    result: dict[str, Any] = {}
    for path, tensor in casefile.read(body)[1].items():
        group, _, name = path.partition(".")
        if group not in ("outputs", "gradients") or not name:
            raise InvalidCase(path, "is not the path of a result. Accepted: outputs.NAME, gradients.NAME.")
        result.setdefault(group, {})[name] = tensor
    return result


def _tally(header: Header, outcomes: Mapping[int, Outcome]) -> Suite:
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    missing = [number for number in range(header.size) if number not in outcomes]
    failures = _findings(outcomes)
    verdict: Verdict = (
        "fail" if counts["fail"] else "inconclusive" if missing or not counts["pass"] else "pass"
    )
    clauses = [
        f"{counts['fail']} of {header.size} cases fail, by {listed([found.cause for found in failures])}"
        if counts["fail"]
        else f"{counts['pass']} of {header.size} cases pass",
        counts["inconclusive"] and f"{counts['inconclusive']} could not tell",
        missing and f"{len(missing)} without a result yet",
    ]
    summary = "; ".join(str(clause) for clause in clauses if clause) + "."
    return Suite(
        **header._asdict(),
        verdict=verdict,
        summary=summary,
        counts=counts,
        missing=missing,
        failures=failures,
    )


def _findings(outcomes: Mapping[int, Outcome]) -> list[Finding]:
    by_cause = defaultdict(list)
    for number, outcome in sorted(outcomes.items(), key=lambda item: item[1].elements):
        if outcome.verdict == "fail" and outcome.diagnosis:
            by_cause[outcome.diagnosis.cause].append((number, outcome.diagnosis.explanation))
    findings = []
    for cause, found in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        smallest, explanation = found[0]
        report_url, case_url = report_links(outcomes[smallest].report)
        numbers = [number for number, _ in found]
        findings.append(
            Finding(
                cause=cause, explanation=explanation, cases=numbers, report_url=report_url, case_url=case_url
            )
        )
    return findings
