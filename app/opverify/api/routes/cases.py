"""Running and verifying cases."""

from collections.abc import Iterable
from functools import partial

from fastapi import APIRouter, Response

from opverify import cases
from opverify.api import openapi
from opverify.api.answers import send
from opverify.api.intake import Admission
from opverify.api.problems import INTAKE_REFUSALS, documented
from opverify.api.state import Admitted, TheRunner, TheStore
from opverify.backend import Call
from opverify.cases.case import result_bytes
from opverify.messages.answers import RunAnswer, VerifyAnswer
from opverify.store import Store
from opverify.tensors import casefile, literal
from opverify.tensors.dtypes import Array
from opverify.workers.runner import Runner

router = APIRouter(prefix="/v1", tags=["cases"], responses=INTAKE_REFUSALS)


@router.post(
    "/run",
    response_model=RunAnswer,
    responses={200: {"content": openapi.CASE_FILE}} | documented({424: "The backend failed."}),
    openapi_extra=openapi.case_body(openapi.RUN_EXAMPLES),
)
async def run(admission: Admitted, runner: TheRunner) -> Response:
    """Runs a case on its `backend`, or on the float64 `reference`, and judges nothing.

    With `Accept: application/x-safetensors` the answer holds tensors such as `outputs.y` and `gradients.x`.
    """
    return await admission.process(partial(_run, admission, runner))


@router.post("/verify", response_model=VerifyAnswer, openapi_extra=openapi.case_body(openapi.VERIFY_EXAMPLES))
async def verify(admission: Admitted, runner: TheRunner, store: TheStore) -> Response:
    """Judges a case's backends and candidates. Every verdict is HTTP 200."""
    return await admission.process(partial(_verify, admission, runner, store))


def _run(admission: Admission, runner: Runner, case: cases.Case) -> Response:
    _reserve_for_kernels(admission, case.call, results=1)
    answer = runner.answer(case)
    if _wants_case_file(admission.request.headers.get("accept", "")):
        return send(answer.as_file(), casefile.MEDIA_TYPE)
    return _json(admission, answer, answer.tensors.values())


def _verify(admission: Admission, runner: Runner, store: Store, case: cases.Case) -> Response:
    case = runner.with_backends_chosen(case)
    _reserve_for_kernels(admission, case.call, results=len(case.backends or ()) + len(case.candidates))
    report, results = runner.verify(case)
    answer = VerifyAnswer.of(case, store.keep(case, report), results)
    return _json(admission, answer, answer.arrays)


def _wants_case_file(accept: str) -> bool:
    first = accept.partition(",")[0].partition(";")[0].strip().lower()
    return first in (casefile.MEDIA_TYPE, "application/octet-stream")


def _reserve_for_kernels(admission: Admission, call: Call, results: int) -> None:
    """A worker is sent the inputs, and each result lies both here and in shared memory."""
    inputs = sum(x.nbytes for x in (*call.inputs.values(), *call.grad_outputs.values()))
    admission.reserve(inputs + (results + 1) * result_bytes(call))


def _json(admission: Admission, answer: RunAnswer | VerifyAnswer, tensors: Iterable[Array]) -> Response:
    admission.reserve(sum(map(literal.memory_to_write, tensors)))
    return send([memoryview(answer.model_dump_json().encode())], "application/json")
