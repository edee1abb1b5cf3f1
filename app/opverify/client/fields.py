"""A case's fields as Python gives them, with any framework's tensors among them."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from opverify.cases import paths
from opverify.cases.encodings import plain_attribute
from opverify.client.frameworks import to_array
from opverify.errors import InvalidCase
from opverify.tensors import casefile, raw, text
from opverify.tensors.dtypes import Array
from opverify.tensors.limits import Allowance

Fields = dict[str, Any]
Body = tuple[str, list[memoryview]]
"""A media type, and the content in pieces."""
CaseFile = str | PathLike[str] | raw.Buffer
"""The path or the content of a case file, or of a case in JSON."""


def gather(file: CaseFile | None, given: Mapping[str, Any]) -> Fields:
    """The fields of the file, if there is one, replaced by those given. Tensors become NumPy's."""
    return (read(file) if file is not None else {}) | {
        name: _plain(value, name) for name, value in given.items()
    }


def read(file: CaseFile) -> Fields:
    content = file if isinstance(file, raw.Buffer) else Path(file).expanduser().read_bytes()
    if casefile.matches(content):
        return paths.case_file_fields(content, Allowance())
    return text.load_object(content, "case")


def encode(fields: Fields) -> Body:
    """A case file where there are arrays, and else JSON."""
    tensors: dict[str, Array] = {}

    def without_arrays(group: Mapping[str, Any], prefix: str) -> Fields:
        rest = {}
        for name, value in group.items():
            if hasattr(value, "__array__") and paths.names_tensor(f"{prefix}{name}"):
                tensors[f"{prefix}{name}"] = value
            else:
                rest[name] = without_arrays(value, f"{prefix}{name}.") if isinstance(value, dict) else value
        return rest

    request = json.dumps(without_arrays(fields, ""), default=plain_attribute)
    if tensors:
        return casefile.MEDIA_TYPE, casefile.pieces({"request": request}, tensors)
    return "application/json", [memoryview(request.encode())]


def _plain(value: Any, path: str) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_unset=True)
    if isinstance(value, Mapping):
        return {name: _plain(item, f"{path}.{name}") for name, item in value.items()}
    if isinstance(value, type):
        return value.__name__
    if not hasattr(value, "__array__"):
        return value
    try:
        array = to_array(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidCase(path, f"cannot be read as an array: {error}") from None
    return array if paths.names_tensor(path) else array.tolist()
