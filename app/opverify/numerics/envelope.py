"""The reference arithmetic: each float64 value carries the variance of a right kernel's rounding error.

Errors are taken as independent here; `emulation` measures what that misses. An infinite variance marks an
element for which no answer is wrong.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opverify.numerics.functions import Axes
from opverify.numerics.graph import Index
from opverify.numerics.plain import FUNCTIONS, MEANINGS, MOVES, SUMS, Plain, past_runs
from opverify.numerics.precision import FORMATS, Format, Rounding
from opverify.tensors.dtypes import Array, Shape

REACH = 4.0
"""How many standard deviations either side of its argument a function's slope is taken over."""
KINK_REACH = 6.0
SMALLEST_VARIANCE = 1e-300
"""Keeps the variances of tiny float64 values from underflowing to a claim of exactness."""

Variance = Array | None
"""None where the value is exact."""


class Noisy(NamedTuple):
    value: Array
    variance: Variance = None
    overflows: bool = False
    """Some of it is out of range: that is a right answer, but spoils whatever is computed from it."""


class Envelope:
    def __init__(self, rounding: Rounding, largest: float | None = None) -> None:
        """What depends on an intermediate beyond `largest`, by default the accumulator's, is not judged."""
        self.rounding = rounding
        self.largest = largest or max(rounding.accumulate.largest, FORMATS["float32"].largest)
        self._plain = Plain()
        self._near_own_limit = False
        self._step = rounding.compute.roundoff**2 / 3
        self._addition = rounding.accumulate.roundoff**2 / 3
        self._function = rounding.function_error**2

    def load(self, array: Array) -> Noisy:
        value, given = self._plain.load(array), FORMATS.get(array.dtype.name)
        if given is None:
            return Noisy(value)
        if given.name == "float64":  # the reference's own intermediates may overflow
            self._near_own_limit |= bool((np.abs(value[np.isfinite(value)]) > 1e100).any())
        if given.digits > self.rounding.compute.digits:
            return self.constant(value)
        if self.rounding.flushes(given):
            subnormal = (value < given.smallest_normal) & (value > -given.smallest_normal) & (value != 0)
            if subnormal.any():
                return Noisy(value, np.where(subnormal, np.maximum(value**2, SMALLEST_VARIANCE), 0.0))
        return Noisy(value)

    def constant(self, array: Array) -> Noisy:
        if array.dtype.kind != "f":
            return Noisy(array)
        inexact = np.isfinite(array) & (self.rounding.compute.round(array) != array)
        return Noisy(array, np.where(inexact, self._rounded(array), 0.0) if inexact.any() else None)

    def apply(self, primitive: str, *args: Noisy, **params: Any) -> Noisy:
        args = tuple(self._spoiled(arg) if arg.overflows else arg for arg in args)
        y = self._plain.apply(primitive, *[arg.value for arg in args], **params)
        if y.dtype.kind != "f" or not y.size:
            return Noisy(y)
        if primitive in MOVES and primitive != "place":
            moved = args[0].variance
            params = params | {"fill": 0} if primitive == "pad" else params
            return Noisy(y, None if moved is None else MOVES[primitive](moved, **params))
        if primitive in FUNCTIONS:
            variance = self._through_function(primitive, y, *args)
        else:
            variance = getattr(self, f"_{primitive}", _unchanged)(y, *args, **params)
        if variance is None or variance is args[0].variance:
            return Noisy(y, variance if variance is None else np.broadcast_to(variance, y.shape))
        return self._in_range(y, variance, primitive, args, params)

    def _in_range(
        self, y: Array, variance: Array, primitive: str, args: Sequence[Noisy], params: dict[str, Any]
    ) -> Noisy:
        if variance.shape != y.shape:
            variance = np.broadcast_to(variance, y.shape)
        # A sum's partial results can overflow though its total does not; its variance betrays the terms'
        # size.
        suspect = self.largest * self.rounding.accumulate.roundoff * 1e-6
        if max(y.max(), -y.min()) <= self.largest and math.sqrt(variance.max()) < suspect:
            return Noisy(y, variance)
        lost = np.isnan(variance)
        if primitive in SUMS:
            lost |= SUMS[primitive](*[np.abs(arg.value) for arg in args], **params) > self.largest
        variance = np.where(
            np.isfinite(y), np.where(lost, np.inf, variance), np.inf if self._near_own_limit else 0.0
        )
        return Noisy(y, variance, overflows=bool((np.abs(y) > self.largest).any()))

    def _spoiled(self, x: Noisy) -> Noisy:
        return Noisy(
            x.value, np.where((np.abs(x.value) > self.largest) & np.isfinite(x.value), np.inf, _or_zeros(x))
        )

    def _rounded(
        self, y: Array, relative: float | Array | None = None, format: Format | None = None
    ) -> Array:
        """The variance of rounding `y`: once, or else with the given relative variance."""
        format = format or self.rounding.compute
        variance: Array = np.square(y, dtype=np.float64)
        variance *= format.roundoff**2 / 3 if relative is None else relative
        variance += max(self.rounding.underflow(format) ** 2 / 3, SMALLEST_VARIANCE)
        return variance

    def _add(self, y: Array, a: Noisy, b: Noisy) -> Variance:
        return _added(self._rounded(y), a.variance, b.variance)

    _sub = _add

    def _mul(self, y: Array, a: Noisy, b: Noisy) -> Variance:
        from_a = None if a.variance is None else a.variance * _mean_square(b)
        from_b = None if b.variance is None else b.variance * np.square(a.value, dtype=np.float64)
        return _added(self._rounded(y), from_a, from_b)

    def _square(self, y: Array, x: Noisy) -> Variance:
        return _added(self._rounded(y), None if x.variance is None else x.variance * (4 * y + 9 * x.variance))

    def _div(self, y: Array, a: Noisy, b: Noisy) -> Variance:
        variance = self._rounded(y, 2 * self._step)  # kernels multiply by a rounded reciprocal
        divisor = np.abs(b.value, dtype=np.float64)
        if b.variance is not None:
            divisor = np.maximum(divisor - REACH * np.sqrt(b.variance), 0)
            variance += np.square(y) * (b.variance / np.square(divisor))
        return _added(variance, None if a.variance is None else a.variance / np.square(divisor))

    def _pow(self, y: Array, a: Noisy, b: Noisy) -> Variance:
        log = np.nan_to_num(np.log(np.abs(a.value)), posinf=0, neginf=0)
        # Kernels take exp(b·log a), whose error grows with the exponent.
        relative = _added(self._step + self._function + 2 * self._addition * np.square(b.value * log))
        if b.variance is not None:
            relative += b.variance * np.square(log)
        return _added(self._rounded(y, relative), _spread(lambda base: base**b.value, y, a))

    def _through_function(self, primitive: str, y: Array, x: Noisy) -> Variance:
        if primitive in ("exp", "expm1", "sigmoid", "softplus"):
            # Kernels take exp2(x·log2 e), which rounds the argument twice.
            scaled = 2 * self._addition * np.square(np.nan_to_num(x.value, posinf=0, neginf=0))
            x = Noisy(x.value, _added(scaled, x.variance))
        steps = 3 if primitive in ("sigmoid", "softplus") else 1  # eager kernels build these from exp
        variance = self._rounded(y, steps * self._step + self._function)
        if primitive == "sigmoid" and self.rounding.function_bits:  # it may be (1 + tanh(x/2))/2
            variance += self._function / 4
        if primitive == "sigmoid":  # 1/(1 + exp(−x)) is 0 once exp overflows, which only loses a subnormal
            variance += np.square(y) * (y < 1.1 / self.rounding.compute.largest)
        return _added(variance, _spread(FUNCTIONS[primitive], y, x))

    def _sum(self, y: Array, x: Noisy, axes: Axes) -> Variance:
        terms = x.value.size // y.size
        squares = SUMS["sum"](np.square(x.value), axes)
        inherited = None if x.variance is None else SUMS["sum"](x.variance, axes)
        # The terms may be rounded on their way in, as when a mean divides first, or sums one axis at a time.
        return _added(
            self._accumulated(y, terms, squares, self.rounding.accumulate), self._step * squares, inherited
        )

    def _cumsum(self, y: Array, x: Noisy, axes: Axes) -> Variance:
        terms = SUMS["cumsum"](np.ones_like(y), axes)
        variance = self._accumulated(
            y, terms, SUMS["cumsum"](np.square(x.value), axes), self.rounding.accumulate
        )
        steps = _added(self._addition * np.square(y) + self._step * np.square(x.value), x.variance)
        return _added(variance, SUMS["cumsum"](steps, axes))

    def _accumulated(self, y: Array, terms: int | Array, squares: Array | float, format: Format) -> Array:
        """Covers every order of summation, as long as the additions' errors are random."""
        additions = np.maximum(terms - 1, 0)
        each = additions * format.roundoff**2 / 3
        underflow = terms * self.rounding.underflow(format) ** 2 / 3
        return _added(self._rounded(y, self._step + each / 3), each / 2 * squares + underflow)

    def _matmul(
        self, y: Array, a: Noisy, b: Noisy, parts: int = 1, chained: int = 1, loss: float = 0
    ) -> Variance:
        """`parts` counts the products that an eager loop would add up in place of this one, and `chained`
        those like it that a fused kernel would run in one accumulator. `loss` is a fast algorithm's error in
        each product, in the accumulator's roundoffs.
        """
        terms = a.value.shape[-1] * chained
        operands = self.rounding.operands
        # Cutting operands, rather than rounding them, shrinks every product alike.
        cut = operands.roundoff**2 if operands and operands.digits < self.rounding.compute.digits else 0.0
        a_squared, b_squared = np.square(a.value), np.square(b.value)
        joins = (parts - 1) * self._step
        per_product = self._step + cut + 3 * loss**2 * self._addition + (terms * self._addition + joins) / 2
        variance = self._accumulated(y, terms * chained, 0.0, self.rounding.accumulate) + (
            2 * cut + joins / 3
        ) * np.square(y)
        variance += _added(per_product * a_squared, a.variance) @ b_squared
        return _added(variance, None if b.variance is None else a_squared @ b.variance)

    def _softmax(self, p: Array, x: Noisy, axes: Axes) -> Variance:
        def over_row(values: Array) -> Array:
            return np.asarray(values.sum(past_runs(axes), keepdims=True))

        peak = MEANINGS["max"](x.value, axes)
        shifted = x.value - peak
        distance = np.square(np.nan_to_num(shifted, neginf=0))
        # Kernels scale both the logit and the peak by log2 e before they subtract.
        scaled = 2 * self._addition * (distance + np.minimum(np.square(peak), 32.0**2))
        logit_variance = _added(self._step * distance + scaled, x.variance)
        odds = shifted - np.log(over_row(np.exp(shifted))) - np.log1p(-p)
        noisy_odds = Noisy(odds, logit_variance + over_row(np.square(p) * logit_variance))
        variance = _spread(FUNCTIONS["sigmoid"], p, noisy_odds)
        # The likeliest class, even at a probability of 1, gives up whatever the others gain.
        variance = np.maximum(variance, np.square(p) * over_row(variance))
        terms = p.size // peak.size
        return _added(
            self._rounded(p, 4 * self._step + self._function + terms * self._addition / 3), variance
        )

    def _place(self, y: Array, *pieces: Noisy, indexes: Sequence[Index], shape: Shape) -> Variance:
        def placed(arrays: Sequence[Array]) -> Array:
            return np.asarray(MOVES["place"](*arrays, indexes=indexes, shape=shape))

        exact = all(piece.variance is None for piece in pieces)
        inherited = None if exact else placed([_or_zeros(piece) for piece in pieces])
        overlap = math.ceil(sum(piece.value.size for piece in pieces) / y.size)
        if overlap <= 1 and len(pieces) == 1:
            return inherited
        if overlap <= 1 and placed([np.ones_like(piece.value) for piece in pieces]).max() <= 1:
            return inherited
        squares = placed([np.square(piece.value) for piece in pieces])
        return _added(self._accumulated(y, overlap, squares, self.rounding.compute), inherited)

    def _where(self, y: Array, keep: Noisy, a: Noisy, b: Noisy) -> Variance:
        exact = a.variance is None and b.variance is None
        return None if exact else np.where(keep.value, _or_zeros(a), _or_zeros(b))

    def _relu(self, y: Array, x: Noisy) -> Variance:
        if x.variance is None:
            return None
        return np.where(x.value < -KINK_REACH * np.sqrt(x.variance), 0.0, x.variance)

    def _gate(self, y: Array, g: Noisy, x: Noisy) -> Variance:
        inherited = None if g.variance is None else np.where(x.value > 0, g.variance, 0.0)
        undefined = np.isnan(x.value)
        if x.variance is None and not undefined.any():
            return inherited
        distance = np.square(x.value) / _or_zeros(x)
        # The share falls off with the odds of a flip, but stays large enough for any one flip to pass.
        share = np.where(distance < KINK_REACH**2, 1 / (4 + distance / 2), 0.0)
        flip = np.where(share > 0, share * _mean_square(g), 0.0)
        return _added(np.where(undefined, np.inf, flip), inherited)

    def _max(self, y: Array, x: Noisy, axes: Axes) -> Variance:
        return None if x.variance is None else MEANINGS["max"](x.variance, axes)

    _min = _max

    def _stored(self, y: Array, x: Noisy, as_is: bool = False) -> Variance:
        if x.variance is None or not self.rounding.saves_narrower:
            return x.variance
        rounded = self._rounded(y, format=self.rounding.storage)
        return _added(rounded * (self.rounding.storage.round(y) != y) if as_is else rounded, x.variance)

    _saved = _stored

    def _positive(self, y: Array, x: Noisy) -> Variance:
        if x.variance is None:
            return None
        return np.where(np.isinf(x.variance), np.inf, np.minimum(x.variance, np.square(0.75 * y / REACH)))

    def _carry(self, y: Array, x: Noisy) -> Variance:
        return None if x.variance is None else self._rounded(y, 4 * self._step + self._function)

    def _allow(self, y: Array, x: Noisy, magnitude: Noisy, in_accumulator: bool) -> Variance:
        granted = np.square(magnitude.value) * (self._addition if in_accumulator else self._step)
        return _added(np.broadcast_to(granted, y.shape).copy(), x.variance)


def _unchanged(y: Array, x: Noisy, *others: Noisy, **params: object) -> Variance:
    return x.variance


def _added(fresh: Array, *others: Variance) -> Array:
    """Adds in place: `fresh` must be a new array of the full shape."""
    for other in others:
        if other is not None:
            fresh += other
    return fresh


def _or_zeros(x: Noisy) -> Array:
    return np.broadcast_to(0.0, x.value.shape) if x.variance is None else x.variance


def _mean_square(x: Noisy) -> Array:
    return _added(np.square(x.value, dtype=np.float64), x.variance)


def _spread(function: Callable[[Array], Array], y: Array, x: Noisy) -> Array:
    """The variance that `x` passes on, by the steeper secant: a tangent misses a saturated gate's edge."""
    if x.variance is None:
        return np.zeros_like(y)
    reach = REACH * np.sqrt(x.variance)
    change = np.maximum(np.abs(function(x.value + reach) - y), np.abs(function(x.value - reach) - y))
    return np.where(np.isinf(reach), np.inf, np.square(change / REACH))
