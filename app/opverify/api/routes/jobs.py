"""Sweeps, and the jobs that run them."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from opverify import sweeps
from opverify.api import openapi
from opverify.api.answers import as_json
from opverify.api.problems import INTAKE_REFUSALS, documented
from opverify.api.routes.reports import PageQuery
from opverify.api.state import Admitted, TheRunner, TheScheduler, TheStore
from opverify.messages.jobs import Job, JobPage, Status, SweepRequest
from opverify.store import NotFound

router = APIRouter(prefix="/v1", tags=["jobs"], responses=documented({503: "The store is unavailable."}))

_EXAMPLE = {"op": "softmax", "backends": ["numpy"], "dtypes": ["float32"], "max_cases": 10}
_ABSENT = documented({404: "There is no such job."})


class JobQuery(PageQuery):
    status: Status | None = None


@router.post(
    "/sweeps",
    status_code=202,
    response_model=Job,
    responses=INTAKE_REFUSALS,
    openapi_extra=openapi.json_body(SweepRequest, _EXAMPLE),
)
async def start_sweep(admission: Admitted, scheduler: TheScheduler) -> Response:
    """Starts a job that runs backends on generated cases, and shrinks those that fail."""
    job = await admission.process_json(SweepRequest, scheduler.submit)
    return as_json(job, 202, f"/v1/jobs/{job.id}")


@router.get("/jobs", responses=documented({422: "A parameter is invalid."}))
def list_jobs(query: Annotated[JobQuery, Query()], store: TheStore) -> JobPage:
    """A page of jobs, newest first."""
    return store.jobs.page(**dict(query))


@router.get("/jobs/{id}", response_model=Job, responses=_ABSENT)
def get_job(id: str, store: TheStore) -> Response:
    """A job's progress, and once it has ended its result, grouped by cause."""
    return as_json(store.jobs.get(id))


@router.post("/jobs/{id}/cancel", response_model=Job, responses=_ABSENT)
def cancel_job(id: str, store: TheStore) -> Response:
    """Stops a job, and keeps what it has found. One that has ended stays as it is."""
    store.jobs.end(id, "cancelled")
    return as_json(store.jobs.get(id))


@router.get(
    "/jobs/{id}/failures/{place}/script",
    response_class=PlainTextResponse,
    responses=INTAKE_REFUSALS | documented({404: "There is no such job or failure."}),
)
async def get_script(id: str, place: int, admission: Admitted, store: TheStore, runner: TheRunner) -> str:
    """A stand-alone Python script with the smallest case of `result.failures[place]`."""

    def script() -> str:
        result = store.jobs.get(id).result
        if result is None or not 0 <= place < len(result.failures):
            raise NotFound(f"The job has no failure {place}. Its result lists them once it has ended.")
        return runner.in_judge(partial(sweeps.script, result.spec, result.failures[place]))

    return await admission.in_thread(script)
