"""The ways in which a kernel's inputs may lie in memory."""

import math
from typing import Literal, NamedTuple

import numpy as np

from opverify.tensors.dtypes import Array, Shape, is_float

Layout = Literal["contiguous", "transposed", "sliced"]
STRIDED: dict[Layout, str] = {
    "transposed": "whose axes lie in reverse order",
    "sliced": "that are every second element of a larger buffer",
}


class Laid(NamedTuple):
    """A flat buffer, and how a tensor lies in it, counted in elements."""

    buffer: Array
    shape: Shape
    strides: Shape

    @property
    def view(self) -> Array:
        strides = [stride * self.buffer.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.buffer.dtype, self.buffer, 0, strides)


def lay_out(values: Array, layout: Layout) -> Laid:
    """A copy. It starts at its buffer's start, so a kernel that ignores strides stays within the buffer."""
    lengths = [max(length, 1) for length in values.shape]
    step = 2 if layout == "sliced" else 1
    strides = tuple(
        step * math.prod(lengths[:axis] if layout == "transposed" else lengths[axis + 1 :])
        for axis in range(values.ndim)
    )
    # The gaps spoil whatever reads them, but are a valid index.
    buffer = np.full(step * math.prod(lengths), np.nan if is_float(values.dtype) else 0, values.dtype)
    laid = Laid(buffer, values.shape, strides)
    laid.view[...] = values
    return laid
