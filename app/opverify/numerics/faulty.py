"""Arithmetics that are wrong in a way that could afflict any op."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opverify.numerics.functions import Axes, count
from opverify.numerics.plain import FUNCTIONS, SUMS, Plain, as_rows, past_runs
from opverify.numerics.precision import FORMATS, Format
from opverify.numerics.program import Program
from opverify.tensors.dtypes import FLOATS, Array

REDUCTIONS = ("sum", "matmul", "max", "min", "softmax")


def reduction_lengths(program: Program, primitives: tuple[str, ...] = REDUCTIONS) -> list[int]:
    return [
        step.args[0].shape[-1] if step.primitive == "matmul" else count(step.args[0], step.params["axes"])
        for step in program.steps
        if step.primitive in primitives
    ]


class Replaced(Plain):
    """Some primitives are computed by other functions."""

    def __init__(self, **functions: Callable[..., Array]) -> None:
        super().__init__()
        self._functions = functions

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        replacement = self._functions.get(primitive)
        return replacement(*args, **params) if replacement else super().apply(primitive, *args, **params)


class Narrowed(Plain):
    """The results of some primitives are rounded to a format."""

    def __init__(self, format: Format, *primitives: str) -> None:
        super().__init__()
        self._format, self._primitives = format, primitives

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        y = super().apply(primitive, *args, **params)
        return self._format.round(y) if primitive in self._primitives and y.dtype.kind == "f" else y


def dropping_nan() -> Plain:
    return Replaced(
        relu=lambda x: np.fmax(x, 0),
        max=lambda x, axes: np.fmax.reduce(x, past_runs(axes), keepdims=True),
        min=lambda x, axes: np.fmin.reduce(x, past_runs(axes), keepdims=True),
    )


def hard_sigmoid(slope: float) -> Plain:
    return Replaced(sigmoid=lambda x: np.clip(slope * x + 0.5, 0, 1))


def short_log2e(constant: float) -> Plain:
    """exp is taken as exp2(x·constant)."""
    factor, right = constant * np.log(2), Plain()
    return Replaced(
        **{name: _on_scaled(FUNCTIONS[name], factor) for name in ("exp", "sigmoid")},
        softmax=lambda x, axes: right.apply("softmax", x * factor, axes=axes),
    )


def _on_scaled(function: Callable[[Array], Array], factor: float) -> Callable[[Array], Array]:
    return lambda x: function(x * factor)


def not_rescaled(block: int, stale_sum: bool) -> Plain:
    """An online softmax that leaves its sum, or else its weights, as they were when the maximum rises."""

    def softmax(x: Array, axes: Axes) -> Array:
        rows = as_rows(x, axes)
        ends = np.minimum(np.arange(rows.shape[-1]) // block * block + block, rows.shape[-1]) - 1
        running = np.maximum.accumulate(rows, -1)[..., ends]
        stale, fresh = np.nan_to_num(np.exp(rows - running)), np.exp(rows - running[..., -1:])
        weights, summed = (fresh, stale) if stale_sum else (stale, fresh)
        return np.asarray(np.moveaxis(weights / summed.sum(-1, keepdims=True), -1, axes[0] + 1))

    return Replaced(softmax=softmax)


def squares_in(format: str) -> Plain:
    narrow = Overflowing(format)
    return Replaced(square=lambda x: narrow.apply("square", x))


def cut_operands(format: str, direction: np.ufunc) -> Plain:
    cut = FORMATS[format].round
    return Replaced(matmul=lambda a, b, **_: cut(a, direction) @ cut(b, direction))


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


class Scoped(Plain):
    """Only the `affected` reductions, counted in program order, are computed by `wrong`."""

    def __init__(self, wrong: Plain, affected: range, otherwise: Plain | None = None) -> None:
        super().__init__()
        self._wrong, self._affected, self._otherwise = wrong, affected, otherwise or Plain()
        self._place = -1

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        self._place += primitive in REDUCTIONS
        is_affected = primitive in REDUCTIONS and self._place in self._affected
        return (self._wrong if is_affected else self._otherwise).apply(primitive, *args, **params)


class NarrowSums(Plain):
    """Running sums are kept in a narrow format, and take in `block` terms at a time.

    Unless `rounds_terms`, each block joins the sum with all its digits, as in a fused multiply-add.
    """

    SHORTEST = 8
    FEWEST_BLOCKS = 5
    """Fewer terms or blocks than these, added in the tensors' dtype, are ordinary rounding."""
    MOST_STEPS = 2**12
    MOST_ADDITIONS = 2**24
    """In a sum that is imitated step by step."""

    def __init__(self, format: str, block: int, rounds_terms: bool) -> None:
        super().__init__()
        self._format, self._block, self._rounds_terms = FORMATS[format], block, rounds_terms

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        y = super().apply(primitive, *args, **params)
        if primitive == "softmax" and y.size:
            weights = y / super().apply("max", y, **params)
            return np.asarray(weights / self.apply("sum", weights, **params))
        if primitive not in SUMS or y.dtype.kind != "f" or not y.size:
            return y
        rows = args[0] if primitive == "matmul" else as_rows(args[0], **params)
        starts = range(0, rows.shape[-1], self._block)
        if rows.shape[-1] < self.SHORTEST or len(starts) < self.FEWEST_BLOCKS:
            return y
        if primitive == "cumsum":
            return np.moveaxis(self._format.running_sums(rows), -1, params["axes"][0] + 1).astype(float)
        stepwise = len(starts) <= self.MOST_STEPS and y.size * len(starts) <= self.MOST_ADDITIONS
        if primitive == "matmul":
            spans = (slice(start, start + self._block) for start in starts)
            return self._added(rows[..., span] @ args[1][..., span, :] for span in spans) if stepwise else y
        blocks = np.add.reduceat(rows, starts, -1)
        if stepwise and not self._rounds_terms:
            return self._added(np.moveaxis(blocks, -1, 0)).reshape(y.shape)
        return self._format.running_sums(blocks)[..., -1].astype(float).reshape(y.shape)

    def _added(self, terms: Iterable[Array]) -> Array:
        dtype = FLOATS[self._format.name]
        total = np.zeros(())
        for term in terms:
            total = (total + (term.astype(dtype) if self._rounds_terms else term)).astype(dtype).astype(float)
        return total


