"""The rules that label a result. They look only at float64 truth and at the corpus's own kernels.

A kernel that is meant to be right is right on a case unless one of these holds:

1. Its `breach` rule names a fault there, such as a library's 16-bit sum or a one-pass variance that cancels.
   It is faulty if that counts. If not, the tensors that the breach cannot reach are still right.
2. It rounds each step to float16, and that format's range raises a tensor's error by half over the same
   kernel's with float32's range. That is faulty if a finite answer was lost, and otherwise unscored.
   A stepwise kernel whose steps cannot be seen is unscored wherever the eager kernel breaks this rule.
3. It is not finite where the rounded truth is, or the reverse. It is unscored.

A fault counts where, in some tensor, it changes a quarter of the elements or moves one by 8 roundoffs of
the tensor's RMS, and its RMS error is at least 1.5 times the fused kernel's. One built on a noisier kernel
(eager, flash attention) must also have 1.5 times that kernel's error, or mere rounding would count as the
fault. One that only splits a tied maximum's gradient another way is no fault.
"""

import math
from typing import Any

import torch
from torch import Tensor

from bench.corpus.arithmetic import roundoff
from bench.corpus.evaluate import round_once, truth
from bench.corpus.kernels import Kernel, from_formula
from bench.corpus.records import Case, Fault, Op, Tensors, Variant
from bench.corpus.store import Labelled

WORSE = 1.5
OVERFLOW = Fault("float16_overflow", "An intermediate overflows float16 and spoils a representable answer.")
_EXTREMES = {"max", "min", "maximum", "minimum", "max_pool"}
_CLOSE_RTOL = {torch.float32: 1.3e-6, torch.float16: 1e-3, torch.bfloat16: 1.6e-2}
"""The defaults of `torch.testing.assert_close`. Their atol is 1e-5, and other dtypes must be equal."""


def _distance(x: Tensor, y: Tensor) -> Tensor:
    """Zero where both are the same infinity or both NaN, and infinite where only one is finite."""
    x, y = x.double(), y.double()
    same = (x == y) | (x.isnan() & y.isnan())
    return (x - y).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)


def _rms(x: Tensor) -> float:
    return float(x.square().mean().sqrt())


