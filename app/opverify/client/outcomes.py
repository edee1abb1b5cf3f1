"""From a verdict to a test's outcome. Only `pass` passes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from opverify.client import explain, fields, reproducers, session
from opverify.messages.answers import StoredReport
from opverify.sweeps import SweepResult

if TYPE_CHECKING:
    from opverify.client.subject import Evidence


class _NoPass(AssertionError):
    def __init__(self, message: str, result: SweepResult | StoredReport | None = None) -> None:
        super().__init__(message)
        self.result = result


class KernelFailure(_NoPass):
    """The kernel is wrong, or it raised. `result` is the sweep's result, or the report."""

    __module__ = "opverify"


class Inconclusive(_NoPass):
    """Nothing is wrong, but nothing was shown to be right. `result` is the sweep's result, or the report."""

    __module__ = "opverify"


def assert_passes(report: StoredReport) -> None:
    """Raises an `AssertionError` that explains the report, unless its verdict is `pass`."""
    __tracebackhide__ = True
    if report.verdict != "pass":
        raise _kind(report.verdict)(explain.report_text(report), report)


def conclude(result: SweepResult, evidence: Mapping[str, "Evidence"], folder: Path) -> SweepResult:
    __tracebackhide__ = True
    if result.verdict == "pass":
        if session.outcomes is not None:
            caveats = explain.caveats_text(result)
            outcome = f"{result.summary}\n{caveats}".rstrip()
            session.outcomes.append(("opverify_caveat" if caveats else "opverify", outcome))
        return result
    smallest = [evidence[failure.report.id] for failure in result.failures]
    places = [
        {
            "hint": found.hint,
            **reproducers.save(folder, result.spec, failure, _case_file(found)),
            "report": found.url,
        }
        for failure, found in zip(result.failures, smallest, strict=True)
    ]
    raised = next((found.error for found in smallest if found.error), None)
    raise _kind(result.verdict)(explain.sweep_text(result, places), result) from raised


def _case_file(evidence: "Evidence") -> bytes:
    return b"".join(fields.encode(fields.gather(None, evidence.case))[1])


def _kind(verdict: str) -> type[_NoPass]:
    return KernelFailure if verdict in ("fail", "error") else Inconclusive
