"""The report on a whole case."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from opverify.backend import Call, Description, Result
from opverify.errors import InvalidCase, unknown_name
from opverify.judge.blind_spots import blind_spots
from opverify.judge.examiner import Examiner
from opverify.judge.metrics import compare_pair
from opverify.judge.options import BLIND_SPOT_WORK, Options
from opverify.judge.report import Pair, Report, ResultReport, Verdict
from opverify.judge.wording import case_summary
from opverify.ops import cost


@dataclass(frozen=True)
class Absent:
    """Why a backend gave no result."""

    verdict: Literal["unsupported", "error"]
    reason: str


@dataclass(frozen=True)
class Entry:
    """A candidate's result, or a backend's with how it came about."""

    result: Result | Absent
    backend: Description | None = None
    seconds: float | None = None
    repeatable: bool | None = None


def judge(call: Call, entries: Mapping[str, Entry], options: Options | None = None) -> Report:
    options = options or Options()
    results = {name: entry.result for name, entry in entries.items() if isinstance(entry.result, Result)}
    with np.errstate(all="ignore"):
        examiner = Examiner(call, options.tolerance, _baseline(entries, options.baseline))
        reports = {name: _report(examiner, entry) for name, entry in entries.items()}
        if options.baseline and (own := Examiner(call).examine(results[options.baseline])).verdict == "fail":
            reports[options.baseline].notes.append(
                f"Against the float64 reference, this baseline {own.summary}"
            )
        pairs = list(_pairs(examiner, results))
        wanted = cost(call).work <= BLIND_SPOT_WORK if options.blind_spots is None else options.blind_spots
        # The case is as blind as it is for the user's own kernel, if there is one.
        subject = (
            min(results, key=lambda name: entries[name].backend is not None, default=None) if wanted else None
        )
        spots = (
            []
            if subject is None
            else blind_spots(
                examiner, results[subject].precision, examiner.well_shaped(results[subject]).keys()
            )
        )
    verdict: Verdict = min(
        (report.verdict for report in reports.values()), key=get_args(Verdict).index, default="unsupported"
    )
    return Report(
        verdict=verdict,
        summary=case_summary(verdict, reports, options.baseline),
        op=call.op,
        attrs=call.attrs.model_dump(mode="json"),
        results=reports,
        pairs=pairs,
        blind_spots=spots,
        blind_spots_checked=subject is not None,
    )


def _baseline(entries: Mapping[str, Entry], name: str | None) -> Result | None:
    if name is None:
        return None
    if name not in entries:
        raise InvalidCase("baseline", unknown_name(name, entries, "backend or candidate of this case"))
    if isinstance(result := entries[name].result, Absent):
        raise InvalidCase("baseline", f"got {name!r}, which gave no result: {result.reason}")
    return result


def _report(examiner: Examiner, entry: Entry) -> ResultReport:
    if isinstance(entry.result, Absent):
        phrase = "could not run" if entry.result.verdict == "error" else "does not support this"
        report = ResultReport(
            verdict=entry.result.verdict, summary=f"{phrase}: {entry.result.reason.rstrip('.')}."
        )
    else:
        report = examiner.examine(entry.result)
    return report.model_copy(
        update={"backend": entry.backend, "seconds": entry.seconds, "repeatable": entry.repeatable}
    )


def _pairs(examiner: Examiner, results: Mapping[str, Result]) -> Iterator[Pair]:
    tensors = {name: examiner.well_shaped(result) for name, result in results.items()}
    for a, b in itertools.combinations(tensors, 2):
        targets = examiner.suspects(results[a].precision).expectation.targets
        for path in (path for path in tensors[a] if path in tensors[b]):
            yield compare_pair((a, b), path, tensors[a][path], tensors[b][path], targets[path])
