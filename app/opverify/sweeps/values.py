"""Hard values, and the ways in which an input is filled."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from opverify.errors import InvalidCase
from opverify.numerics.precision import FORMATS, Format
from opverify.sweeps.spec import Range
from opverify.tensors.dtypes import Array, DType, Shape, convert, is_float


@dataclass(frozen=True)
class Source:
    """What the values of one input are drawn from."""

    rng: np.random.Generator
    shape: Shape
    format: Format
    """Of the case's dtype; float32 for integers."""
    trait: str
    reach: float
    """The largest magnitude that an ordinary kernel of the op can take."""
    earlier: dict[str, Array] = field(default_factory=dict)

    def normal(self, mean: float = 0.0, std: float = 1.0) -> Array:
        return np.asarray(self.rng.normal(mean, std, self.shape))

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Array:
        return np.asarray(self.rng.uniform(low, high, self.shape))

    def signs(self) -> Array:
        return np.where(self.uniform() < 0.5, -1.0, 1.0)

    def few(self, share: float) -> Array:
        """Marks this share of the elements, and at least one."""
        draws = self.uniform()
        return np.asarray(draws <= max(share, draws.min(initial=1)))

    @property
    def large_mean(self) -> float:
        """As large as leaves a spread of 1 a few bits."""
        return 2.0 ** min(self.format.digits - 3, self.format.digits // 2 + 2)


Fill = Callable[[Source], Array]


@dataclass(frozen=True)
class Trait:
    label: str
    fill: Fill
    differentiable: bool = True
    """Libraries disagree about the gradients of NaN, infinity and overflow."""
    finite: bool = True


def _rising(s: Source) -> Array:
    ramps = [axis / n for axis, n in zip(np.indices(s.shape, sparse=True), s.shape, strict=True)]
    return np.asarray(s.normal(-4, 0.3) + 8 * sum(ramps))


def _plateau(s: Source) -> Array:
    """So little spread that a variance taken in one pass may come out negative."""
    level = s.rng.uniform(200, 1000)
    return np.asarray(level + s.few(0.03) * np.maximum(s.format.spacing(np.array(level)), 0.25))


def _near_overflow(s: Source) -> Array:
    return np.asarray(s.signs() * s.uniform(0.3, 0.99) * min(s.reach, s.format.largest))


TRAITS = {
    "normal": Trait("normal values", Source.normal),
    "positive": Trait("like-signed values", lambda s: s.uniform(0.5, 1.5)),
    "negative": Trait("negative values", lambda s: s.uniform(-6, -0.5)),
    "spread": Trait("values between −12 and 12", lambda s: s.uniform(-12, 12)),
    "wide": Trait("magnitudes from 1e-4 to 100", lambda s: s.signs() * 10 ** s.uniform(-4, 2)),
    "small": Trait("a tiny variance", lambda s: s.normal(0, 2e-3)),
    "tiny": Trait("values near 1e-5", lambda s: s.signs() * 10 ** s.uniform(-6.5, -4)),
    "large": Trait("values in the hundreds", lambda s: s.normal(0, 200)),
    "heavy": Trait("like-signed values in the hundreds", lambda s: s.uniform(200, 1000)),
    "shifted": Trait("a large mean", lambda s: s.normal(s.large_mean)),
    "sunken": Trait("a large negative mean", lambda s: s.normal(-min(s.large_mean, 200))),
    "constant": Trait("one value throughout", lambda s: np.full(s.shape, 0.1)),
    "plateau": Trait("a large value that hardly varies", _plateau),
    "ties": Trait("ties and zeros", lambda s: np.rint(s.normal(0, 1.2)) + 0.0),
    "outliers": Trait("outliers", lambda s: s.normal() + s.few(0.02) * s.normal(0, 500)),
    "rising": Trait("values that rise along each axis", _rising),
    "overflow": Trait("values near overflow", _near_overflow, differentiable=False),
    "nan": Trait("NaN", lambda s: np.where(s.few(0.01), np.nan, s.normal()), False, False),
    "infinite": Trait(
        "infinities", lambda s: np.where(s.few(0.02), s.signs() * np.inf, s.normal()), False, False
    ),
    "masked": Trait("logits of −∞", Source.normal, finite=False),
}


def hard(s: Source) -> Array:
    return TRAITS[s.trait].fill(s)


def nonzero(fill: Fill) -> Fill:
    return lambda s: np.where((x := fill(s)) == 0, 1.0, x)


def positive(s: Source) -> Array:
    return np.abs(nonzero(hard)(s))


def above_minus_one(s: Source) -> Array:
    return np.where((x := hard(s)) < -0.9, -x, x)


def normal(mean: float = 0.0, std: float = 1.0) -> Fill:
    return lambda s: s.normal(mean, std)


def logits(axis: int) -> Fill:
    """Masking spares each row's largest, since a row of nothing but −∞ has no agreed answer."""

    def fill(s: Source) -> Array:
        x = hard(s)
        if s.trait != "masked" or not x.size:
            return x
        return np.where(s.few(0.4) & (x < x.max(axis, keepdims=True)), -np.inf, x)

    return fill


def coarse(values: Array) -> Array:
    """Keeps four bits of each value, which makes a shrunk case easy to read."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.trunc(fraction * 16) / 16, exponent))


def stored(values: Array, dtype: DType) -> Array:
    """Rounds to `dtype` without overflow. Integers are spread out first, so that they differ."""
    if values.dtype.kind != "f":
        return values.astype(dtype)
    if is_float(dtype):
        largest = FORMATS[dtype.name].largest
        return convert(np.where(np.isfinite(values), values.clip(-largest, largest), values), dtype)
    if dtype.kind == "b":
        return np.asarray(values > 0)
    return convert(values * 30 + (128 if dtype.kind == "u" else 0), dtype)


def confined(x: Array, bounds: Range, name: str) -> Array:
    """Reflects the values that lie outside at the bounds, which keeps those inside as hard as they were."""
    low, high = _representable(bounds.low, x.dtype, np.ceil), _representable(bounds.high, x.dtype, np.floor)
    if low > high:
        raise InvalidCase(f"values.{name}", f"holds no {x.dtype} value.")
    given = x.astype(np.float64)
    values = np.nan_to_num(given, nan=0.0, posinf=0.0, neginf=0.0)
    if bounds.low is not None and bounds.high is not None and low < high:
        values = low + np.abs(values - low) % (2 * (high - low))
    values = np.where(values < low, 2 * low - values, np.where(values > high, 2 * high - values, values))
    return np.where((low <= given) & (given <= high), x, convert(values.clip(low, high), x.dtype))


def _representable(bound: float | None, dtype: DType, inward: np.ufunc) -> float:
    if format := FORMATS.get(dtype.name):
        least, most = -format.largest, format.largest
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if bound is not None:
        bound = float(format.round(np.array(bound), inward) if format else inward(bound))
    if inward is np.ceil:
        return least if bound is None else max(bound, least)
    return most if bound is None else min(bound, most)
