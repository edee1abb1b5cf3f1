"""How an answer is sent."""

from collections.abc import AsyncIterator, Sequence

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

_CHUNK = 1 << 20


def as_json(answer: BaseModel, status: int = 200, location: str | None = None) -> Response:
    """FastAPI's own serialising would turn a report's NaN into null."""
    headers = {"Location": location} if location else None
    return Response(answer.model_dump_json(), status, headers, "application/json")


def send(pieces: Sequence[memoryview], media_type: str) -> Response:
    """A large body goes in chunks, so that the event loop never copies much at once."""
    size = sum(map(len, pieces))
    if size <= _CHUNK:
        return Response(b"".join(pieces), media_type=media_type)

    async def chunks() -> AsyncIterator[memoryview]:
        for piece in pieces:
            for start in range(0, len(piece), _CHUNK):
                yield piece[start : start + _CHUNK]

    return StreamingResponse(chunks(), headers={"Content-Length": str(size)}, media_type=media_type)
