"""Lets a case in: a place among the requests, memory for its body, and a thread to work in."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import anyio
import anyio.to_thread
import numpy as np
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from opverify import cases
from opverify.api.problems import RETRY
from opverify.errors import InvalidCase, LimitExceeded, Model, parse
from opverify.settings import Settings
from opverify.tensors import text
from opverify.tensors.limits import Allowance, in_units
from opverify.workers import decoding
from opverify.workers.budget import Budget, Claim

T = TypeVar("T")

_MAX_SPEC_BYTES = 1 << 18
_UNCOUNTED_BYTES = 1 << 18
"""Bodies this small are bounded by the number of requests, and skip the wait for memory."""


class Intake:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.budget = Budget(settings.memory_budget, settings.queue_seconds)
        # A thread for every request, so that those waiting for a hung backend hold up no others.
        self.threads = anyio.CapacityLimiter(settings.max_requests)
        self._requests = 0

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator["Admission"]:
        if self._requests >= self.settings.max_requests:
            raise HTTPException(429, f"{self._requests} requests are in progress. Try again shortly.", RETRY)
        admission = Admission(self, request)
        self._requests += 1
        try:
            yield admission
        finally:
            self._requests -= 1
            self.budget.release(admission.claim)


@dataclass
class Admission:
    intake: Intake
    request: Request
    claim: Claim = field(default_factory=Claim)

    @property
    def allowance(self) -> Allowance:
        return Allowance(self.intake.settings, self.reserve)

    def reserve(self, size: int) -> None:
        """Blocks until that much more memory is free. It is held until the answer has been sent."""
        self.intake.budget.grow(self.claim, size)

    async def process(self, handle: Callable[[cases.Case], T]) -> T:
        """Receives a case, then decodes it and calls `handle`, both off the event loop."""
        content_type, runner = self.request.headers.get("content-type", ""), self.request.state.runner
        return await self.receive(
            lambda body, allowance: handle(decoding.decode(body, content_type, allowance, runner))
        )

    async def process_json(self, model: type[Model], handle: Callable[[Model], T]) -> T:
        """Likewise for a small JSON object, whatever Content-Type it was sent with."""

        def decoded(body: memoryview, allowance: Allowance) -> T:
            if len(body) > _MAX_SPEC_BYTES:
                raise LimitExceeded(
                    "body", f"has {in_units(len(body))}. Accepted: up to {in_units(_MAX_SPEC_BYTES)}."
                )
            return handle(parse(model, text.load_object(body, "body", allowance)))

        return await self.receive(decoded)

    async def receive(self, handle: Callable[[memoryview, Allowance], T]) -> T:
        headers = self.request.headers
        for name in self.request.query_params:
            raise InvalidCase(name, "is in the query string. Give every field in the body.")
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise HTTPException(415, "Compressed bodies are not accepted. Send it without Content-Encoding.")
        body = await self._body()
        return await self.in_thread(lambda: handle(body, self.allowance))

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, limiter=self.intake.threads)

    async def _body(self) -> memoryview:
        buffer = await self._buffer(int(self.request.headers.get("content-length", 0)), memoryview(b""))
        size, chunks = 0, self.request.stream()
        while (chunk := await self._next(chunks)) is not None:
            end = size + len(chunk)
            if end > len(buffer):
                doubled = min(2 * len(buffer), self.intake.settings.max_case_bytes)
                buffer = await self._buffer(max(end, doubled), buffer[:size])
            buffer[size:end] = chunk
            size = end
        return buffer[:size]

    async def _next(self, chunks: AsyncIterator[bytes]) -> bytes | None:
        seconds = self.intake.settings.stall_seconds
        try:
            with anyio.fail_after(seconds):
                return await anext(chunks, None)
        except TimeoutError:
            raise HTTPException(
                408, f"The body stalled for {seconds:g} s.", {"Connection": "close"}
            ) from None
        except ClientDisconnect:
            raise HTTPException(400, "The connection closed before the body was complete.") from None

    async def _buffer(self, size: int, opening: memoryview) -> memoryview:
        if size > (limit := self.intake.settings.max_case_bytes):
            raise LimitExceeded(
                "body",
                f"has {in_units(size)} or more. Accepted: up to {in_units(limit)} (OPVERIFY_MAX_CASE_BYTES).",
            )

        def allocate() -> memoryview:
            if size > _UNCOUNTED_BYTES:
                self.reserve(size - len(opening))
            buffer = np.empty(size, np.uint8)  # NumPy asks for huge pages, which are much faster to fill
            buffer[: len(opening)] = opening
            return buffer.data

        return await self.in_thread(allocate) if size > _UNCOUNTED_BYTES else allocate()