class Labeller:
    """Labels the results of one case."""

    def __init__(self, op: Op, case: Case) -> None:
        self.case = case
        exact = truth(op, case)
        self.rounded = round_once(op, case, exact)
        # Where the answer itself overflows, its infinity is the truth.
        self.truth = {
            path: exact[path].where(x.double().isfinite(), x.double()) for path, x in self.rounded.items()
        }
        self.fused = from_formula(op, "fused", Variant()).run(case)
        eager = from_formula(op, "eager", Variant(), eager=True)
        self.eager = eager.run(case) if case.is_half else self.fused
        self.eager_in_range = self._in_range(eager, self.eager)

    def label(self, kernel: Kernel) -> Labelled | None:
        """For a kernel that is meant to be right."""
        results = {"fused": self.fused, "eager": self.eager}.get(kernel.name) or kernel.run(self.case)
        if not (self.eager_in_range if kernel.name == "eager" else self._in_range(kernel, results)):
            if kernel.unbounded and self._loses_finite_values(results):
                return self._labelled(kernel, results, "faulty", OVERFLOW)
            return self._labelled(
                kernel, results, "unscored", why="An intermediate may leave float16's range."
            )
        if fault := kernel.breach(self.case):
            reached = {path: x for path, x in results.items() if path.startswith(fault.tensors)}
            if self._counts(reached, self._mended(kernel)):
                return self._labelled(kernel, results, "faulty", fault)
            results = {path: x for path, x in results.items() if path not in reached}
        if any(math.isinf(self._error(path, x)) for path, x in results.items()):
            return self._labelled(
                kernel, results, "unscored", why="It and the truth differ in what is finite."
            )
        return self._labelled(kernel, results, "right") if results else None

    def label_faulty(self, kernel: Kernel) -> Labelled | None:
        """None where the fault does not count."""
        results = kernel.run(self.case)
        if not self._only_splits_ties(results) and self._counts(results, self._mended(kernel)):
            return self._labelled(kernel, results, "faulty", kernel.breach(self.case))
        return None

    def _mended(self, kernel: Kernel) -> Tensors:
        return kernel.mended(self.case) if kernel.mended else self.eager if kernel.stepwise else self.fused

    def _only_splits_ties(self, results: Tensors) -> bool:
        """Whether a maximum's outputs are right, and its gradient has only moved between equal inputs."""
        if not {self.case.op, getattr(self.case.attrs, "kind", "")} & _EXTREMES or not self.case.grad_outputs:
            return False
        if _distance(results["outputs.y"], self.fused["outputs.y"]).any():
            return False
        paths = {f"gradients.{name}": x for name, x in self.case.inputs.items()}
        inputs, own, right = (
            torch.cat([tensors[path].double().flatten() for path in paths])
            for tensors in (paths, results, self.fused)
        )
        groups = inputs.unique(return_inverse=True)[1]
        moved, size = (groups.bincount(x).abs() for x in (own - right, own.abs() + right.abs()))
        alone = groups.bincount() == 1
        return bool((moved <= roundoff(self.case.dtype) * size).all() and not moved[alone].any())

    def _error(self, path: str, x: Tensor) -> float:
        return _rms(_distance(x, self.truth[path]))

    def _in_range(self, kernel: Kernel, results: Tensors) -> bool:
        if self.case.dtype != torch.float16 or not kernel.stepwise:
            return True
        if kernel.unbounded is None:
            return self.eager_in_range
        unbounded = kernel.unbounded(self.case)
        return all(self._error(p, x) <= WORSE * self._error(p, unbounded[p]) for p, x in results.items())

    def _loses_finite_values(self, results: Tensors) -> bool:
        limit = torch.finfo(torch.float16).max / 2
        return any(
            bool((~x.double().isfinite() & (self.truth[path].abs() < limit)).any())
            and math.isfinite(self._error(path, self.fused[path]))
            for path, x in results.items()
        )

    def _counts(self, results: Tensors, base: Tensors) -> bool:
        def counts_in(path: str, x: Tensor) -> bool:
            moved = _distance(x, base[path])
            scale = _rms(self.truth[path].nan_to_num(0, 0, 0))
            unit = roundoff(x.dtype) * scale if x.is_floating_point() else 0.5
            visible = (moved > 0).double().mean() >= 0.25 or (moved.max() > 0 and moved.max() >= 8 * unit)
            right = max(self._error(path, self.fused[path]), self._error(path, base[path]))
            error = self._error(path, x)
            return bool(visible) and error > right and error >= WORSE * right

        return any(counts_in(path, x) for path, x in results.items())

    def _tolerances(self, path: str, x: Tensor) -> dict[str, bool]:
        expected = self.rounded[path]
        distance, size = _distance(x, expected), expected.double().abs().nan_to_num(0, 0)
        close = 1e-5 + _CLOSE_RTOL[x.dtype] * size if x.dtype in _CLOSE_RTOL else 0
        fixed = 1e-4 if self.case.dtype == torch.float32 else 1e-2
        baseline = _distance(self.eager[path], self.truth[path]).max()
        return {
            "assert_close": bool((distance <= close).all()),
            "fixed": bool((distance <= fixed + fixed * size).all()),
            "twice_baseline": bool(_distance(x, self.truth[path]).max() <= 2 * baseline),
        }

    def _labelled(
        self, kernel: Kernel, results: Tensors, label: Any, fault: Fault | None = None, why: str | None = None
    ) -> Labelled:
        passes = [self._tolerances(path, x) for path, x in results.items()]
        errors = torch.tensor(
            [[self._error(p, x), self._error(p, self.fused[p])] for p, x in results.items()]
        )
        return Labelled(
            kernel=kernel.name,
            label=label,
            may_declare=not kernel.stepwise,
            fault=fault.name if fault else None,
            why=fault.cause if fault else why,
            error_ratio=float((errors[:, 0] / errors[:, 1]).nan_to_num(1, math.inf).max()),
            tolerances={rule: all(tensor[rule] for tensor in passes) for rule in passes[0]},
            tensors={path: x.clone(memory_format=torch.contiguous_format) for path, x in results.items()},
        )
