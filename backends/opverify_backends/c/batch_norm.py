"""Batch norm: passes over the tensor in C, with the arithmetic per channel in float64 between them."""

import math

import numpy as np

from opverify.backend import Call
from opverify.tensors.dtypes import Array
from opverify_backends.c.kernels import Kernels, Tensors, around_channels, blocks, empty_like
from opverify_backends.c.reduce import sum_rows

# As in src/batch_norm.h.
MOMENTS, FORWARD, BACKWARD = range(3)
MEAN_HIGH, MEAN_LOW, GAIN, OFFSET, LEVEL, SLOPE, EXTRA_LEVEL, EXTRA_SLOPE, PARAMETER_COUNT = range(9)

SHORTEST_RUN = 128
SHORTEST_ROW = 64
WIDEST_VECTOR = 16
BAND = 64


class Passes:
    """Lays the tensor out in rows that fill whole vectors, whatever its layout and channel count."""

    def __init__(self, kernels: Kernels, call: Call, x: Array) -> None:
        outer, self.channels, inner = around_channels(call)
        self.kernels, self.x, self.count = kernels, x, outer * inner
        self.relu = call.attrs.activation == "relu"
        self.run, self.band, self.repeats = (inner, 1, 1) if inner >= SHORTEST_RUN else (1, BAND, inner)
        image = self.channels * inner
        is_short = self.run == 1 and image < WIDEST_VECTOR**2
        self.images = WIDEST_VECTOR // math.gcd(image, WIDEST_VECTOR) if is_short else 1
        if self.run == 1:
            self.images *= blocks(SHORTEST_ROW, max(self.images * image, 1))
        self.bands = blocks(blocks(outer, self.images), self.band)
        self.table = kernels.filled((PARAMETER_COUNT, self.images, self.channels, self.repeats))

    def set(self, row: int, values: Array) -> None:
        self.table[row] = values[:, None]

    def __call__(self, number: int, *tensors: Array | None) -> Array:
        """Runs a pass on `dy, y, dx, side, dside`, and returns its two sums for each channel."""
        sums = self.kernels.filled((1 if number == BACKWARD else self.bands, 2, *self.table.shape[1:]))
        layout = self.table[0].size, self.run, self.band
        given = None if number == BACKWARD else sums
        self.kernels("batch_norm", self.x, *tensors, self.table, given, number, *layout, self.relu)
        return np.asarray(sum_rows(self.kernels, sums).sum((1, 3), dtype=np.float64))

    def statistics(self) -> tuple[Array, Array, Array]:
        """The mean, as a pivot and a shift, and the variance."""
        pivot = np.zeros(self.channels)
        shift, variance = self._moments_about(pivot)
        # Moments about zero are kept only where the mean is too small beside the spread to cancel digits.
        if not np.all(np.isfinite(variance) & (4 * shift**2 <= variance)):
            pivot = shift.astype(self.kernels.real).astype(np.float64)
            shift, variance = self._moments_about(pivot)
        return pivot, np.where(np.isfinite(pivot), shift, 0), np.maximum(variance, 0)

    def _moments_about(self, pivot: Array) -> tuple[Array, Array]:
        self.set(MEAN_HIGH, pivot)
        shift, square = self(MOMENTS, None, None, None, None, None) / self.count
        return shift, square - shift**2


def run(kernels: Kernels, call: Call) -> tuple[Tensors, Tensors]:
    attrs, inputs = call.attrs, call.inputs
    x, dy, y, dx = kernels.streams(call)
    side = kernels.readable(inputs["side_input"]) if "side_input" in inputs else None
    dside = None if side is None or dy is None else empty_like(side)
    passes = Passes(kernels, call, x)
    if attrs.is_training:
        pivot, shift, variance = passes.statistics()
    else:
        pivot, variance = inputs["mean"].astype(np.float64), inputs["variance"].astype(np.float64)
        shift = np.zeros_like(pivot)
    mean = pivot + shift
    high = mean.astype(kernels.real)
    inverse = 1 / np.sqrt(variance + attrs.epsilon)
    gain = inputs["scale"].astype(np.float64) * inverse
    passes.set(MEAN_HIGH, high)
    passes.set(MEAN_LOW, np.where(np.isfinite(high), pivot - high + shift, 0))
    passes.set(GAIN, gain)
    passes.set(OFFSET, inputs["offset"])
    doffset, weighted = passes(FORWARD, dy, y, None if attrs.is_training else dx, side, dside)

    outputs = {"y": y}
    gradients = {"x": dx, "side_input": dside}
    n, factor = passes.count, attrs.exponential_avg_factor
    if n and dy is not None:
        gradients |= {"scale": weighted * inverse, "offset": doffset}
    if not attrs.is_training:
        if n:
            gradients |= {"mean": -gain * doffset, "variance": -gain * weighted * inverse**2 / 2}
        return outputs, gradients

    upstream = {}
    for name, batch in (("mean", mean), ("variance", variance * n / max(n - 1, 1))):
        upstream[name] = call.grad_outputs.get(f"running_{name}", np.zeros_like(mean)).astype(np.float64)
        outputs[f"running_{name}"] = factor * batch
        if factor != 1:
            outputs[f"running_{name}"] += (1 - factor) * inputs[name].astype(np.float64)
            gradients[name] = (1 - factor) * upstream[name]
    if not (call.grad_outputs and n):
        return outputs, gradients
    gradients["x"] = dx = empty_like(x) if dx is None else dx
    if dy is None and "running_variance" not in call.grad_outputs:
        # The mean's gradient does not depend on x, so a NaN there must not reach it.
        dx.reshape(around_channels(call))[...] = (factor * upstream["mean"] / n)[:, None]
    else:
        passes.set(LEVEL, doffset / n)
        passes.set(SLOPE, weighted * inverse * inverse / n)
        passes.set(EXTRA_LEVEL, factor * upstream["mean"] / n)
        passes.set(EXTRA_SLOPE, 2 * factor * upstream["variance"] / max(n - 1, 1))
        passes(BACKWARD, dy, None, dx, side, None)
    return outputs, gradients
