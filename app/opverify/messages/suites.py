"""Suites: a sweep's cases, to be run anywhere."""

from opverify.judge.report import Record, Verdict
from opverify.messages.history import Time
from opverify.sweeps import SweepSpec


class Finding(Record):
    """The cases that failed for one cause."""

    cause: str
    explanation: str
    cases: list[int]
    """Their numbers, the smallest case first."""
    report_url: str
    """Of the smallest."""
    case_url: str


class Suite(Record):
    id: str
    created_at: Time
    spec: SweepSpec
    size: int
    """Its cases are numbered from 0."""
    verdict: Verdict
    """`fail` once any case has failed; `pass` only once every case has a result."""
    summary: str
    counts: dict[Verdict, int]
    missing: list[int]
    """The cases that have no result yet."""
    failures: list[Finding]
