"""Arrays as bytes, and the one memory layout that kernels are given."""

import sys

import numpy as np

from opverify.errors import InvalidCase
from opverify.tensors.dtypes import DTYPES, Array, Spec
from opverify.tensors.limits import check_shape

Buffer = bytes | bytearray | memoryview

_NATIVE = {dtype: dtype for dtype in DTYPES.values()}


def plain(values: object, path: str) -> Array:
    """The same values, C-contiguous, aligned and in native byte order. Copies only if it must."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidCase(path, f"cannot be read as an array: {error}") from None
    dtype = _NATIVE.get(array.dtype if array.dtype.isnative else array.dtype.newbyteorder())
    if dtype is None:
        raise InvalidCase(path, f"has dtype {array.dtype}. Accepted: {', '.join(DTYPES)}.")
    if dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        array = np.asarray(array.view(np.uint8) != 0)
    return np.asarray(np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"]))


def to_bytes(array: Array) -> memoryview:
    """The elements in C order, without a copy where they lie that way."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def from_bytes(buffer: Buffer, spec: Spec, path: str) -> Array:
    """A view of `buffer`, which must hold exactly the tensor."""
    check_shape(spec, path, sys.maxsize)
    needed = spec.size * spec.dtype.itemsize
    if len(buffer) != needed:
        raise InvalidCase(
            path,
            f"has {len(buffer)} bytes, but shape {list(spec.shape)} of {spec.dtype} needs {needed}."
            + (" Was it truncated?" if len(buffer) < needed else ""),
        )
    return np.frombuffer(buffer, np.uint8).view(spec.dtype).reshape(spec.shape)
