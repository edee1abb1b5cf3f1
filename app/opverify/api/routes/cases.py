"""Running and verifying cases."""

import time
from functools import partial

from fastapi import APIRouter, HTTPException, Response

from opverify import cases
from opverify.api import openapi
from opverify.api.answers import ResultAnswer, RunAnswer, StoredReport, Timing, VerifyAnswer, send
from opverify.api.intake import Admission
from opverify.api.problems import documented
from opverify.api.state import Admitted, TheRunner, TheStore
from opverify.backend import Call, Result
from opverify.cases.case import result_bytes
from opverify.errors import InvalidCase
from opverify.judge import Absent
from opverify.store import Store
from opverify.tensors import casefile, literal
from opverify.tensors.dtypes import Array
from opverify.workers.runner import Runner

router = APIRouter(
    prefix="/v1",
    tags=["cases"],
    responses=documented(
        {
            408: "The body stalled.",
            413: "The case is past a limit.",
            415: "The body is compressed.",
            422: "The case is invalid.",
            429: "Too many requests are in progress; see Retry-After.",
            503: "No memory or worker came free in time, or the store is unavailable; see Retry-After.",
        }
    ),
)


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
    name = case.backend
    if name is None:
        accepted = ", ".join([*runner.backends.available(), cases.REFERENCE])
        raise InvalidCase("backend", f"is required by /v1/run, but was not given. Accepted: {accepted}.")
    _reserve_for_kernels(admission, case.call, results=1)
    start = time.perf_counter()
    entry = runner.reference(case.call) if name == cases.REFERENCE else runner.run(name, case.call)
    timing = Timing(kernel_seconds=entry.seconds or 0.0, total_seconds=time.perf_counter() - start)
    if isinstance(result := entry.result, Absent):
        if result.verdict == "unsupported":
            raise InvalidCase("backend", f"{name!r} cannot run this case. {result.reason}")
        raise HTTPException(424, f"{name}: {result.reason}")

    drawn = _drawn(case)
    answer = RunAnswer(
        outputs=dict(result.outputs),
        gradients=dict(result.gradients),
        grad_outputs=drawn,
        backend=name,
        description=entry.backend,
        precision=result.precision,
        timing=timing,
    )
    if not _wants_case_file(admission.request.headers.get("accept", "")):
        return _json(admission, answer, [*result.tensors.values(), *(drawn or {}).values()])
    tensors = result.tensors | {f"grad_outputs.{output}": x for output, x in (drawn or {}).items()}
    rest = answer.model_dump_json(exclude={"outputs", "gradients", "grad_outputs"})
    return send(casefile.pieces({"answer": rest}, tensors), casefile.MEDIA_TYPE)


def _verify(admission: Admission, runner: Runner, store: Store, case: cases.Case) -> Response:
    if case.backend is not None:
        raise InvalidCase("backend", f'is for /v1/run. Here, use "backends": ["{case.backend}"].')
    case = runner.with_backends_chosen(case)
    _reserve_for_kernels(admission, case.call, results=len(case.backends or ()) + len(case.candidates))
    judged, results = runner.verify(case)

    keep = case.store_case or judged.verdict != "pass"
    report = StoredReport(**dict(judged), case_url=f"/v1/reports/{judged.id}/case" if keep else None)
    store.add(report, cases.to_case_file(case) if keep else None)

    returned = results if case.return_tensors else {}
    answers = {
        name: ResultAnswer(**dict(result), **_groups(returned.get(name)))
        for name, result in report.results.items()
    }
    drawn = _drawn(case)
    answer = VerifyAnswer(**dict(report) | {"results": answers}, grad_outputs=drawn)
    tensors = [x for result in returned.values() for x in result.tensors.values()]
    return _json(admission, answer, [*tensors, *(drawn or {}).values()])


def _groups(result: Result | None) -> dict[str, dict[str, Array]]:
    return {"outputs": dict(result.outputs), "gradients": dict(result.gradients)} if result else {}


def _drawn(case: cases.Case) -> dict[str, Array] | None:
    return dict(case.call.grad_outputs) if case.drew_grad_outputs else None


def _wants_case_file(accept: str) -> bool:
    first = accept.partition(",")[0].partition(";")[0].strip().lower()
    return first in (casefile.MEDIA_TYPE, "application/octet-stream")


def _reserve_for_kernels(admission: Admission, call: Call, results: int) -> None:
    """A worker is sent the inputs, and each result lies both here and in shared memory."""
    inputs = sum(x.nbytes for x in (*call.inputs.values(), *call.grad_outputs.values()))
    admission.reserve(inputs + (results + 1) * result_bytes(call))


def _json(admission: Admission, answer: RunAnswer | VerifyAnswer, tensors: list[Array]) -> Response:
    admission.reserve(sum(map(literal.memory_to_write, tensors)))
    return send([memoryview(answer.model_dump_json().encode())], "application/json")
