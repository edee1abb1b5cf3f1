"""Cases from JSON and case files, and back to a case file."""

import json
from typing import Any

from python_multipart.multipart import parse_options_header

from opverify.cases.case import Case, build
from opverify.cases.multipart import from_multipart
from opverify.cases.paths import case_file_fields
from opverify.errors import InvalidCase
from opverify.tensors import casefile, raw, text
from opverify.tensors.limits import Allowance

_CURL_DEFAULT = b"application/x-www-form-urlencoded"


def decode(body: raw.Buffer, content_type: str = "", allowance: Allowance | None = None) -> Case:
    """Reads any of the encodings. Only multipart needs its type given, which `curl -d` gets wrong."""
    if not len(body):
        raise InvalidCase("body", "is empty. Send a case as JSON, as a case file or as multipart/form-data.")
    media_type, parameters = parse_options_header(content_type)
    if media_type.lower() == b"multipart/form-data":
        return from_multipart(body, parameters.get(b"boundary", b""), allowance)
    if casefile.matches(body) or media_type.lower() == casefile.MEDIA_TYPE.encode():
        return from_case_file(body, allowance)
    try:
        return from_json(body, allowance)
    except InvalidCase as error:
        if media_type.lower() == _CURL_DEFAULT and error.field == "body" and body[:1] != b"{":
            hint = " With curl, send a file as --data-binary @FILE, since -d spoils a case file."
            raise type(error)(error.field, error.message + hint) from None
        raise


def from_json(body: raw.Buffer, allowance: Allowance | None = None) -> Case:
    return build(text.load_object(body, "body", allowance), allowance)


def from_case_file(buffer: raw.Buffer, allowance: Allowance | None = None) -> Case:
    fields = case_file_fields(buffer, allowance or Allowance())
    if "op" not in fields:
        raise InvalidCase("op", 'is required. A case file has it in its metadata: request = {"op": ...}.')
    return build(fields, allowance)


def to_case_file(case: Case) -> list[memoryview]:
    """The consecutive pieces of a file that replays the case. Random tensors are written out."""
    request: dict[str, Any] = {"op": case.call.op, "attrs": dict(case.attrs)}
    request |= case.options.model_dump(exclude_none=True)
    if case.backend is not None:
        request["backend"] = case.backend
    if case.backends is not None:
        request["backends"] = case.backends
    tensors = {f"inputs.{name}": x for name, x in case.call.inputs.items()}
    tensors |= {f"grad_outputs.{name}": x for name, x in case.call.grad_outputs.items()}
    for name, result in case.candidates.items():
        request.setdefault("candidates", {})[name] = {
            "precision": result.precision.model_dump(exclude_none=True)
        }
        tensors |= {f"candidates.{name}.{path}": x for path, x in result.tensors.items()}
    return casefile.pieces({"request": json.dumps(request, default=plain_attribute)}, tensors)


def plain_attribute(value: Any) -> Any:
    """Attributes given from Python may be NumPy's numbers, or a framework's dtypes and byte strings."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.tolist() if hasattr(value, "tolist") else str(value)
