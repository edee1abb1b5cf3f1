"""Named dimensions, and the hard lengths that they are given."""

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opverify.sweeps.spec import MAX_LENGTH, Size


@dataclass(frozen=True)
class Dim:
    """An axis that is `factor` times as long as the dimension of this name."""

    name: str
    factor: int = 1
    least: int = 1
    most: int = MAX_LENGTH
    """It is drawn no longer unless the user asks for it."""
    inner: bool = False
    """Kernels reduce or vectorise along it, so this is where tails and long rows tell."""
    batch: bool = False
    """It may be empty without making the answer a matter of convention."""

    def __rmul__(self, factor: int) -> "Dim":
        return replace(self, factor=factor * self.factor)


Axes = Sequence[Dim | int]


@dataclass(frozen=True)
class Form:
    """One dimension takes a length from `lengths`, and the rest take different ones from `others`."""

    label: str
    lengths: tuple[int, ...]
    others: tuple[int, ...]
    prefers: Callable[[Dim], bool] = lambda dim: dim.inner
    elements: int = 2500
    """The other dimensions give way until no input has more."""

    def wishes(
        self, dims: Sequence[Dim], tensors: Sequence[Axes], rng: np.random.Generator
    ) -> dict[str, int]:
        """A length for each dimension, before the user's restrictions."""
        if not dims:
            return {}
        preferred = [dim for dim in dims if self.prefers(dim)] or dims
        focus = preferred[int(rng.integers(len(preferred)))]
        rest = {dim.name: dim for dim in dims if dim != focus}
        drawn = np.resize(rng.permutation(self.others), len(rest)).tolist()
        lengths = {name: min(n, rest[name].most) for name, n in zip(rest, drawn, strict=True)}
        lengths[focus.name] = min(int(rng.choice(self.lengths)), focus.most)
        for axes in tensors:
            names = [axis.name for axis in axes if isinstance(axis, Dim) and axis.name in rest]
            while names and math.prod(shape_of(axes, lengths)) > self.elements:
                if lengths[longest := max(names, key=lengths.__getitem__)] == 1:
                    break
                lengths[longest] -= 1
        return lengths


FORMS = {
    "primes": Form("prime dimensions", (13, 17, 19, 23, 29, 37), (2, 3, 5, 7, 11)),
    "short": Form("many short rows", (23, 29, 37, 67), (2, 3, 4, 5), lambda dim: not dim.inner),
    "tail": Form("a tail past a vector width", (33, 65, 67, 127, 129, 131, 255, 259), (2, 3, 5, 7)),
    "aligned": Form("aligned dimensions", (16, 32, 64, 128), (2, 4, 8, 16)),
    "square": Form("equal dimensions", (6,), (6,)),
    "long": Form("long rows", (1031, 2053, 4099), (2, 3, 2), elements=20_000),
    # Threads each sum a share of the rows, so a narrow accumulator shows only when there are this many.
    "tall": Form("thousands of rows", (2053, 4099), (2, 3, 4), lambda dim: not dim.inner, elements=20_000),
    "ones": Form("dimensions of 1", (1,), (1, 1, 3, 5), lambda dim: True),
    "single": Form("rows of 1", (1,), (2, 3, 5)),
    "empty": Form("an empty tensor", (0,), (2, 3, 5), lambda dim: dim.batch),
}


def shape_of(axes: Axes, lengths: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(axis.factor * lengths[axis.name] if isinstance(axis, Dim) else axis for axis in axes)


def allowed_lengths(least: int, limits: Iterable[tuple[int, Size]]) -> Sequence[int]:
    """In ascending order, the lengths whose multiple by each factor is of that size."""
    limits, most, step = list(limits), MAX_LENGTH, 1
    for factor, size in limits:
        if size.one_of:
            listed = sorted({length // factor for length in size.one_of})
            return [n for n in listed if (n >= least or not n) and all(s.allows(n * f) for f, s in limits)]
        least, most = max(least, -(-size.min // factor)), min(most, size.max // factor)
        step = math.lcm(step, size.multiple_of // math.gcd(size.multiple_of, factor))
    return range(least + -least % step, most + 1, step)


def index_near(allowed: Sequence[int], wish: int) -> int:
    """Where the wish is out of reach, it still varies the choice."""
    if allowed[0] <= wish <= allowed[-1]:
        return bisect.bisect_left(allowed, wish)
    return wish % len(allowed)
