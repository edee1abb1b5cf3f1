"""The typed client of the HTTP API."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from opverify.backend import by_path
from opverify.client.fields import Body, CaseFile, encode, gather
from opverify.client.frameworks import to_array
from opverify.client.transport import ServiceError, Transport
from opverify.errors import parse
from opverify.judge.report import Verdict
from opverify.messages.answers import RunAnswer, StoredReport, VerifyAnswer
from opverify.messages.catalogue import BackendEntry, BackendList, OpEntry, OpList
from opverify.messages.history import ReportPage
from opverify.messages.jobs import UNFINISHED, Job, JobPage, JobResult, Status, SweepRequest
from opverify.messages.suites import Suite
from opverify.sweeps import Progress, SweepSpec
from opverify.tensors import casefile

Model = TypeVar("Model", bound=BaseModel)

_POLL_SECONDS = 0.25


class Client:
    """Raises `InvalidCase` for a request that is wrong, and `ServiceError` where the service is at fault.

    `url` and `token` default to OPVERIFY_URL and OPVERIFY_TOKEN. `timeout` bounds each wait for the network,
    in seconds. A request that finds the service busy or absent is tried `retries` times more.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, timeout: float = 600, retries: int = 4
    ) -> None:
        url = (url or os.environ.get("OPVERIFY_URL", "")).strip() or "http://127.0.0.1:8000"
        token = (token or os.environ.get("OPVERIFY_TOKEN", "")).strip()
        self._transport = Transport(url, token, timeout, retries)
        self.url = self._transport.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def verify(self, file: CaseFile | None = None, /, **fields: Any) -> VerifyAnswer:
        return self._call(VerifyAnswer, "POST", "/v1/verify", encode(gather(file, fields)))

    def run(self, file: CaseFile | None = None, /, **fields: Any) -> RunAnswer:
        body = encode(gather(file, fields))
        return RunAnswer.from_file(self._send("POST", "/v1/run", body, accept=casefile.MEDIA_TYPE))

    def ops(self) -> list[OpEntry]:
        return self._call(OpList, "GET", "/v1/ops").ops

    def op(self, name: str) -> OpEntry:
        return self._call(OpEntry, "GET", _path("ops", name))

    def backends(self) -> list[BackendEntry]:
        return self._call(BackendList, "GET", "/v1/backends").backends

    def ready(self) -> bool:
        """Whether the service has loaded its backends and can reach its store, within the retries."""
        try:
            self._send("GET", "/readyz")
        except ServiceError:
            return False
        return True

    def reports(
        self,
        *,
        limit: int = 50,
        cursor: int | None = None,
        op: str | None = None,
        verdict: Verdict | None = None,
    ) -> ReportPage:
        return self._call(
            ReportPage, "GET", "/v1/reports", limit=limit, cursor=cursor, op=op, verdict=verdict
        )

    def report(self, id: str) -> StoredReport:
        return self._call(StoredReport, "GET", _path("reports", id))

    def case_file(self, id: str) -> bytes:
        """The case of a report, which `verify` takes as it is."""
        return self._send("GET", _path("reports", id, "case"))

    def sweep(self, on_progress: Callable[[Progress], None] | None = None, **fields: Any) -> JobResult:
        """Runs a sweep as a job, and waits for it. An interrupt cancels the job."""
        job = self.start_sweep(**fields)
        try:
            job = self.wait(job.id, on_progress=on_progress)
        except KeyboardInterrupt:
            self.cancel(job.id)
            raise
        if job.status != "done" or job.result is None:
            raise ServiceError(f"The job {job.id} ended as {job.status}. {job.error or ''}".strip())
        return job.result

    def start_sweep(self, **fields: Any) -> Job:
        return self._call(Job, "POST", "/v1/sweeps", _checked(SweepRequest, fields))

    def job(self, id: str) -> Job:
        return self._call(Job, "GET", _path("jobs", id))

    def jobs(self, *, limit: int = 50, cursor: int | None = None, status: Status | None = None) -> JobPage:
        return self._call(JobPage, "GET", "/v1/jobs", limit=limit, cursor=cursor, status=status)

    def cancel(self, id: str) -> Job:
        return self._call(Job, "POST", _path("jobs", id, "cancel"))

    def wait(
        self, id: str, *, timeout: float | None = None, on_progress: Callable[[Progress], None] | None = None
    ) -> Job:
        """The job once it has ended. After `timeout` seconds, `TimeoutError` leaves the job running."""
        start = time.monotonic()
        while (job := self.job(id)).status in UNFINISHED:
            if on_progress:
                on_progress(job.progress)
            if timeout is not None and time.monotonic() - start > timeout:
                raise TimeoutError(f"The job {id} is still {job.status} after {timeout:g} s.")
            time.sleep(_POLL_SECONDS)
        return job

    def script(self, job: str, failure: int) -> str:
        """The stand-alone script for a job's failure, by its place in `result.failures`."""
        return self._send("GET", _path("jobs", job, "failures", failure, "script")).decode()

    def create_suite(self, **fields: Any) -> Suite:
        return self._call(Suite, "POST", "/v1/suites", _checked(SweepSpec, fields))

    def suite(self, id: str) -> Suite:
        return self._call(Suite, "GET", _path("suites", id))

    def suite_case(self, id: str, number: int) -> bytes:
        return self._send("GET", _path("suites", id, "cases", number))

    def post_result(
        self, id: str, number: int, outputs: Mapping[str, Any], gradients: Mapping[str, Any] | None = None
    ) -> StoredReport:
        """Judges what a kernel made of one case of a suite."""
        tensors = {path: to_array(x) for path, x in by_path(outputs, gradients or {}).items()}
        body = casefile.MEDIA_TYPE, casefile.pieces({}, tensors)
        return self._call(StoredReport, "PUT", _path("suites", id, "results", number), body)

    def _call(
        self, model: type[Model], method: str, path: str, body: Body | None = None, **query: Any
    ) -> Model:
        content = self._send(method, path, body, query=query)
        try:
            answer = model.model_validate_json(content)
        except ValidationError as error:
            raise ServiceError(f"{self.url} is not opverify, or not this version of it. {error}") from None
        self._complete_links(answer)
        return answer

    def _send(
        self,
        method: str,
        path: str,
        body: Body | None = None,
        query: Mapping[str, Any] | None = None,
        accept: str = "*/*",
    ) -> bytes:
        headers, pieces = {"Accept": accept}, list[memoryview]()
        if body is not None:
            headers["Content-Type"], pieces = body
        given = {name: value for name, value in (query or {}).items() if value is not None}
        return self._transport.send(method, path, pieces, headers=headers, params=given).content

    def _complete_links(self, answer: BaseModel) -> None:
        """The service does not know its own address, so its links are paths."""
        for name, value in answer:
            if name.endswith("url") and value:
                setattr(answer, name, self.url + value)
            elif name in ("result", "failures") and value:
                for part in value if isinstance(value, list) else [value]:
                    self._complete_links(part)


def _path(*steps: object) -> str:
    return "/v1/" + "/".join(quote(str(step), safe="") for step in steps)


def _checked(model: type[BaseModel], fields: Mapping[str, Any]) -> Body:
    return encode(parse(model, fields).model_dump(mode="json", exclude_unset=True))
