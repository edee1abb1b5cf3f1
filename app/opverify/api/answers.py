"""What `/v1/run` and `/v1/verify` answer, and how it is sent."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import Field, PlainSerializer, WithJsonSchema

from opverify.backend import Description
from opverify.judge.report import Record, Report, ResultReport
from opverify.numerics.precision import Precision
from opverify.tensors import literal
from opverify.tensors.dtypes import DTYPES

_CHUNK = 1 << 20
_WRITTEN_SCHEMA = {
    "type": "object",
    "description": f"A tensor: flat `data` up to {literal.MAX_LISTED:,} elements, and `base64` above that.",
    "required": ["dtype", "shape"],
    "properties": {
        "dtype": {"enum": list(DTYPES)},
        "shape": {"type": "array", "items": {"type": "integer"}},
        "data": {"type": "array", "items": {"type": ["number", "boolean", "string"]}},
        "base64": {"type": "string"},
    },
}

WrittenTensor = Annotated[Any, PlainSerializer(literal.write), WithJsonSchema(_WRITTEN_SCHEMA)]
TensorsIfAsked = Annotated[dict[str, WrittenTensor] | None, Field(exclude_if=lambda tensors: tensors is None)]


class Timing(Record):
    kernel_seconds: float
    """The backend's own time, which includes compiling for a new shape."""
    total_seconds: float
    """With the wait for a worker and the transfers to and from it."""


class RunAnswer(Record):
    outputs: dict[str, WrittenTensor]
    gradients: dict[str, WrittenTensor]
    grad_outputs: TensorsIfAsked = None
    """The upstream gradients, where the service drew them."""
    backend: str
    description: Description | None
    """The backend as it ran; null for the reference."""
    precision: Precision
    timing: Timing


class StoredReport(Report):
    case_url: str | None = None
    """Where its case file is, if that was kept."""


class ResultAnswer(ResultReport):
    outputs: TensorsIfAsked = None
    """With `return_tensors`, for a backend."""
    gradients: TensorsIfAsked = None


class VerifyAnswer(StoredReport):
    """The stored report, with the tensors that were asked for."""

    results: dict[str, ResultAnswer]  # type: ignore[assignment]
    grad_outputs: TensorsIfAsked = None
    """The upstream gradients, where the service drew them."""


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
