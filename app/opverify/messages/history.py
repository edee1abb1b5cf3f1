"""The history of reports, as it is listed."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from opverify.judge.report import Verdict

Time = Annotated[datetime, AfterValidator(lambda time: time.replace(tzinfo=time.tzinfo or UTC))]
"""SQLite drops the time zone."""


class ReportSummary(BaseModel):
    id: str
    created_at: Time
    op: str
    verdict: Verdict
    summary: str
    has_case: bool


class ReportPage(BaseModel):
    reports: list[ReportSummary] = Field(description="Newest first.")
    next_cursor: int | None = Field(description="The `cursor` of the next page; null on the last.")


def report_links(id: str) -> tuple[str, str]:
    """The paths of a stored report and of its case file."""
    return f"/v1/reports/{id}", f"/v1/reports/{id}/case"
