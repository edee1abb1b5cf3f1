"""What one tensor should be, and how far beyond rounding a kernel's tensor lies from it."""

import dataclasses
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from opverify.judge.options import Tolerance
from opverify.numerics.precision import FORMATS, Format
from opverify.tensors.dtypes import Array, DType, blocks

MAX_Z = 6.0
RMS_Z = 1.0
"""The limit on the root mean square of z, where errors are many and independent."""
SAMPLE = 2**14
"""Elements that the tests of a whole tensor look at."""

Selection = slice | Array


@lru_cache(maxsize=64)
def sample(size: int) -> Array:
    if size <= SAMPLE:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, SAMPLE, replace=False))


def widened(values: Array) -> Array:
    return values.astype(np.float64, copy=False)


def rms(values: Array) -> float:
    """Over the finite values, scaled so that their squares neither overflow nor vanish."""
    finite = np.abs(values[np.isfinite(values)])
    peak = float(finite.max(initial=0))
    return peak and peak * math.sqrt(np.mean(np.square(finite / peak)))


class Score(NamedTuple):
    z: Array
    max_z: float
    rms_z: float
    rms_limit: float

    @property
    def passes(self) -> bool:
        return self.max_z <= MAX_Z and self.rms_z <= self.rms_limit


@dataclass(frozen=True)
class Target:
    """The arrays are flat."""

    value: Array
    """In float64, unless the answer is an exact integer."""
    deviation: Array
    """Of a right kernel's error before its final rounding; infinite where no answer is wrong."""
    dtype: DType
    is_gradient: bool
    latitude: float = 0.0
    """An absolute error that the final rounding may always have, such as that of flushing a subnormal."""
    independent: float = math.inf
    """How many independent errors the tensor holds at most."""
    rule: Tolerance | None = None

    def __getitem__(self, selection: Selection) -> Self:
        return dataclasses.replace(self, value=self.value[selection], deviation=self.deviation[selection])

    def centred_on(self, value: Array) -> Self:
        return dataclasses.replace(self, value=value)

    @property
    def format(self) -> Format | None:
        return FORMATS.get(self.dtype.name)

    def spacing(self, values: Array) -> Array:
        return self.format.spacing(values) if self.format else np.ones(values.shape)

    def error(self, actual: Array) -> Array:
        if self.value.dtype.kind == "f":
            return np.asarray(np.abs(widened(actual) - self.value))
        # Integers past 2^53 can differ though their float64 values do not.
        return np.asarray(np.maximum(np.abs(widened(actual) - widened(self.value)), actual != self.value))

    def final_rounding(self, size: Array) -> Array:
        if self.value.dtype.kind != "f":
            return np.zeros_like(size)
        # The hair over a half admits rounding twice, through float32.
        return np.asarray(self.spacing(size) * (0.5 + 2.0**-13) + self.latitude)

    def allowed(self) -> Array:
        size = np.abs(widened(self.value))
        if self.rule:
            return self.rule.atol + self.rule.rtol * size + self.rule.ulp * self.spacing(size)
        return self.final_rounding(size) + MAX_Z * self.deviation

    def excess(self, actual: Array) -> Array:
        """The error beyond the final rounding. It is infinite where NaNs or infinities disagree."""
        error, wide, format = self.error(actual), widened(actual), self.format
        size = np.maximum(np.abs(wide), np.abs(widened(self.value)))
        excess = error if self.rule else np.maximum(error - self.final_rounding(size), 0)
        if not np.isfinite(error.max(initial=0)):
            odd = np.flatnonzero(~np.isfinite(error))
            excess[odd] = self[odd]._non_finite_excess(wide[odd])
        if format and format.digits < 8:  # conversions to float8 may saturate
            excess[wide == np.clip(self.value, -format.largest, format.largest)] = 0
        return excess

    def _non_finite_excess(self, actual: Array) -> Array:
        expected, largest = widened(self.value), self.format.largest if self.format else math.inf
        agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        if self.is_gradient or self.dtype.name == "float8_e4m3fn":
            # Right formulas for a gradient differ on which of NaN and infinity they reach; e4m3 has only NaN.
            agree |= ~np.isfinite(actual) & ~np.isfinite(expected)
        short_of_overflow = np.maximum(
            largest - np.where(np.isnan(actual), np.abs(expected), np.sign(actual) * expected), 0
        )
        may_overflow = np.isfinite(expected) & (short_of_overflow <= MAX_Z * self.deviation)
        return np.where(agree | may_overflow, 0.0, np.inf)

    def z(self, actual: Array) -> Array:
        """Each excess in standard deviations or, under a user's rule, scaled to the same limit."""
        unit = self.allowed() / MAX_Z if self.rule else self.deviation
        excess = self.excess(actual)
        z = (
            np.where(np.isinf(excess) & bool(self.rule), np.inf, excess / unit)
            if self.rule
            else excess / unit
        )
        return np.fmax(z, 0)  # NaN is 0/0 or ∞/∞: exact, or not judged

    def score(self, actual: Array) -> Score:
        z = np.empty(actual.size, np.float32)
        for block in blocks(actual.size):
            z[block] = self[block].z(actual[block])
        max_z = float(z.max(initial=0))
        rms_z = math.sqrt(np.mean(np.square(z), dtype=np.float64)) if max_z else 0.0
        independent = max(min(self.independent, actual.size), 1)
        return Score(z, max_z, rms_z, math.inf if self.rule else RMS_Z * (1 + 3.5 / math.sqrt(independent)))


class Comparison(NamedTuple):
    """Flat tensors against their targets, by path."""

    tensors: dict[str, Array]
    targets: dict[str, Target]
    scores: dict[str, Score]

    @property
    def failed(self) -> list[str]:
        return [path for path, score in self.scores.items() if not score.passes]
