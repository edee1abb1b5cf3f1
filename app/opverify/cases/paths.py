"""Dotted paths into a case's fields, such as `inputs.x` and `candidates.mine.outputs.y`."""

import re
from collections.abc import Mapping
from typing import Any

from opverify.errors import InvalidCase
from opverify.tensors import casefile, raw, text
from opverify.tensors.limits import Allowance

# A candidate's name may have dots of its own, as in `torch-2.13`.
_CANDIDATE = re.compile(r"candidates\.(.+)\.(outputs|gradients|precision)(?:\.([^.]+))?", re.DOTALL)


def split(path: str) -> list[str]:
    if match := _CANDIDATE.fullmatch(path):
        return ["candidates", *filter(None, match.groups())]
    return path.split(".", 1 if path.startswith("candidates.") else 3)


def names_tensor(path: str) -> bool:
    match split(path):
        case ["inputs" | "grad_outputs", _] | ["candidates", _, "outputs" | "gradients", _]:
            return True
    return False


def place(fields: dict[str, Any], path: str, value: Any) -> None:
    """Puts `value` at `path`. Objects are merged, and anything else may be given only once."""
    _merge(fields, split(path), value)


def _merge(fields: dict[str, Any], steps: list[str], value: Any, depth: int = 0) -> None:
    name, here, last = steps[depth], ".".join(steps[: depth + 1]), depth == len(steps) - 1
    if fields.get(name) is None:
        fields[name] = value if last else {}
        if last:
            return
    present = fields[name]
    if not isinstance(present, dict) or (last and (not isinstance(value, dict) or depth > 2)):
        raise InvalidCase(here, "is given twice, or is not an object. Give it once.")
    if last:
        for key, item in value.items():
            _merge(present, [*steps, key], item, depth + 1)
    else:
        _merge(present, steps, value, depth + 1)


def place_tensors(fields: dict[str, Any], tensors: Mapping[str, Any]) -> None:
    for path, tensor in tensors.items():
        if not names_tensor(path):
            raise InvalidCase(
                path,
                "is not the path of a tensor. Accepted: inputs.NAME, grad_outputs.NAME, "
                "candidates.CANDIDATE.outputs.NAME, candidates.CANDIDATE.gradients.NAME.",
            )
        place(fields, path, tensor)


def case_file_fields(buffer: raw.Buffer, allowance: Allowance) -> dict[str, Any]:
    metadata, tensors = casefile.read(buffer)
    request = metadata.get("request", "{}").encode(errors="backslashreplace")
    fields = text.load_object(request, "request", allowance)
    place_tensors(fields, tensors)
    return fields