class Threaded(Plain):
    """Each thread sums a stretch of the terms with `inner`, and their totals are added exactly."""

    def __init__(self, inner: Plain, threads: int) -> None:
        super().__init__()
        self._inner, self._threads = inner, threads

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        y = super().apply(primitive, *args, **params)
        if primitive != "sum" or not args[0].size:
            return y
        rows = as_rows(args[0], **params)
        stretch = -(-rows.shape[-1] // self._threads)
        parts = np.split(rows, range(stretch, rows.shape[-1], stretch), -1)
        totals = [self._inner.apply("sum", part, axes=(rows.ndim - 2,)) for part in parts]
        return np.asarray(np.sum(totals, 0)).reshape(y.shape)


class Miscounted(Plain):
    """A reduction takes the terms that `taken(length)` lists."""

    def __init__(self, taken: Callable[[int], Array]) -> None:
        super().__init__()
        self._taken = taken

    def apply(self, primitive: str, *args: Array, **params: Any) -> Array:
        y = super().apply(primitive, *args, **params)
        rows = args[0] if primitive == "matmul" else as_rows(args[0], **params)
        if not rows.size or not (taken := self._taken(rows.shape[-1])).size:
            return y
        if primitive == "softmax":
            return np.asarray(y / super().apply("sum", np.take(y, taken, params["axes"][0] + 1), **params))
        if primitive == "matmul":
            return np.asarray(rows[..., taken] @ args[1][..., taken, :])
        return super().apply(primitive, rows[..., taken], axes=(rows.ndim - 2,)).reshape(y.shape)
