"""JSON text, with bare NaN and Infinity allowed and repeated keys refused."""

import json
import reprlib
from typing import Any

from opverify.errors import InvalidCase, LimitExceeded
from opverify.tensors.limits import Allowance
from opverify.tensors.raw import Buffer

_BYTES_PER_VALUE = 96
_BLOCK = 1 << 22


def load(source: Buffer, path: str, allowance: Allowance | None = None) -> Any:
    admit(memoryview(source), path, allowance or Allowance())

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = {}
        for name, value in pairs:
            if name in fields:
                raise InvalidCase(path, f"has the key {reprlib.repr(name)} twice. Give it once.")
            name.encode()  # an escape can spell a lone surrogate, which no message could quote
            fields[name] = value
        return fields

    try:
        return json.loads(bytes(source), object_pairs_hook=unique)
    except InvalidCase:
        raise
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 20]
        raise InvalidCase(
            path, f"is not valid JSON. {error}, at {repr(found) if found else 'its end'}."
        ) from None
    except RecursionError:
        raise InvalidCase(path, "is nested too deeply to be a case.") from None
    except ValueError as error:
        raise InvalidCase(path, f"is not valid JSON in UTF-8: {error}.") from None


def load_object(source: Buffer, path: str, allowance: Allowance | None = None) -> dict[str, Any]:
    value = load(source, path, allowance)
    if not isinstance(value, dict):
        raise InvalidCase(path, f"is {reprlib.repr(value)}. Accepted: a JSON object.")
    return value


def admit(source: memoryview, path: str, allowance: Allowance) -> int:
    """Reserves the memory that parsing takes, and says how much."""
    blocks = (bytes(source[start : start + _BLOCK]) for start in range(0, len(source), _BLOCK))
    values = sum(block.count(mark) for block in blocks for mark in b",[{")
    if values > (limit := allowance.limits.max_json_values):
        raise LimitExceeded(
            path,
            f"has about {values:,} JSON values. Accepted: up to {limit:,} (OPVERIFY_MAX_JSON_VALUES). "
            "Send large tensors as base64, as .npy parts or in a case file.",
        )
    allowance.reserve(size := 3 * len(source) + values * _BYTES_PER_VALUE)
    return size
