"""Cases from multipart/form-data, where each part is named by its path."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from opverify.cases import paths
from opverify.cases.case import Case, build
from opverify.cases.request import CaseRequest, split_names
from opverify.errors import InvalidCase, LimitExceeded, unknown_name
from opverify.tensors import casefile, npy, raw, text
from opverify.tensors.dtypes import Array
from opverify.tensors.limits import MAX_TENSORS, Allowance

_BLOCK = 1 << 20
_WORD = re.compile(rb"[\w\s:.,+\-]*")
_TEXT_FIELDS = ("op", "backend", "baseline")
_WHOLE_CASE = ("case", "request")


@dataclass
class _Part:
    headers: list[tuple[bytearray, bytearray]] = field(default_factory=list)
    content: bytearray = field(default_factory=bytearray)

    @property
    def name(self) -> str:
        headers = {bytes(name).lower(): bytes(value) for name, value in self.headers}
        _, parameters = parse_options_header(headers.get(b"content-disposition"))
        if not parameters.get(b"name"):
            raise InvalidCase("body", "has a part without a name. Name each by its path, such as inputs.x.")
        return parameters[b"name"].decode(errors="replace")


def from_multipart(body: raw.Buffer, boundary: bytes, allowance: Allowance | None = None) -> Case:
    allowance = allowance or Allowance()
    allowance.reserve(2 * len(body))  # the parts, and their copies in C order
    parts = ((part.name, part.content) for part in _split(memoryview(body), boundary))
    return build(fields_of(parts, allowance), allowance)


def fields_of(parts: Iterable[tuple[str, bytearray]], allowance: Allowance) -> dict[str, Any]:
    """A case's fields, from each part's name and content."""
    whole: dict[str, Any] = {}
    fields: dict[str, Any] = {}
    for name, content in parts:
        if name == "backends":
            names = value_of(content, name, allowance)
            fields.setdefault(name, []).extend(split_names(names if isinstance(names, list) else str(names)))
        elif paths.split(name)[0] in CaseRequest.model_fields:
            _place_part(fields, name, content, allowance)
        else:
            for key, value in _whole_case(name, content, allowance).items():
                paths.place(whole, key, value)
    return _overridden(whole, fields)


def _overridden(whole: dict[str, Any], fields: dict[str, Any], path: str = "") -> dict[str, Any]:
    """Named parts replace what a whole case says, so that a case file can be replayed with changes."""
    merged = whole | fields
    for name in whole.keys() & fields.keys():
        inner = f"{path}.{name}" if path else name
        nested = isinstance(whole[name], dict) and isinstance(fields[name], dict)
        if nested and not paths.names_tensor(inner) and inner.count(".") < 8:
            merged[name] = _overridden(whole[name], fields[name], inner)
    return merged


def _whole_case(name: str, content: bytearray, allowance: Allowance) -> dict[str, Any]:
    if casefile.matches(content):
        return paths.case_file_fields(content, allowance)
    if npy.is_npz(content):
        paths.place_tensors(fields := dict[str, Any](), npy.read_npz(content, name, allowance))
        return fields
    if name in _WHOLE_CASE:
        return text.load_object(content, name, allowance)
    known = [*CaseRequest.model_fields, *_WHOLE_CASE]
    hint = " A tensor's part is named by its path, such as inputs.x." if npy.is_npy(content) else ""
    raise InvalidCase(name, unknown_name(paths.split(name)[0], known, "part") + hint)


def _place_part(fields: dict[str, Any], name: str, content: bytearray, allowance: Allowance) -> None:
    if npy.is_npy(content):
        paths.place_tensors(fields, {name: npy.read_npy(content, name)})
    elif npy.is_npz(content):
        paths.place_tensors(fields, _by_path(name, npy.read_npz(content, name, allowance)))
    elif casefile.matches(content):
        try:
            _, arrays = casefile.read(content)
        except InvalidCase as error:
            raise type(error)(name, str(error)) from None
        paths.place_tensors(fields, _by_path(name, arrays))
    else:
        paths.place(fields, name, value_of(content, name, allowance))


def _by_path(name: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """An archive fills a group such as `inputs`, or gives one tensor: its only one, or its namesake."""
    if not paths.names_tensor(name):
        return {f"{name}.{key.removeprefix(f'{name}.')}": array for key, array in arrays.items()}
    for key in arrays if len(arrays) == 1 else (name, paths.split(name)[-1]):
        if key in arrays:
            return {name: arrays[key]}
    raise InvalidCase(
        name, f"holds the tensors {list(arrays)[:20]}. Accepted: a single tensor, or one of this name."
    )


def value_of(content: bytearray, name: str, allowance: Allowance) -> Any:
    """JSON, or else a bare word such as `lrn` or `jax:cpu`."""
    try:
        value = text.load(content, name, allowance)
    except InvalidCase as error:
        if paths.names_tensor(name) and not isinstance(error, LimitExceeded):
            hint = " A tensor's part is JSON, or a .npy, .npz or .safetensors file (with curl: =@FILE)."
            raise InvalidCase(name, error.message + hint) from None
        if len(content) > 1000 or not _WORD.fullmatch(content):
            raise
    else:
        if name not in _TEXT_FIELDS or isinstance(value, str):
            return value
    return content.decode(errors="replace").strip()


def _split(body: memoryview, boundary: bytes) -> list[_Part]:
    if not boundary:
        raise InvalidCase("Content-Type", "has no boundary. Let the HTTP client set this header for a form.")
    parts: list[_Part] = []
    ended = []

    def begin() -> None:
        if len(parts) == MAX_TENSORS:
            raise LimitExceeded("body", f"has too many parts. Accepted: up to {MAX_TENSORS}.")
        parts.append(_Part())

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin,
                "on_header_field": lambda data, start, end: parts[-1].headers[-1][0].extend(data[start:end]),
                "on_header_value": lambda data, start, end: parts[-1].headers[-1][1].extend(data[start:end]),
                "on_header_begin": lambda: parts[-1].headers.append((bytearray(), bytearray())),
                "on_part_data": lambda data, start, end: parts[-1].content.extend(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        )
        for start in range(0, len(body), _BLOCK):
            parser.write(bytes(body[start : start + _BLOCK]))
    except FormParserError as error:
        raise InvalidCase("body", f"is not valid multipart/form-data: {error}.") from None
    if not ended:
        raise InvalidCase("body", "is truncated: the form's closing boundary is missing.")
    return parts
