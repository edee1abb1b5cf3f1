"""The dtypes that tensors may have, their spellings, and rounding into them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opverify.errors import unknown_name

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

FLOATS: dict[str, DType] = {
    "float64": np.dtype(np.float64),
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float8_e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
INTEGERS: dict[str, DType] = {
    f"{sign}int{bits}": np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
}
DTYPES: dict[str, DType] = {**FLOATS, **INTEGERS, "bool": np.dtype(np.bool_)}

_SPELLINGS = {
    "float64": "f64 fp64 double",
    "float32": "f32 fp32 float single",
    "float16": "f16 fp16 half",
    "bfloat16": "bf16 bfloat",
    "float8_e4m3fn": "f8_e4m3 f8e4m3fn fp8_e4m3 fp8_e4m3fn e4m3 e4m3fn",
    "float8_e5m2": "f8_e5m2 f8e5m2 fp8_e5m2 e5m2",
    "int8": "i8 s8 qint8",
    "int16": "i16 s16 short",
    "int32": "i32 s32 int",
    "int64": "i64 s64 long",
    "uint8": "u8 quint8",
    "uint16": "u16",
    "uint32": "u32",
    "uint64": "u64",
    "bool": "boolean bool_",
}
_CANONICAL = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others.split())}


class Spec(NamedTuple):
    """A tensor without its values."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def blocks(size: int) -> Iterator[slice]:
    """Cuts a flat array into pieces whose temporaries stay in the cache."""
    return (slice(start, start + 2**14) for start in range(0, size, 2**14))


def dtype_name(spelling: object) -> str:
    """The catalogue's name for `fp16`, `BF16`, `torch.float32` and the like."""
    bare = str(spelling).strip().lower().rpartition(".")[2]
    if bare not in _CANONICAL:
        raise ValueError(unknown_name(spelling, DTYPES, "dtype"))
    return _CANONICAL[bare]


def is_float(dtype: DType) -> bool:
    return dtype in FLOATS.values()


def convert(values: Array, dtype: DType) -> Array:
    """Rounds to the nearest value of `dtype`. Integer dtypes wrap integers and saturate floats."""
    with np.errstate(all="ignore"):
        if dtype.kind not in "iu" or not is_float(values.dtype):
            return np.asarray(values).astype(dtype, copy=False)
        limits = np.iinfo(dtype)
        rounded = np.rint(np.nan_to_num(values.astype(np.float64)))
        # float64 cannot hold the largest 64-bit integers, so the top is set apart from the clip.
        return np.where(rounded >= limits.max, limits.max, np.maximum(rounded, limits.min).astype(dtype))
