"""Seeded shapes and values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
DISTRIBUTIONS = {
    "normal": 0.3,
    "uniform": 0.14,
    "tiny": 0.12,
    "large": 0.12,
    "shifted": 0.12,
    "constant": 0.08,
    "spiky": 0.12,
}
ELEMENTS = {"small": (48, 8_000), "long": (8_000, 200_000), "large": (100_000, 1_000_000)}


@dataclass
class Draw:
    rng: np.random.Generator
    dtype: torch.dtype
    distribution: str
    size: str
    has_nan: bool = False

    def pick(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def maybe(self, tensor: Tensor, probability: float = 0.7) -> Tensor | None:
        return tensor if self.chance(probability) else None

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def magnitude(self, low: float, high: float) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def shape(self, rank: int, long_axis: int = -1, shrink: int = 1) -> list[int]:
        """A shape of this draw's size over `shrink`. In a long draw nearly all of it lies on `long_axis`."""
        elements = max(self.magnitude(*ELEMENTS[self.size]) / shrink, 8)
        if self.size == "long":
            shape = [self.integer(1, 2) for _ in range(rank)]
            shape[long_axis] = 1
            shape[long_axis] = round(elements / math.prod(shape))
            return shape
        shape = [round(elements**share) for share in self.rng.dirichlet([4.0] * rank)]
        return [n - n % 8 if n > 16 and self.chance(0.4) else n for n in shape]

    def tensor(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(np.array(values, order="C")).to(dtype or self.dtype)

    def normal(
        self, shape: Sequence[int], std: float = 1.0, mean: float = 0.0, dtype: torch.dtype | None = None
    ) -> Tensor:
        return self.tensor(self.rng.normal(mean, std, shape), dtype)

    def flags(self, shape: Sequence[int], probability: float) -> Tensor:
        return self.tensor(self.rng.random(shape) < probability, torch.bool)

    def data(self, shape: Sequence[int]) -> Tensor:
        """Values from this draw's distribution."""
        values = self.rng.standard_normal(shape)
        narrow = self.dtype == torch.float16
        match self.distribution:
            case "uniform":
                values = self.rng.uniform(self.pick(0, 0, -1), 1, shape)
            case "tiny":
                values *= self.magnitude(1e-4 if narrow else 1e-6, 1e-2)
            case "large":
                values *= self.magnitude(20, 400 if narrow else 1e4)
            case "shifted":
                values += self.pick(1, 1, -1) * self.magnitude(
                    4, 1000 if self.dtype == torch.float32 else 100
                )
            case "constant":
                values = np.full(shape, self.pick(0.1, 1.0, 1 / 3, self.rng.normal(0, 3)))
            case "spiky":
                spikes = self.rng.random(shape) < max(0.01, 2 / values.size)
                values = np.where(spikes, values * self.magnitude(30, 1000), values)
        return self.tensor(values)

    def with_nan(self, x: Tensor, probability: float = 0.15) -> Tensor:
        """Sometimes `x` with a few NaNs. Such a case asks for no gradients, on which libraries disagree."""
        if self.chance(probability):
            self.has_nan = True
            x.view(-1)[self.rng.integers(x.numel(), size=self.integer(1, 3))] = math.nan
        return x
