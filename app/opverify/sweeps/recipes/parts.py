"""What the recipes of several families share."""

from collections.abc import Callable, Mapping

import numpy as np

from opverify.sweeps.draw import Draw, Operand
from opverify.sweeps.shapes import Axes, Dim
from opverify.sweeps.values import Fill, hard, normal
from opverify.tensors.dtypes import Shape

Operands = dict[str, Operand]
Shapes = Mapping[str, Shape]

SCALE, OFFSET = normal(1, 0.5), normal(0, 0.7)
BATCH = Dim("batch", batch=True)


def plain_axes(d: Draw, name: str = "x") -> list[Dim]:
    rank = d.rank(name, 1, 2, 2, 2, 3, 4)
    return [Dim(f"axis -{rank - k}", inner=k == rank - 1, batch=k == 0) for k in range(rank)]


def around_axis(d: Draw) -> tuple[list[Dim], int]:
    rank = d.rank("x", 1, 2, 2, 2, 3, 3, 4)
    axis = d.attr("axis", -1, -1, *range(rank - 1, -1, -1)) % max(rank, 1)
    return [Dim(f"axis {k - axis:+}", inner=k == axis, batch=k < axis) for k in range(rank)], axis


def image(d: Draw, channels: Dim, spatial: list[Dim], batch: Dim = BATCH) -> list[Dim]:
    first = d.attr("data_format", "NHWC", "NCHW") == "NCHW"
    return [batch, channels, *spatial] if first else [batch, *spatial, channels]


def spatial_dims(d: Draw, *ranks: int, inner: bool = True) -> list[Dim]:
    return [Dim(f"spatial {k}", inner=inner) for k in range(d.rank("x", *ranks) - 2)]


def hard_in(d: Draw, *options: str) -> Callable[[str], Fill]:
    """Chooses which of several inputs, each named by a letter, have the hard values."""
    chosen = d.choose("hard inputs", *options)
    return lambda name: hard if name in chosen else normal()


def broadcast(d: Draw, name: str, axes: Axes) -> Axes:
    """`axes` with some of them left out or set to 1."""
    if (pinned := d.spec.shapes.get(name)) is not None:
        kept = axes[max(len(axes) - len(pinned), 0) :]
        return [1 if size.one_of == (1,) else axis for axis, size in zip(kept, pinned, strict=False)]
    manner = d.choose(f"broadcast of {name}", "none", "none", "rows", "columns", "middle")
    if manner == "rows":
        return axes[1:][-2:]
    ones = {"none": (), "columns": (len(axes) - 1,), "middle": range(1, len(axes) - 1)}[manner]
    return [1 if k in ones else axis for k, axis in enumerate(axes)]


def like_signed(std: float) -> Fill:
    """Normal values, but positive in a case of like-signed ones, whose sums they would cancel."""
    return lambda s: np.abs(s.normal(0, std)) if s.trait == "positive" else s.normal(0, std)
