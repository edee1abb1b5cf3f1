"""Every error as application/problem+json (RFC 9457)."""

import json
import logging
import reprlib
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from opverify.errors import InvalidCase, LimitExceeded
from opverify.jobs.scheduler import TooManyJobs
from opverify.store import NotFound, StoreError
from opverify.workers.failures import BackendFailed, Busy

MEDIA_TYPE = "application/problem+json"
RETRY = {"Retry-After": "2"}

_MAX_TEXT = 4000


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="What arrived, and what would be accepted.")
    field: str | None = Field(None, description="The dotted path of the field at fault.")


def problem(status: int, detail: str, field: str = "", headers: Mapping[str, str] | None = None) -> Response:
    if len(detail) > _MAX_TEXT:
        detail = f"{detail[: _MAX_TEXT // 2]} … {detail[-_MAX_TEXT // 2 :]}"
    # Unvalidated and in ASCII, since it may quote a lone surrogate.
    body = Problem.model_construct(
        title=HTTPStatus(status).phrase, status=status, detail=detail, field=field[:_MAX_TEXT] or None
    )
    return Response(json.dumps(dict(body)), status, headers, MEDIA_TYPE)


def documented(meanings: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": meaning, "content": content} for status, meaning in meanings.items()}


INTAKE_REFUSALS = documented(
    {
        408: "The body stalled.",
        413: "The request is past a limit.",
        415: "The body is compressed.",
        422: "The request is invalid.",
        429: "Too many requests or jobs are in progress; see Retry-After.",
        503: "No memory or worker came free in time, or the store is unavailable; see Retry-After.",
    }
)


async def _answer(request: Request, error: Exception) -> Response:
    match error:
        case InvalidCase():
            return problem(413 if isinstance(error, LimitExceeded) else 422, str(error), error.field)
        case RequestValidationError():
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), InvalidCase):
                return await _answer(request, cause)
            field = str(first["loc"][-1])
            return problem(422, f"{field}: got {reprlib.repr(first['input'])}. {first['msg']}.", field)
        case NotFound():
            return problem(404, str(error))
        case TooManyJobs():
            return problem(429, str(error), headers={"Retry-After": "30"})
        case BackendFailed():
            return problem(424, str(error))
        case Busy() | StoreError():
            return problem(503, f"{error} Try again shortly.", headers=RETRY)
        case MemoryError() | OSError():
            logging.getLogger("uvicorn.error").error("The machine is short of resources", exc_info=error)
            return problem(503, "The service is short of memory, processes or files.", headers=RETRY)
        case HTTPException(status_code=404 | 405) if error.detail == HTTPStatus(error.status_code).phrase:
            detail = f"There is no {request.method} {request.scope['path']}. /docs lists the calls."
            return problem(error.status_code, detail, headers=error.headers)
        case HTTPException():
            return problem(error.status_code, error.detail, headers=error.headers)
    return problem(500, "This is a fault in opverify. The service's log has the traceback.")


def install(app: FastAPI) -> None:
    refusals = (InvalidCase, RequestValidationError, HTTPException, NotFound, TooManyJobs)
    for kind in (*refusals, BackendFailed, Busy, StoreError, MemoryError, OSError, Exception):
        app.add_exception_handler(kind, _answer)
