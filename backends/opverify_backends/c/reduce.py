"""reduce and the global pools, as a tree of stages that each shorten one run of adjacent axes."""

import math
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from opverify.backend import Call
from opverify.tensors.dtypes import Array, Shape, is_float
from opverify_backends.c.kernels import Kernels, Tensors, around, blocks, empty_like

POOLS = {"global_avg_pool": "mean", "global_sum_pool": "sum"}
OPS = ("reduce", *POOLS)
KINDS = {"sum": 0, "mean": 0, "max": 1, "min": 2}
"""As `Reduction` in src/vector.h."""
ROW_BAND, COLUMN_BAND = 2048, 256


class Stage(NamedTuple):
    outer: int
    length: int
    inner: int
    band: int

    @property
    def result_size(self) -> int:
        return self.outer * blocks(self.length, self.band) * self.inner


def run(kernels: Kernels, call: Call) -> tuple[Tensors, Tensors]:
    x = call.inputs["x"]
    if call.op in POOLS:
        first = 2 if call.attrs.data_format == "NCHW" else 1
        kind, axes = POOLS[call.op], tuple(range(first, first + x.ndim - 2))
    else:
        kind, axes = call.attrs.kind, call.attrs.axes
    if not is_float(x.dtype):
        return {"y": _reduce_integers(kernels, call, kind, axes)}, {}
    y, dx = _reduce(kernels, kernels.readable(x), kind, axes, call.grad_outputs.get("y"))
    return {"y": y}, {"x": dx}


def sum_over(kernels: Kernels, x: Array, axes: tuple[int, ...]) -> Array:
    return _reduce(kernels, x, "sum", axes, None)[0]


def sum_rows(kernels: Kernels, x: Array) -> Array:
    return x[0] if len(x) == 1 else sum_over(kernels, x, (0,))


def _kept(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)


def _plan(shape: Shape, axes: tuple[int, ...]) -> list[Stage]:
    long_axes = [axis for axis, n in enumerate(shape) if n != 1]
    runs = [(key, math.prod(shape[k] for k in run)) for key, run in groupby(long_axes, axes.__contains__)]
    sizes = [size for _, size in runs]
    stages = []
    # The longest run goes first, to leave the least for the others.
    for k in sorted((k for k, (is_reduced, _) in enumerate(runs) if is_reduced), key=lambda k: -sizes[k]):
        while sizes[k] > 1:
            outer, length, inner = around(tuple(sizes), k)
            stages.append(Stage(outer, length, inner, ROW_BAND if inner == 1 else COLUMN_BAND))
            sizes[k] = blocks(length, stages[-1].band)
    return stages or [Stage(1, 1, math.prod(shape), 1)]


def _reduce(
    kernels: Kernels, x: Array, kind: str, axes: tuple[int, ...], dy: Array | None
) -> tuple[Array, Array | None]:
    shape = _kept(x.shape, axes)
    if not x.size:
        return np.full(shape, np.nan if kind == "mean" else 0, x.dtype), None
    count = math.prod(x.shape[axis] for axis in axes)
    stages = _plan(x.shape, axes)
    tape = []
    for remaining, stage in zip(reversed(range(len(stages))), stages, strict=True):
        y = np.empty(stage.result_size, kernels.real)
        settings = (*stage, KINDS[kind], count if kind == "mean" and not remaining else 1)
        kernels("reduce", x, y, *settings)
        tape.append((x, y, settings))
        x = y
    gradient = None
    if dy is not None:
        gradient = kernels.readable(dy)
        for source, y, settings in reversed(tape):
            upstream, gradient = gradient, empty_like(source)
            kernels("reduce_gradient", gradient, upstream, source, y, *settings)
    return x.reshape(shape), gradient


def _reduce_integers(kernels: Kernels, call: Call, kind: str, axes: tuple[int, ...]) -> Array:
    x = call.inputs["x"]
    count = math.prod(x.shape[axis] for axis in axes)
    wide = np.dtype(np.int64 if x.dtype.kind == "i" else np.uint64)
    y = kernels.cast(x, x.dtype) if x.size else np.zeros(call.outputs["y"].size, wide)
    for stage in _plan(x.shape, axes) if x.size else ():
        source, y = y, np.empty(stage.result_size, wide)
        kernels("reduce_integers", source, y, *stage, KINDS[kind], 1)
    if call.attrs.quantization is not None:
        return _requantise(y, kind, count, call.attrs.quantization)
    if kind == "mean" and count:
        return np.asarray((y - np.fmod(y, count)) // count)
    return y


def _requantise(y: Array, kind: str, count: int, quantization: Any) -> Array:
    """The result in the output's scale, yet to be rounded and saturated."""
    steps = y.astype(np.float64) - quantization.input_zero_point * (count if kind in ("sum", "mean") else 1)
    real = quantization.input_scale * steps / (count if kind == "mean" else 1)
    return np.asarray(real / quantization.output_scale + quantization.output_zero_point)
