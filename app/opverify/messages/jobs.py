"""Sweeps of backends, as jobs."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from opverify.cases.request import BackendName, split_names
from opverify.judge.report import Record, Verdict
from opverify.messages.history import Time
from opverify.sweeps import Failure, Progress, SweepResult, SweepSpec

Status = Literal["queued", "running", "done", "failed", "cancelled"]
UNFINISHED: tuple[Status, ...] = ("queued", "running")


class SweepRequest(SweepSpec):
    """A sweep, and the backends to run it on."""

    backends: Annotated[list[BackendName] | None, BeforeValidator(split_names)] = Field(
        None, min_length=1, description="Default: every available one that has the op."
    )

    @property
    def spec(self) -> SweepSpec:
        return SweepSpec.model_construct(**{name: getattr(self, name) for name in SweepSpec.model_fields})


class LinkedFailure(Failure):
    report_url: str | None = None
    case_url: str | None = None
    """The smallest case; post it to `/v1/verify` to replay it."""
    script_url: str | None = None
    """A stand-alone Python script with that case."""


class JobResult(SweepResult):
    failures: list[LinkedFailure]  # type: ignore[assignment]

    @classmethod
    def of(cls, result: SweepResult) -> Self:
        return cls(**dict(result) | {"failures": [LinkedFailure(**dict(found)) for found in result.failures]})


class JobSummary(Record):
    id: str
    op: str
    status: Status
    verdict: Verdict | None
    """The result's, where there is one."""
    progress: Progress
    created_at: Time
    updated_at: Time


class Job(JobSummary):
    request: SweepRequest
    result: JobResult | None
    """Null until the job ends. One that was cancelled or failed has what it had found by then."""
    error: str | None
    """Why it failed. A wrong kernel is a result, and no failure of the job."""


class JobPage(Record):
    jobs: list[JobSummary]
    """Newest first."""
    next_cursor: int | None
    """The `cursor` of the next page; null on the last."""
