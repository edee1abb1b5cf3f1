"""Suites, for kernels in other languages or on other hardware."""

from functools import partial

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from opverify.api import openapi
from opverify.api.answers import as_json
from opverify.api.problems import INTAKE_REFUSALS, documented
from opverify.api.state import Admitted, TheSuites
from opverify.messages.answers import StoredReport
from opverify.messages.suites import Suite
from opverify.sweeps import SweepSpec
from opverify.tensors import casefile

router = APIRouter(prefix="/v1/suites", tags=["suites"], responses=INTAKE_REFUSALS)

_EXAMPLE = {"op": "softmax", "attrs": {"axis": -1}, "dtypes": ["float32"], "gradients": False}
_ABSENT = documented({404: "There is no such suite or case."})
_RESULT = {"application/json": {"schema": {"$ref": "#/components/schemas/Candidate"}}, **openapi.CASE_FILE}


@router.post("", status_code=201, response_model=Suite, openapi_extra=openapi.json_body(SweepSpec, _EXAMPLE))
async def create_suite(admission: Admitted, suites: TheSuites) -> Response:
    """Fixes a sweep's cases: `max_cases` of them, or by default enough to try each hard kind once."""
    suite = await admission.process_json(SweepSpec, suites.create)
    return as_json(suite, 201, f"/v1/suites/{suite.id}")


@router.get("/{id}", responses=_ABSENT)
def get_suite(id: str, suites: TheSuites) -> Suite:
    """The results so far, grouped by cause."""
    return suites.get(id)


@router.get(
    "/{id}/cases/{number}",
    response_class=FileResponse,
    responses={200: {"content": openapi.CASE_FILE}} | _ABSENT,
)
async def get_suite_case(id: str, number: int, admission: Admitted, suites: TheSuites) -> Response:
    """A case file. Its metadata also has the resolved `attrs`, and the dtype and shape of the `results`."""
    path = await admission.in_thread(partial(suites.case_file, id, number, admission.allowance))
    return FileResponse(path, media_type=casefile.MEDIA_TYPE, filename=f"{number}.safetensors")


@router.put(
    "/{id}/results/{number}",
    response_model=StoredReport,
    responses=_ABSENT,
    openapi_extra={"requestBody": {"required": True, "content": _RESULT}},
)
async def put_suite_result(id: str, number: int, admission: Admitted, suites: TheSuites) -> Response:
    """Judges one case's result: a safetensors file of `outputs.y`, `gradients.x` and so on, or JSON."""
    return as_json(await admission.receive(partial(suites.judge, id, number)))
