"""What `/v1/run` and `/v1/verify` answer."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from opverify.backend import Description, Result
from opverify.cases import Case
from opverify.judge import Entry
from opverify.judge.report import Record, Report, ResultReport
from opverify.numerics.precision import Precision
from opverify.tensors import casefile, literal
from opverify.tensors.dtypes import DTYPES, Array
from opverify.tensors.raw import Buffer

_GROUPS = ("outputs", "gradients", "grad_outputs")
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


def _read(tensor: Any) -> Any:
    if not isinstance(tensor, Mapping):
        return tensor
    return literal.Reader().read(tensor, "tensor", lambda values: values.dtype)


WrittenTensor = Annotated[
    Array, PlainValidator(_read), PlainSerializer(literal.write), WithJsonSchema(_WRITTEN_SCHEMA)
]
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

    @classmethod
    def of(cls, case: Case, entry: Entry, seconds: float) -> Self:
        assert isinstance(entry.result, Result)
        return cls(
            **_groups(entry.result),
            grad_outputs=_drawn(case),
            backend=case.backend,
            description=entry.backend,
            precision=entry.result.precision,
            timing=Timing(kernel_seconds=entry.seconds or 0.0, total_seconds=seconds),
        )

    @property
    def tensors(self) -> dict[str, Array]:
        """Every tensor by its path, such as `outputs.y`."""
        return {f"{group}.{name}": x for group in _GROUPS for name, x in (getattr(self, group) or {}).items()}

    def as_file(self) -> list[memoryview]:
        """The pieces of a safetensors file, with the rest of the answer in its metadata."""
        return casefile.pieces({"answer": self.model_dump_json(exclude=set(_GROUPS))}, self.tensors)

    @classmethod
    def from_file(cls, buffer: Buffer) -> Self:
        metadata, tensors = casefile.read(buffer)
        fields = {"outputs": {}, "gradients": {}} | json.loads(metadata["answer"])
        for path, x in tensors.items():
            group, _, name = path.partition(".")
            fields.setdefault(group, {})[name] = x
        return cls.model_validate(fields)


class StoredReport(Report):
    url: str | None = None
    """Where the service keeps this report."""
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

    @classmethod
    def of(cls, case: Case, report: Report, results: Mapping[str, Result]) -> Self:
        returned = results if case.return_tensors else {}
        answers = {
            name: ResultAnswer(**dict(result), **_groups(returned.get(name)))
            for name, result in report.results.items()
        }
        return cls(**dict(report) | {"results": answers}, grad_outputs=_drawn(case))

    @property
    def arrays(self) -> list[Array]:
        groups = [group for result in self.results.values() for group in (result.outputs, result.gradients)]
        return [x for group in (*groups, self.grad_outputs) for x in (group or {}).values()]


def _groups(result: Result | None) -> dict[str, dict[str, Array]]:
    return {"outputs": dict(result.outputs), "gradients": dict(result.gradients)} if result else {}


def _drawn(case: Case) -> dict[str, Array] | None:
    return dict(case.call.grad_outputs) if case.drew_grad_outputs else None
