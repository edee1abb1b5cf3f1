"""Tensors written in JSON: a nested list, or an object with `data`, `base64` or `random`."""

import binascii
import itertools
import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PlainValidator, WithJsonSchema, model_validator

from opverify.errors import InvalidCase, StrictModel, parse
from opverify.tensors import raw
from opverify.tensors.dtypes import DTYPES, Array, DType, Spec, convert, dtype_name, is_float
from opverify.tensors.limits import MAX_RANK, Allowance, check_shape
from opverify.tensors.random import Random

MAX_LISTED = 1 << 22
"""Tensors of more elements are written as base64."""

Values = Annotated[
    Any,
    WithJsonSchema(
        {
            "description": "A number, or a flat or nested list of them. NaN and Infinity may be quoted.",
            "anyOf": [{"type": "array", "items": {}}, {"type": ["number", "boolean", "string"]}],
        }
    ),
]
DTypeName = Annotated[
    str, BeforeValidator(dtype_name), WithJsonSchema({"type": "string", "examples": list(DTYPES)})
]


class TensorObject(StrictModel):
    """A tensor with its dtype and shape, and exactly one of `data`, `base64` and `random`."""

    dtype: DTypeName | None = Field(None, description="Default: as for a nested list.")
    shape: Annotated[tuple[NonNegativeInt, ...], Field(max_length=MAX_RANK)] | None = None
    data: Values = None
    base64: str | None = Field(None, description="The elements in C order, little-endian.")
    random: Random | None = None

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        given = [name for name in ("data", "base64", "random") if getattr(self, name) is not None]
        if len(given) != 1:
            raise ValueError(
                f"has {' and '.join(given) or 'no values'}. Give one of data, base64 and random."
            )
        if self.shape is None and self.data is None:
            raise InvalidCase("shape", f"is required with {given[0]}, but was not given.")
        return self


Tensor = Annotated[Any, PlainValidator(lambda value: value, json_schema_input_type=TensorObject | Values)]
"""A tensor as the user gave it. `Reader` checks it, once the dtype that a bare list should have is known."""


@dataclass
class Reader:
    """Reads one case's tensors. Random ones are untouched zero pages, which cost nothing, until `draw`."""

    allowance: Allowance = field(default_factory=Allowance)
    _undrawn: list[tuple[Random, Array, str]] = field(default_factory=list)

    def read(self, value: object, path: str, default_dtype: Callable[[Array], DType]) -> Array:
        """`default_dtype` is given a bare list's values, as bool, 64-bit integers or float64."""
        if hasattr(value, "__array__"):
            array = raw.plain(value, path)
            check_shape(Spec(array.shape, array.dtype), path, self.allowance.limits.max_case_bytes)
            return array
        if value is None:
            raise InvalidCase(path, "is null. Give a nested list or a tensor object, or leave it out.")
        tensor = parse(TensorObject, value if isinstance(value, Mapping) else {"data": value}, path)
        values = np.empty(0) if tensor.data is None else _numbers(tensor.data, path)
        dtype = DTYPES[tensor.dtype] if tensor.dtype else default_dtype(values)
        spec = Spec(values.shape if tensor.shape is None else tensor.shape, dtype)
        self.allowance.unpack(spec, path)
        if tensor.base64 is not None:
            return raw.plain(raw.from_bytes(_decode_base64(tensor.base64, path), spec, path), path)
        if tensor.random is not None:
            self._undrawn.append((tensor.random, array := np.zeros(*spec), path))
            return array
        if values.size != spec.size or (values.ndim > 1 and values.size and values.shape != spec.shape):
            raise InvalidCase(
                path,
                f"has data of shape {list(values.shape)}, but shape {list(spec.shape)} needs {spec.size} "
                "values, flat or nested in that shape.",
            )
        return _narrowed(values, dtype, path).reshape(spec.shape)

    def draw(self) -> None:
        while self._undrawn:
            random, array, path = self._undrawn.pop()
            random.fill(array, path)


