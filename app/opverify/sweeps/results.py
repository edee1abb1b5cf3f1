"""What a sweep says at its end."""

from typing import Literal

from opverify.judge.report import BlindSpot, Record, Report, ResultReport, Verdict
from opverify.sweeps.spec import SweepSpec

Stop = Literal["covered", "budget", "failures", "unfinished"]
"""No known fault is a blind spot; the budget ended; `max_failures` was reached; it was not run to its end."""


class Plan(Record):
    """With the spec, it decides every bit of a case: see `opverify.sweeps.build`."""

    number: int
    dtype: str
    form: str
    """What is hard about the shapes."""
    trait: str
    """What is hard about the values."""
    choices: dict[str, int]
    """The position of each length, attribute and other choice among its options. Lower is simpler."""
    redraw: int = 0
    """Each number gives fresh values for the same shapes and attributes."""


class Failure(Record):
    """The cases in which one kernel went wrong in one way."""

    kernel: str
    verdict: Literal["fail", "error"]
    cause: str
    """The first diagnosis, or `error` where the kernel raised or crashed."""
    cases: list[int]
    """Their numbers. The first is the one that was shrunk."""
    dtypes: list[str]
    label: str
    """What was hard about the first."""
    plan: Plan
    """The smallest case that fails this way."""
    description: str
    """Its shapes, dtypes and attributes, in one line."""
    elements: int
    """The size of its largest input."""
    report: Report
    """Its report."""

    def add(self, cases: list[int], dtypes: list[str]) -> None:
        self.cases += cases
        self.dtypes = list(dict.fromkeys([*self.dtypes, *dtypes]))


class Remark(Record):
    """A case that neither passed nor failed for a kernel."""

    kernel: str
    number: int
    label: str
    summary: str


class OpenBlindSpot(BlindSpot):
    """A known fault that would have passed every case of one dtype."""

    kernel: str
    dtype: str


class KernelTally(Record):
    verdict: Verdict
    counts: dict[Verdict, int]
    """How many cases had each verdict."""


class SweepResult(Record):
    spec: SweepSpec
    verdict: Verdict
    summary: str
    stopped: Stop
    cases_run: int
    kernels: dict[str, KernelTally]
    failures: list[Failure]
    inconclusive: list[Remark]
    """Cases that could not tell, and marginal failures that fresh seeds did not confirm."""
    unsupported: list[Remark]
    """The first case for each kernel and reason."""
    blind_spots: list[OpenBlindSpot]


def has_wrong_elements(result: ResultReport) -> bool:
    """Whether a failure shows in single elements, and not only in a pattern across them."""
    return any(tensor.mismatches for tensor in result.tensors.values())
