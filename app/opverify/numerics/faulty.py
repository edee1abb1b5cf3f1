"""Arithmetics that are wrong in a way that could afflict any op."""

import math
from typing import Any

import numpy as np

from opverify.numerics.functions import Axes
from opverify.numerics.plain import SUMS, Plain, as_rows, past_runs
from opverify.numerics.precision import FORMATS
from opverify.numerics.program import Program
from opverify.tensors.dtypes import FLOATS, Array, convert


class Overflowing(Plain):
    """Every intermediate has the range of a narrow format, though not its rounding."""

    def __init__(self, format: str) -> None:
        super().__init__()
        self._format = FORMATS[format]

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        y = super().apply(primitive, *args, **params)
        if y.dtype.kind != "f":
            return y
        size = np.abs(y)
        vanishes = self._format.smallest_normal * self._format.roundoff
        return np.where(size > self._format.largest, y * np.inf, np.where(size < vanishes, 0.0, y))


class CutOperands(Plain):
    """The operands of matrix products are rounded, or truncated, to a narrow format."""

    def __init__(self, format: str, direction: np.ufunc) -> None:
        super().__init__()
        self._format, self._direction = FORMATS[format], direction

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        if primitive == "matmul":
            args = tuple(self._format.round(operand, self._direction) for operand in args)
        return super().apply(primitive, *args, **params)


class NarrowSums(Plain):
    """Running sums are kept in a narrow format."""

    SHORTEST = 10
    """A few additions in the tensors' dtype are ordinary rounding."""
    LONGEST_PRODUCT = 2**24
    """The most multiply-adds that are imitated one by one."""

    def __init__(self, format: str) -> None:
        super().__init__()
        self._format = FORMATS[format]

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        y = super().apply(primitive, *args, **params)
        if primitive not in SUMS or y.dtype.kind != "f" or not y.size:
            return y
        rows = args[0] if primitive == "matmul" else as_rows(args[0], **params)
        if rows.shape[-1] < self.SHORTEST:
            return y
        if primitive == "sum":
            return self._format.running_sums(rows)[..., -1].astype(float).reshape(y.shape)
        if primitive == "cumsum":
            return np.moveaxis(self._format.running_sums(rows), -1, params["axes"][0] + 1).astype(float)
        if primitive == "matmul" and y.size * args[0].shape[-1] <= self.LONGEST_PRODUCT:
            y = np.zeros_like(y)
            for k in range(args[0].shape[-1]):
                y = convert(
                    y + args[0][..., k, None] * args[1][..., k, None, :], FLOATS[self._format.name]
                ).astype(float)
        return y


class DroppedTail(Plain):
    """Sums leave out their last term, or else all that follows their last whole block."""

    REDUCTIONS = ("sum", "matmul", "max", "min", "softmax")

    def __init__(self, block: int | None, skipped_sums: int = 0, affected_sums: float = math.inf) -> None:
        super().__init__()
        self._block, self._skipped, self._affected = block, skipped_sums, affected_sums
        self._seen = 0

    @classmethod
    def reductions(cls, program: Program) -> int:
        return sum(step.primitive in cls.REDUCTIONS for step in program.steps)

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        y = super().apply(primitive, *args, **params)
        if primitive not in self.REDUCTIONS:
            return y
        self._seen += 1
        if not 0 < self._seen - self._skipped <= self._affected:
            return y
        rows = args[0] if primitive == "matmul" else as_rows(args[0], **params)
        terms = rows.shape[-1]
        kept = terms - 1 if self._block is None else terms - terms % self._block
        if not 0 < kept < terms:
            return y
        if primitive == "softmax":
            counted = np.take(y, range(kept), params["axes"][0] + 1)
            return np.asarray(y / super().apply("sum", counted, **params))
        if primitive == "matmul":
            return np.asarray(rows[..., :kept] @ args[1][..., :kept, :])
        return super().apply(primitive, rows[..., :kept], axes=(rows.ndim - 2,)).reshape(y.shape)


class DroppedNan(Plain):
    """Maxima, minima and relu pass over NaN."""

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        if primitive == "relu":
            return np.asarray(np.fmax(args[0], 0))
        if primitive in ("max", "min"):
            axes: Axes = params["axes"]
            return np.asarray(
                (np.fmax if primitive == "max" else np.fmin).reduce(args[0], past_runs(axes), keepdims=True)
            )
        return super().apply(primitive, *args, **params)
