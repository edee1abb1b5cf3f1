"""Floating-point formats, and the precision that a kernel declares."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from opverify.errors import StrictModel
from opverify.tensors.dtypes import FLOATS, Array, DType, dtype_name


@dataclass(frozen=True)
class Format:
    name: str
    digits: int
    """Bits of the significand, the hidden one included."""
    min_exponent: int
    largest: float

    @property
    def roundoff(self) -> float:
        """The largest relative error of one rounding."""
        return math.ldexp(1.0, -self.digits)

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1.0, self.min_exponent)

    def spacing(self, values: Array) -> Array:
        """The unit in the last place of each float64 value, as if the format had no largest number."""
        powers = (np.asarray(values).view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
        return np.asarray(np.maximum(powers, self.smallest_normal) * (2 * self.roundoff))

    def round(self, values: Array, direction: np.ufunc = np.rint) -> Array:
        """Rounds float64 values to this format's grid. Nothing overflows."""
        spacing = np.minimum(self.spacing(values), 2.0**1023)
        return np.asarray(direction(values / spacing) * spacing)

    def running_sums(self, terms: Array) -> Array:
        """Adds up the last axis term by term, in this format."""
        dtype = FLOATS.get(self.name, FLOATS["float16"])  # tf32 has float16's digits
        return np.add.accumulate(terms.astype(dtype, copy=False), axis=-1, dtype=dtype)


FORMATS = {
    entry.name: entry
    for entry in (
        Format("float64", 53, -1022, float(np.finfo(np.float64).max)),
        Format("float32", 24, -126, float(np.finfo(np.float32).max)),
        Format("tf32", 11, -126, (2 - 2.0**-10) * 2.0**127),
        Format("float16", 11, -14, 65504.0),
        Format("bfloat16", 8, -126, (2 - 2.0**-7) * 2.0**127),
        Format("float8_e4m3fn", 4, -6, 448.0),
        Format("float8_e5m2", 3, -14, 57344.0),
    )
}


def _format_name(spelling: object) -> str:
    return "tf32" if str(spelling).lower() in ("tf32", "tfloat32", "tensorfloat32") else dtype_name(spelling)


FormatName = Annotated[
    Literal["float64", "float32", "tf32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"],
    BeforeValidator(_format_name),
]


class Precision(StrictModel):
    """The rounding that a kernel admits to. What is left out follows from the first input's dtype."""

    compute: FormatName | None = Field(
        None,
        description="The narrowest format that intermediates are rounded to. "
        "Default: the first input's dtype, or bfloat16 for float8.",
    )
    accumulate: FormatName | None = Field(
        None, description="The format of sums. Default: float32, or float64 for float64."
    )
    operands: FormatName | None = Field(
        None, description="The format that the operands of matrix products are cut to, such as tf32."
    )
    function_bits: int | None = Field(
        None,
        ge=4,
        le=53,
        description="How many bits exp, tanh, rsqrt and the like are good to, if they are fast "
        "approximations. Default: all but the last one or two of `accumulate`.",
    )
    flush_subnormals: bool | None = Field(
        None, description="Whether subnormals may become zero. Default: yes, except in float16 and float8."
    )

    def resolve(self, dtype: DType) -> "Rounding":
        """Fills in the defaults for a call whose first input has `dtype`."""
        storage = FORMATS.get(dtype.name, FORMATS["float32"])
        compute = FORMATS[self.compute or ("bfloat16" if storage.digits < 8 else storage.name)]
        wide = "float64" if storage.name == compute.name == "float64" else "float32"
        operands = FORMATS[self.operands] if self.operands else None
        return Rounding(
            storage,
            compute,
            FORMATS[self.accumulate or wide],
            operands,
            self.flush_subnormals,
            self.function_bits,
        )


@dataclass(frozen=True)
class Rounding:
    """A precision with its defaults filled in."""

    storage: Format
    compute: Format
    accumulate: Format
    operands: Format | None = None
    flush_subnormals: bool | None = None
    function_bits: int | None = None

    @property
    def function_error(self) -> float:
        """The standard deviation of a library function's relative error."""
        return max(1.5 * self.accumulate.roundoff, 2.0 ** -(self.function_bits or 64) / math.sqrt(3))

    @property
    def saves_narrower(self) -> bool:
        """Whether tensors saved in the storage format lose digits that the kernel computed."""
        return self.storage.digits < self.compute.digits

    @property
    def is_wide(self) -> bool:
        """Whether nothing is narrower than the accumulator."""
        return min(self.storage.digits, self.compute.digits) >= self.accumulate.digits

    def flushes(self, format: Format) -> bool:
        return format.min_exponent <= -126 if self.flush_subnormals is None else self.flush_subnormals

    def underflow(self, format: Format) -> float:
        """The largest error of rounding a value that lies below the format's normal range."""
        return format.smallest_normal * (1.0 if self.flushes(format) else format.roundoff)

    def declared(self) -> Precision:
        return Precision.model_validate(
            {
                "compute": self.compute.name,
                "accumulate": self.accumulate.name,
                "operands": self.operands and self.operands.name,
                "function_bits": self.function_bits,
                "flush_subnormals": self.flushes(self.storage),
            }
        )
