"""Seeded random tensors."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from opverify.errors import InvalidCase, StrictModel, unknown_name
from opverify.tensors.dtypes import Array, convert

_BLOCK = 1 << 20
_PARAMETERS = {
    "normal": ("mean", "std"),
    "lognormal": ("mean", "std"),
    "uniform": ("low", "high"),
    "bernoulli": ("p",),
}


class Random(StrictModel):
    """Values drawn in float64 by NumPy's default generator, then rounded to the tensor's dtype."""

    distribution: Annotated[
        Literal["normal", "lognormal", "uniform", "bernoulli"],
        BeforeValidator(lambda name: str(name).strip().lower()),
    ] = "normal"
    seed: int = Field(0, ge=0)
    mean: float = Field(0.0, description="Of `normal`, and of the logarithm of `lognormal`.")
    std: float = Field(1.0, ge=0, description="Of `normal`, and of the logarithm of `lognormal`.")
    low: float | None = Field(
        None, description="Of `uniform`. Default: 0, or an integer dtype's least value."
    )
    high: float | None = Field(
        None,
        description="Of `uniform`, exclusive. Default: 1, or just past an integer dtype's greatest value.",
    )
    p: float = Field(0.5, ge=0, le=1, description="Of `bernoulli`: the share of ones.")

    @model_validator(mode="after")
    def _refuse_idle_parameters(self) -> Self:
        accepted = _PARAMETERS[self.distribution]
        for name in self.model_fields_set - {"distribution", "seed", *accepted}:
            raise InvalidCase(name, unknown_name(name, accepted, f"parameter of {self.distribution}:"))
        return self

    def fill(self, array: Array, path: str) -> None:
        """Draws into a C-contiguous array, a block at a time so that no float64 copy is needed."""
        low, high = self._range(array, path)
        generator, flat = np.random.default_rng(self.seed), array.reshape(-1)
        for start in range(0, flat.size, _BLOCK):
            count = min(_BLOCK, flat.size - start)
            values: Array
            match self.distribution:
                case "normal":
                    values = generator.normal(self.mean, abs(self.std), count)
                case "lognormal":
                    values = generator.lognormal(self.mean, abs(self.std), count)
                case "bernoulli":
                    values = generator.random(count) < self.p
                case "uniform":
                    values = low + (high - low) * generator.random(count)
                    values = np.floor(values) if array.dtype.kind in "iub" else values
            if array.dtype.kind == "b":
                values = values > 0
            flat[start : start + count] = convert(values, array.dtype)

    def _range(self, array: Array, path: str) -> tuple[float, float]:
        low, high = 0.0, 2.0 if array.dtype.kind == "b" else 1.0
        if array.dtype.kind in "iu":
            low, high = float(np.iinfo(array.dtype).min), float(np.iinfo(array.dtype).max + 1)
        low, high = low if self.low is None else self.low, high if self.high is None else self.high
        if not 0 <= high - low < np.inf:
            raise InvalidCase(
                f"{path}.random", f"has low {low} and high {high}. Accepted: a finite span, low first."
            )
        return low, high
