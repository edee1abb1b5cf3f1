"""Seeded stand-ins for right kernels, which really round every step.

They show what independent variances miss: an error shared by a whole row, a sum that drifts, a loop that
amplifies. A few runs round to the format's own grid, as an eager kernel does. The others stretch the grid at
random at each step, as another formula would, so that equal values still err alike.
"""

import math
from typing import Any

import numpy as np

from opverify.numerics.functions import Axes
from opverify.numerics.plain import ARITHMETIC, FUNCTIONS, Plain, as_rows, past_runs
from opverify.numerics.precision import FORMATS, Format, Rounding
from opverify.tensors.dtypes import Array, blocks

EAGER_EVERY = 4
"""One run in this many rounds to the format's own grid."""
DRIFT_SAMPLES = 16
"""The elements of a matrix product that are summed term by term, to see whether its sums drift."""


class Emulation(Plain):
    def __init__(self, rounding: Rounding, runs: range) -> None:
        super().__init__()
        self.rounding = rounding
        self._random = np.random.default_rng(runs.start)
        self._stretched = np.array([run % EAGER_EVERY != 0 for run in runs])

    def load(self, array: Array) -> Array:
        given = FORMATS.get(array.dtype.name)
        wider = given is not None and given.digits > self.rounding.compute.digits
        return self.constant(array) if wider else super().load(array)

    def constant(self, array: Array) -> Array:
        value = super().constant(array)
        if value.dtype.kind != "f":
            return value
        exact = self.rounding.compute.round(value) == value
        return value if exact.all() else np.where(exact, value, self._round(value))

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        if primitive == "softmax":
            weights = self.apply("exp", self.apply("sub", args[0], self._peak(args[0], **params)))
            return self.apply("div", weights, self.apply("sum", weights, **params))
        if primitive == "matmul" and (operands := self.rounding.operands):
            args = tuple(self._cut(operand, operands) for operand in args)
        y = super().apply(primitive, *args, **params)
        if y.dtype.kind != "f" or not y.size:
            return y
        match primitive:
            case "sum" | "cumsum":
                return self._round(y + self._summation_error(y, args[0], **params))
            case "matmul":
                return self._round(y + self._product_error(y, args[0], args[1], **params))
            case "div":
                reciprocal = 1 / args[1]
                return self._round(np.where(self._per_run(y), args[0] * self.constant(reciprocal), y))
            case "stored" | "saved" if self.rounding.saves_narrower:
                storage = self.rounding.storage
                rounded = storage.round(y)
                return rounded if params.get("as_is") else np.where(rounded == y, y, self._round(y, storage))
            case "allow":
                format = self.rounding.accumulate if params["in_accumulator"] else self.rounding.compute
                granted = self._per_run(y) * _finite(args[1]) * self._normal(args[1])
                return np.asarray(y + granted * (format.roundoff / 2))
            case _ if primitive in FUNCTIONS or primitive == "pow":
                # Over a narrow range of arguments, a function's error is much the same for all of them.
                error = (
                    self.rounding.function_error * (self._normal(y) + self._shared_normal(y)) / math.sqrt(2)
                )
                if primitive == "pow":  # a rounded exponent errs alike for every element
                    error += (
                        _finite(np.log(np.abs(y)))
                        * self._shared_normal(y)
                        * self.rounding.accumulate.roundoff
                    )
                return self._round(y * (1 + error))
        return self._round(y) if primitive in ARITHMETIC else y

    def _peak(self, x: Array, axes: Axes) -> Array:
        return np.asarray(x.max(past_runs(axes), keepdims=True, initial=-np.inf))

    def _per_run(self, like: Array, values: Array | None = None) -> Array:
        """One value for each run, by default whether it is stretched, shaped to broadcast against `like`."""
        return (self._stretched if values is None else values).reshape(-1, *[1] * (like.ndim - 1))

    def _normal(self, like: Array) -> Array:
        return self._random.standard_normal((len(self._stretched), *like.shape[1:]), dtype=np.float32).astype(
            float
        )

    def _shared_normal(self, like: Array) -> Array:
        return self._per_run(like, self._random.standard_normal(len(self._stretched)))

    def _round(self, y: Array, format: Format | None = None) -> Array:
        format = format or self.rounding.compute
        stretch = self._per_run(y, 2.0 ** (-self._random.random(len(self._stretched)) * self._stretched))
        rounded = np.empty(np.broadcast_shapes(y.shape, stretch.shape))
        np.multiply(y, stretch, out=rounded)
        flat = rounded.reshape(-1)
        for block in blocks(flat.size):
            flat[block] = format.round(flat[block])
        rounded /= stretch
        return rounded

    def _cut(self, operand: Array, format: Format) -> Array:
        if format.digits >= self.rounding.compute.digits:
            return operand
        return np.where(self._per_run(operand), self._round(operand, format), format.round(operand, np.trunc))

    def _summation_error(self, y: Array, x: Array, axes: Axes) -> Array:
        """As large as a term-by-term sum's error ever gets.

        Equal terms err alike, so it has one sign per run.
        """
        rows = as_rows(x, axes)
        if y.size == x.size:
            return np.asarray(
                np.moveaxis(self._running_errors(rows, 1), -1, axes[0] + 1) * self._shared_normal(y)
            )
        return np.asarray(self._worst_running_error(rows).reshape(y.shape) * self._shared_normal(y))

    def _product_error(
        self, y: Array, a: Array, b: Array, parts: int = 1, chained: int = 1, loss: float = 0
    ) -> Array:
        terms = a.shape[-1]
        additions = (
            terms * chained * self.rounding.accumulate.roundoff**2
            + (parts - 1) * self.rounding.compute.roundoff**2
        )
        deviation = _finite(
            np.sqrt(additions / 3 * (np.square(y) / 3 + np.square(a[:1]) @ np.square(b[:1]) / 2))
        )
        noise = self._normal(y) / 2
        if terms >= 32:
            *batch, row, column = np.unravel_index(
                self._random.integers(y[0].size, size=DRIFT_SAMPLES), y.shape[1:]
            )
            rows = np.broadcast_to(a[0], (*y.shape[1:-1], terms))[*batch, row]
            columns = np.broadcast_to(b[0].mT, (*y.shape[1:-2], y.shape[-1], terms))[*batch, column]
            scores = self._worst_running_error(rows * columns) / deviation[0][*batch, row, column]
            noise += math.sqrt(max(np.mean(np.square(_finite(scores))) - 1, 0)) * self._shared_normal(y)
        return np.asarray(deviation * noise)

    def _worst_running_error(self, rows: Array) -> Array:
        return np.asarray(np.abs(self._running_errors(rows, rows.shape[-1] // 16 + 1)).max(-1, initial=0))

    def _running_errors(self, rows: Array, step: int) -> Array:
        """The error of adding up the last axis in order, after every `step` terms."""
        terms = np.ascontiguousarray(rows, np.float64 if self.rounding.accumulate.digits > 24 else np.float32)
        starts = np.arange(0, terms.shape[-1], step)
        partial = self.rounding.accumulate.running_sums(terms)[
            ..., np.minimum(starts + step, terms.shape[-1]) - 1
        ]
        exact = np.cumsum(np.add.reduceat(terms, starts, -1, np.float64), -1, np.longdouble)
        return _finite((partial.astype(np.float64) - exact).astype(np.float64))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
