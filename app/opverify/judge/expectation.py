"""What right kernels give for one call at one precision."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opverify.backend import Call
from opverify.judge.target import Target, sample, widened
from opverify.numerics.emulation import Emulation
from opverify.numerics.envelope import Envelope, Noisy
from opverify.numerics.faulty import Narrowed
from opverify.numerics.plain import SUMS
from opverify.numerics.precision import FORMATS, Rounding
from opverify.numerics.program import Program
from opverify.ops import Fault, cost, find
from opverify.ops.evaluation import feed, forward_only, trace
from opverify.tensors.dtypes import Array, convert

BATCH_BYTES = 2**25
"""Emulated runs are evaluated side by side, in about this much memory."""
DIVERGED = 0.25
"""Past this share of a row's size, the runs of a loop have parted ways, and their spread bounds nothing."""


class Measurement(NamedTuple):
    targets: dict[str, Target]
    errors: dict[str, Array]
    """Each run's errors at the sampled elements: [runs, sample]."""


class Expectation:
    """The envelope comes first, as it is cheap.

    Runs are measured only for a result that it does not settle.
    """

    def __init__(self, call: Call, rounding: Rounding) -> None:
        self.call = call
        self.rounding = rounding
        self.program = trace(call, saves=rounding.saves_narrower)

    @cached_property
    def targets(self) -> dict[str, Target]:
        return self.under(Envelope(self.rounding))

    def under(self, envelope: Envelope, fault: Fault | None = None) -> dict[str, Target]:
        program = trace(self.call, fault, self.rounding.saves_narrower) if fault else self.program
        noisy = program.run(envelope, feed(self.call))
        targets = {path: self._target(path, tensor) for path, tensor in noisy.items()}
        return targets | self._beside_overflowed_output(targets)

    def _beside_overflowed_output(self, targets: dict[str, Target]) -> dict[str, Target]:
        """Every framework takes the gradient of exp, pow and div from their output, infinite or not."""
        y, specs = targets.get("outputs.y"), self.call.specs
        if (
            y is None
            or y.format is None
            or not trace(forward_only(self.call)).uses("exp", "expm1", "pow", "div")
        ):
            return {}
        alike = [
            path
            for path in targets
            if path.startswith("gradients") and specs[path].shape == specs["outputs.y"].shape
        ]
        if not alike or not (lost := np.isfinite(y.value) & (np.abs(y.value) > y.format.largest)).any():
            return {}
        return {
            path: dataclasses.replace(
                targets[path], deviation=np.where(lost, np.inf, targets[path].deviation)
            )
            for path in alike
        }

    def _target(self, path: str, noisy: Noisy) -> Target:
        dtype, value = self.call.specs[path].dtype, noisy.value.reshape(-1)
        if noisy.variance is None:
            deviation = np.broadcast_to(0.0, value.shape)
        else:
            # In float64 the reference errs as much as the kernel.
            deviation = np.sqrt(
                noisy.variance.reshape(-1) * (2 if self.rounding.accumulate.digits > 24 else 1)
            )
        latitude = find(self.call.op).latitude(self.call.attrs, self.call.inputs)
        if format := FORMATS.get(dtype.name):
            latitude = format.smallest_normal * self.rounding.flushes(format)
            if self._may_skip_non_finite(path):
                deviation = np.where(np.isfinite(value), deviation, np.inf)
        elif value.dtype.kind == "f":
            deviation = np.where(np.isnan(value), np.inf, deviation)
            value = np.clip(value, np.iinfo(dtype).min, np.iinfo(dtype).max)
        else:
            value = convert(value, dtype)
        return Target(value, deviation, dtype, self._is_gradient(path), latitude)

    def _is_gradient(self, path: str) -> bool:
        return path.startswith("gradients") or find(self.call.op).backward

    def _may_skip_non_finite(self, path: str) -> bool:
        """A kernel may skip masked or padded terms, or multiply them by zero: these differ beside a NaN."""
        if self._is_gradient(path):
            return self.program.uses("where", "pad", "gate") and bool(self._non_finite_inputs)
        # Padding meets a convolution's weights, and a mask meets attention's values, in a matrix product.
        forward = trace(forward_only(self.call))
        masks = forward.uses("matmul") and forward.uses("where", "pad") and not forward.has_feedback
        return masks and bool(self._non_finite_inputs - {next(iter(self.call.inputs))})

    @cached_property
    def _non_finite_inputs(self) -> set[str]:
        return {name for name, x in feed(self.call).items() if name != "mask" and not np.isfinite(x).all()}

    @cached_property
    def near_references(self) -> list[dict[str, Array]]:
        """Right results with so few roundings that these look like a pattern.

        Each has one kind of step narrow: its statistics, what its backward pass reads, or its sums' results.
        """
        if self.rounding.is_wide or self.program.has_feedback:
            return []
        kinds = [
            (self.program, ("statistic",)),
            (trace(self.call, saves=True), ("saved",)),
            (self.program, tuple(SUMS)),
        ]
        return [
            {
                path: x.reshape(-1)
                for path, x in program.run(Narrowed(self.rounding.storage, *steps), feed(self.call)).items()
            }
            for program, steps in kinds
            if program.uses(*steps)
        ]

    @cached_property
    def measured(self) -> Measurement:
        squares = {path: np.zeros(target.value.size) for path, target in self.targets.items()}
        sampled: dict[str, list[Array]] = {path: [] for path in squares}
        for program, runs in self._batches():
            for path, results in program.run(Emulation(self.rounding, runs), feed(self.call)).items():
                target = self.targets[path]
                errors = self._errors(results.reshape(len(results), target.value.size), target)
                errors = np.broadcast_to(errors, (len(runs), target.value.size))
                squares[path] += np.square(errors).sum(0)
                sampled[path].append(errors[:, sample(target.value.size)])
        by_path = {path: np.concatenate(parts) for path, parts in sampled.items()}
        targets = {
            path: self._widened(path, squares[path] / len(errors), errors) for path, errors in by_path.items()
        }
        return Measurement(targets, by_path)

    def _batches(self) -> Iterator[tuple[Program, range]]:
        """Small cases get the most runs. A quarter of them go to each other form of the op."""
        memory, loops = cost(self.call).memory, self.program.has_feedback
        runs = 32 if memory < 2**23 else 16 if memory < 2**26 or loops else 8
        batch = runs if loops and memory < 2**28 else max(BATCH_BYTES // memory, 1)
        forms = [trace(self.call, form, self.rounding.saves_narrower) for form in find(self.call.op).forms]
        edges = [*range(0, (len(forms) + 1) * runs // 4, runs // 4), runs]
        for program, (first, last) in zip([*forms, self.program], itertools.pairwise(edges), strict=True):
            yield from (
                (program, range(start, min(start + batch, last))) for start in range(first, last, batch)
            )

    def _errors(self, results: Array, target: Target) -> Array:
        if not target.format:
            return np.zeros(results.shape)
        errors = results - target.value
        return np.where(np.isfinite(errors), errors, np.where(np.isfinite(target.value), np.inf, 0.0))

    def _widened(self, path: str, variance: Array, errors: Array) -> Target:
        target = self.targets[path]
        if not variance.size:
            return target
        variance *= 1 + 8 / len(errors)  # a few runs may all come out small
        if self.program.has_feedback:
            variance = self._pooled(variance, target, self.call.specs[path].shape[-1])
        deviation = np.maximum(target.deviation, np.sqrt(variance))
        mean_squares = np.mean(np.square(np.nan_to_num(errors / deviation[sample(variance.size)])), axis=1)
        # Over n independent errors of unit variance, the mean square varies by 2/n.
        spread = float(np.var(mean_squares))
        independent = min(2 / spread if spread else math.inf, self._distinct_pairs)
        return dataclasses.replace(target, deviation=deviation, independent=independent)

    @cached_property
    def _distinct_pairs(self) -> int:
        """A step errs alike on equal operands, so few distinct inputs mean few independent errors."""
        x = self.call.first_input.reshape(-1)
        return len(np.unique(widened(x[sample(x.size)]))) ** 2

    @staticmethod
    def _pooled(variance: Array, target: Target, width: int) -> Array:
        """A loop mixes each row's errors, and amplifies them by a factor that varies from run to run."""
        rows = variance.reshape(-1, width)
        shared = rows.mean(1, keepdims=True)
        size, unamplified = (
            np.square(x.reshape(-1, width)).mean(1, keepdims=True) for x in (target.value, target.deviation)
        )
        diverged = (shared > DIVERGED**2 * size) & (shared > 64 * unamplified)
        return np.where(diverged, np.inf, 2 * (rows + shared)).reshape(-1)