def write(array: Array) -> dict[str, Any]:
    """A tensor object in strict JSON, which reads back to the same values."""
    tensor: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.size > MAX_LISTED:
        return {**tensor, "base64": binascii.b2a_base64(raw.to_bytes(array), newline=False).decode()}
    if not is_float(array.dtype):
        return {**tensor, "data": array.ravel().tolist()}
    values = convert(array.ravel(), DTYPES["float64"])
    data = values.tolist()
    for index in np.flatnonzero(~np.isfinite(values)):
        data[index] = {math.inf: "Infinity", -math.inf: "-Infinity"}.get(data[index], "NaN")
    return {**tensor, "data": data}


def memory_to_write(array: Array) -> int:
    """Roughly, the bytes that `write` and the JSON text made from it take."""
    return 4 * array.nbytes if array.size > MAX_LISTED else 80 * array.size


def _numbers(nested: object, path: str) -> Array:
    shape: list[int] = []
    level: list[Any] = [nested]
    while (kinds := set(map(type, level))) & {list, tuple}:
        if kinds - {list, tuple} or len(set(map(len, level))) > 1:
            raise _ragged(level, shape, path)
        if len(shape) == MAX_RANK:
            raise InvalidCase(path, f"is nested more than {MAX_RANK} deep.")
        shape.append(len(level[0]))
        level = list(itertools.chain.from_iterable(level))

    dtype: type = np.float64
    if kinds == {bool}:
        dtype = np.bool_
    elif kinds and kinds <= {bool, int}:
        low, high = min(level), max(level)
        fitting = (
            wide for wide in (np.int64, np.uint64) if np.iinfo(wide).min <= low <= high <= np.iinfo(wide).max
        )
        dtype = next(fitting, dtype)
    elif not kinds <= {bool, int, float}:
        level = [_number(value, place, shape, path) for place, value in enumerate(level)]
    try:
        return np.array(level, dtype).reshape(shape)
    except OverflowError:
        raise InvalidCase(path, "has a whole number too large for any dtype.") from None


def _number(value: Any, place: int, shape: list[int], path: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        found = "null" if value is None else reprlib.repr(value)
        raise InvalidCase(
            path, f'has {found} at {_index(place, shape)}. Accepted: numbers, "NaN", "Infinity", "-Infinity".'
        ) from None


def _ragged(level: list[Any], shape: list[int], path: str) -> InvalidCase:
    def describe(item: object) -> str:
        return f"a list of {len(item)}" if isinstance(item, list | tuple) else "a single value"

    first = describe(level[0])
    place = next(place for place, item in enumerate(level) if describe(item) != first)
    return InvalidCase(
        path,
        f"is ragged: {_index(0, shape)} is {first}, but {_index(place, shape)} is {describe(level[place])}. "
        "Lists at one depth must have one length.",
    )


def _narrowed(values: Array, dtype: DType, path: str) -> Array:
    """Rounds to `dtype`, but refuses a value that would overflow, wrap or lose its fraction."""
    narrow = convert(values, dtype)
    if is_float(dtype):
        wide = convert(narrow, DTYPES["float64"])
        spoilt = ~np.isfinite(wide) & ~np.isnan(values) & (wide != values)
    else:
        spoilt = narrow != values
    if np.any(spoilt):
        place = int(np.argmax(spoilt))
        raise InvalidCase(
            path,
            f"has {values.flat[place]} at {_index(place, list(values.shape))}, which {dtype} cannot hold. "
            "Give a dtype that can.",
        )
    return narrow


def _index(place: int, shape: list[int]) -> list[int]:
    return [int(index) for index in np.unravel_index(place, shape)]


def _decode_base64(encoded: str, path: str) -> bytes:
    try:
        return binascii.a2b_base64("".join(encoded.split()), strict_mode=True)
    except ValueError as error:
        raise InvalidCase(f"{path}.base64", f"is not standard, padded base64: {error}.") from None
