"""HTTP with time-outs and retries, and the service's refusals as exceptions."""

import itertools
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from opverify.errors import InvalidCase, LimitExceeded
from opverify.workers.failures import BackendFailed

_CONNECT_SECONDS = 5
_KEEP_ALIVE_SECONDS = 2
"""Well under the server's five, so that it never closes a connection that is about to be used."""
_LONGEST_PAUSE = 60
_CHUNK = 1 << 20


class ServiceError(Exception):
    """The service could not be reached, or did not serve a request that may be valid."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Transport:
    def __init__(self, url: str, token: str | None, timeout: float, retries: int) -> None:
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
            self._http = httpx.Client(
                base_url=base,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
                limits=httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS),
                # A proxy meant for the outside world must not see what is sent to this machine.
                trust_env=base.host not in ("localhost", "127.0.0.1", "::1"),
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ServiceError(f"The service's URL {url!r} or its token is malformed: {error}") from None
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._retries = retries

    def send(self, method: str, path: str, body: Sequence[memoryview] = (), **options: Any) -> httpx.Response:
        """Repeats a request only where it was refused, never arrived, or changes nothing."""
        headers = options.pop("headers", {}) | ({"Content-Length": str(sum(map(len, body)))} if body else {})
        chunks = [piece[at : at + _CHUNK] for piece in body for at in range(0, len(piece), _CHUNK)]
        attempts = itertools.count()
        while True:
            attempt = next(attempts)
            pause, last = 0.25 * 2**attempt, attempt >= self._retries
            content = map(bytes, chunks) if chunks else None
            try:
                answer = self._http.request(method, path, content=content, headers=headers, **options)
            except httpx.TransportError as error:
                if last or not _may_repeat(method, error):
                    cause = f"{type(error).__name__}: {error}"
                    raise ServiceError(f"{self.url} did not answer {method} {path} ({cause}).") from None
            else:
                if answer.is_success:
                    return answer
                pause = _retry_after(answer, pause)
                if last or answer.status_code not in (429, 503) or pause > _LONGEST_PAUSE:
                    raise self._refusal(answer)
            time.sleep(min(pause, _LONGEST_PAUSE))

    def close(self) -> None:
        self._http.close()

    def _refusal(self, answer: httpx.Response) -> Exception:
        status = answer.status_code
        if answer.headers.get("content-type") != "application/problem+json":
            place = f" to {answer.headers['location']}" if answer.has_redirect_location else ""
            return ServiceError(f"{self.url} answered {status} {answer.reason_phrase}{place}.", status)
        problem = answer.json()
        field, detail = problem.get("field") or "", problem["detail"]
        if status in (413, 422) or (status == 404 and field):
            return (LimitExceeded if status == 413 else InvalidCase)(field, detail.removeprefix(f"{field}: "))
        if status == 424:
            return BackendFailed(detail)
        if status == 401:
            detail = "Set OPVERIFY_TOKEN to the service's token."
        return ServiceError(f"{self.url} answered {status} {answer.reason_phrase}. {detail}", status)


def _may_repeat(method: str, error: httpx.TransportError) -> bool:
    never_arrived = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    return never_arrived or (
        method == "GET" and isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
    )


def _retry_after(answer: httpx.Response, default: float) -> float:
    """The header holds seconds or a date."""
    value = answer.headers.get("retry-after", "")
    try:
        if value.isdigit():
            return float(value)
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except (TypeError, ValueError):
        return default
