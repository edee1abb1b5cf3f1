"""Calling the extension: the dtypes that it reads and writes, and the shapes that it takes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opverify.backend import Call
from opverify.tensors.dtypes import FLOATS, Array, DType, Shape, convert
from opverify_backends.c.blas import Blas

Tensors = Mapping[str, Array | None]

BFLOAT16 = FLOATS["bfloat16"]
WIDENED_ON_LOAD = (FLOATS["float16"], BFLOAT16)
CACHE_LINE = 64
COPY = 0
"""The first `Function` of src/unary.h."""


class Streams(NamedTuple):
    """The first four arguments of most kernels. The gradients are None where none is asked for."""

    x: Array
    dy: Array | None
    y: Array
    dx: Array | None

    @property
    def results(self) -> tuple[Tensors, Tensors]:
        return {"y": self.y}, {"x": self.dx}


@dataclass(frozen=True)
class Kernels:
    """The kernels of one instruction set and working type."""

    run: Callable[[str, bool, int, str, object], None]
    blas: Blas
    instruction_set: str
    threads: int
    real: DType

    def __call__(self, kernel: str, *arguments: Array | float | None) -> None:
        buffers = tuple(_buffer(item) if isinstance(item, np.ndarray) else item for item in arguments)
        self.run(self.instruction_set, self.real.itemsize == 8, self.threads, kernel, buffers)

    def storage(self, dtype: DType) -> DType:
        """The dtype in which a kernel reads or writes a tensor of `dtype`."""
        return dtype if self.real.itemsize == 4 and dtype in WIDENED_ON_LOAD else self.real

    def cast(self, x: Array, dtype: DType) -> Array:
        if x.dtype == dtype or self.storage(x.dtype) != x.dtype or self.storage(dtype) != dtype:
            return _packed(convert(x, dtype))
        y = empty(x.shape, dtype)
        self("unary", _packed(x), None, y, None, COPY)
        return y

    def readable(self, x: Array) -> Array:
        return self.cast(x, self.storage(x.dtype))

    def wide(self, x: Array) -> Array:
        return self.cast(x, self.real)

    def filled(self, shape: Shape, value: Array | None = None) -> Array:
        """A new array of the working type, of zeros or of `value` broadcast."""
        x = empty(shape, self.real)
        x[...] = 0 if value is None else self.wide(value)
        return x

    def streams(self, call: Call) -> Streams:
        x, dy = self.readable(call.inputs["x"]), call.grad_outputs.get("y")
        if dy is None:
            return Streams(x, None, empty_like(x), None)
        return Streams(x, self.readable(dy), empty_like(x), empty_like(x))


def empty(shape: Shape, dtype: DType) -> Array:
    """Starts on a cache line, unlike NumPy's arrays, so that wide vectors do not straddle two."""
    size = math.prod(shape) * dtype.itemsize
    if size < 16 * CACHE_LINE:
        return np.empty(shape, dtype)
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def empty_like(x: Array) -> Array:
    return empty(x.shape, x.dtype)


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The shape as [outer, axis, inner]."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def around_channels(call: Call) -> tuple[int, int, int]:
    shape = call.inputs["x"].shape
    return around(shape, 1 if call.attrs.data_format == "NCHW" else len(shape) - 1)


def blocks(count: int, block: int) -> int:
    return -(-count // block)


def _packed(x: Array) -> Array:
    return x if x.flags.c_contiguous and x.flags.aligned else x.copy()


def _buffer(x: Array) -> Array:
    return x.view(np.uint16) if x.dtype == BFLOAT16 else x
