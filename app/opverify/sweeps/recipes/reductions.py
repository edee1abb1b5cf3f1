"""Recipes for ops that reduce or scan whole axes."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opverify.sweeps.draw import Draw, Operand
from opverify.sweeps.recipes.parts import (
    Operands,
    Shapes,
    around_axis,
    image,
    spatial_dims,
)
from opverify.sweeps.shapes import Dim
from opverify.sweeps.values import Source, hard, logits
from opverify.tensors.dtypes import Array, Shape


def along_axis(d: Draw) -> Operands:
    axes, axis = around_axis(d)
    return {"x": Operand(axes, logits(axis))}


def _quantization(d: Draw, kind: str, reduced: Callable[[Shape], int]) -> None:
    def with_gain(gain: float, shapes: Shapes) -> dict[str, Any]:
        zero = 128 * (d.dtype.kind == "u")
        terms = max(reduced(shapes["x"]), 1) if kind == "sum" else 1
        scales = {"input_scale": 0.05, "output_scale": 0.05 * terms / gain}
        return scales | {"input_zero_point": zero - 7, "output_zero_point": zero + 11}

    quantised = d.dtype.name in ("int8", "uint8")
    d.attr(
        "quantization", *((partial(with_gain, gain) for gain in (0.77, 1.3, 9.1)) if quantised else (None,))
    )


def reduce(d: Draw) -> Operands:
    kind, rank = d.attr("kind", "sum", "mean", "mean", "max", "min"), d.rank("x", 1, 2, 2, 3, 3, 4)
    subsets = [list(axes) for n in (1, 2) for axes in itertools.combinations(range(rank), n)]
    chosen = d.attr("axes", *([[-1]] if rank else []), None, *subsets)
    axes = range(rank) if chosen is None else [axis % max(rank, 1) for axis in chosen]
    d.attr("keepdims", False, True)
    _quantization(d, kind, lambda shape: math.prod(n for k, n in enumerate(shape) if k in axes))
    dims = [
        Dim(f"axis -{rank - k}", inner=k in axes, batch=k not in axes or kind == "sum") for k in range(rank)
    ]
    return {"x": Operand(dims)}


def global_pool(d: Draw) -> Operands:
    x = image(d, Dim("channels"), spatial_dims(d, 3, 3, 4, 4, 5))
    d.attr("keepdims", False, True)
    kind = "sum" if d.spec.op == "global_sum_pool" else "mean"
    _quantization(d, kind, lambda shape: math.prod(n for dim, n in zip(x, shape, strict=True) if dim.inner))
    return {"x": Operand(x)}


def _labels(ignored: int | None, s: Source) -> Array:
    """Some are ignored, but never the first: a mean over no rows has no agreed answer."""
    scores = s.earlier["logits"].astype(np.float64)
    labels = np.where(scores == -np.inf, -1, s.rng.random(scores.shape)).argmax(-1)
    if ignored is None or s.trait == "nan":
        return np.asarray(labels)
    labels[:1] = np.where(labels[:1] == ignored, (ignored + 1) % scores.shape[-1], labels[:1])
    return np.where(s.few(0.3) & (np.arange(len(labels)) > 0), ignored, labels)


def cross_entropy(d: Draw) -> Operands:
    reduction = d.attr("reduction", "none", "sum", "mean", "mean")
    ignored = d.attr("ignore_index", -100, -100, -1, 1)
    smoothing = d.attr("label_smoothing", *((0.0,) if d.trait == "masked" else (0.0, 0.1, 0.3)))
    rows = Dim("rows", inner=d.choose("many rows", False, False, True), batch=reduction != "mean")
    labels = partial(_labels, ignored if d.choose("ignored rows", False, True, True) else None)
    return {
        "logits": Operand([rows, Dim("classes", least=2, inner=True)], hard if smoothing else logits(-1)),
        "labels": Operand([rows], labels, "int64"),
    }
