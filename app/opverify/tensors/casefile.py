"""The safetensors format, in every dtype. Its own library's NumPy loader copies, and refuses bfloat16."""

import json
from collections.abc import Mapping

from pydantic import BaseModel, NonNegativeInt

from opverify.errors import InvalidCase, LimitExceeded, parse, unknown_name
from opverify.tensors import raw, text
from opverify.tensors.dtypes import DTYPES, Array, Spec, dtype_name
from opverify.tensors.limits import MAX_TENSORS, in_units

MEDIA_TYPE = "application/x-safetensors"
MAX_HEADER_BYTES = 4 << 20

_TAGS = "F64 F32 F16 BF16 F8_E4M3 F8_E5M2 I8 I16 I32 I64 U8 U16 U32 U64 BOOL"
_DTYPE_OF_TAG = {tag: DTYPES[dtype_name(tag)] for tag in _TAGS.split()}
_TAG_OF_DTYPE = {dtype: tag for tag, dtype in _DTYPE_OF_TAG.items()}
_PREFIX = 8


class _Entry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


def matches(buffer: raw.Buffer) -> bool:
    """Whether `buffer` opens as a safetensors file does: a small 64-bit length, then a JSON object."""
    return buffer[4 : _PREFIX + 1] == b"\0\0\0\0{"


def read(buffer: raw.Buffer) -> tuple[dict[str, str], dict[str, Array]]:
    """The metadata and the tensors, which are read-only views of `buffer` unless they lie misaligned."""
    header, data = _split(memoryview(buffer).toreadonly())
    metadata = header.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise InvalidCase("__metadata__", "must map names to strings.")
    if len(header) > MAX_TENSORS:
        raise LimitExceeded("", f"The file has {len(header)} tensors. Accepted: up to {MAX_TENSORS}.")

    entries = {name: parse(_Entry, entry, name) for name, entry in header.items()}
    arrays, used = {}, 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        start, end = entry.data_offsets
        if entry.dtype not in _DTYPE_OF_TAG:
            raise InvalidCase(name, unknown_name(entry.dtype, _DTYPE_OF_TAG, "dtype"))
        if start < used and start < end:
            raise InvalidCase(name, "overlaps another tensor. Each must have bytes of its own.")
        spec = Spec(entry.shape, _DTYPE_OF_TAG[entry.dtype])
        arrays[name] = raw.plain(raw.from_bytes(data[start:end], spec, name), name)
        used = max(used, end)
    return metadata, {name: arrays[name] for name in entries}


def _split(view: memoryview) -> tuple[dict[str, object], memoryview]:
    if not matches(view):
        raise InvalidCase("", f"Not a safetensors file: it starts with {bytes(view[:12])!r}.")
    size = int.from_bytes(view[:_PREFIX], "little")
    if _PREFIX + size > len(view):
        raise InvalidCase(
            "", f"The file is truncated: it has {len(view)} bytes, and its header needs {size}."
        )
    if size > MAX_HEADER_BYTES:
        raise LimitExceeded(
            "", f"The file's header is {in_units(size)}. Accepted: up to {in_units(MAX_HEADER_BYTES)}."
        )
    return text.load_object(view[_PREFIX : _PREFIX + size], "header"), view[_PREFIX + size :]


def pieces(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> list[memoryview]:
    """The file in consecutive pieces, which share the arrays' memory."""
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    contents, offset = [], 0
    # Widest first, so that every tensor lies aligned.
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):
        array = raw.plain(array, name)
        offsets = [offset, offset + array.nbytes]
        header[name] = {"dtype": _TAG_OF_DTYPE[array.dtype], "shape": array.shape, "data_offsets": offsets}
        contents.append(raw.to_bytes(array))
        offset += array.nbytes
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % _PREFIX)
    return [memoryview(len(encoded).to_bytes(_PREFIX, "little") + encoded), *contents]


def write(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> bytes:
    return b"".join(pieces(metadata, arrays))
