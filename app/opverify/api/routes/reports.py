"""The history of reports."""

import reprlib
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import FileResponse
from pydantic import Field

from opverify.api import openapi
from opverify.api.problems import documented
from opverify.api.state import TheStore
from opverify.errors import StrictModel
from opverify.judge.report import Verdict
from opverify.messages.answers import StoredReport
from opverify.messages.history import ReportPage
from opverify.store import Store
from opverify.tensors import casefile

router = APIRouter(
    prefix="/v1/reports", tags=["reports"], responses=documented({503: "The store is unavailable."})
)


class PageQuery(StrictModel):
    limit: int = Field(50, ge=1, le=1000)
    cursor: int | None = Field(None, ge=0, le=2**53, description="The `next_cursor` of the page before.")


class ReportQuery(PageQuery):
    op: str | None = None
    verdict: Verdict | None = None


@router.get("", responses=documented({422: "A parameter is invalid."}))
def list_reports(query: Annotated[ReportQuery, Query()], store: TheStore) -> ReportPage:
    """A page of reports, newest first."""
    return store.page(**dict(query))


@router.get("/{id}", response_model=StoredReport, responses=documented({404: "There is no such report."}))
def get_report(id: str, store: TheStore) -> Response:
    """A report as it was answered, less its tensors."""
    return Response(_report_json(store, id), media_type="application/json")


@router.get(
    "/{id}/case",
    response_class=FileResponse,
    responses={200: {"content": openapi.CASE_FILE}} | documented({404: "The case was not kept."}),
)
def get_case(id: str, store: TheStore) -> Response:
    """The report's case file. Post it to `/v1/verify` to replay it."""
    if (path := store.case_file(id)) is None:
        _report_json(store, id)
        raise HTTPException(404, 'The case was not kept. To keep one that passes, send "store_case": true.')
    return FileResponse(path, media_type=casefile.MEDIA_TYPE, filename=f"{id}.safetensors")


def _report_json(store: Store, id: str) -> str:
    if (report := store.report_json(id)) is None:
        raise HTTPException(404, f"There is no report {reprlib.repr(id)}. /v1/reports lists them.")
    return report
