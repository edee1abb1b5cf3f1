"""The known faults of one call, and what each would have returned."""

from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from opverify.judge.expectation import Expectation
from opverify.numerics.plain import Plain
from opverify.ops import Fault, cost
from opverify.ops.common_faults import known_faults
from opverify.ops.evaluation import evaluate, forward_only
from opverify.tensors.dtypes import Array, convert

KEPT_ELEMENTS = 2**16
"""Up to this many elements, a fault's results are kept for the next kernel's sake."""


class Suspects:
    def __init__(self, expectation: Expectation, kept: dict[tuple[str, bool], dict[str, Array]]) -> None:
        """`kept` may be shared between the precisions of one call."""
        self.expectation = expectation
        self._call = expectation.call
        self._kept = kept

    @cached_property
    def faults(self) -> list[Fault]:
        return known_faults(self._call, self.expectation.rounding)

    def results(
        self, paths: Collection[str], budget: float = np.inf, skip: Collection[str] = ()
    ) -> Iterator[tuple[Fault, dict[str, Array]]]:
        """The flat tensors of each fault that has known values, as far as a budget of work reaches.

        `skip` holds causes, and may grow meanwhile.
        """
        forward = all(path.startswith("outputs") for path in paths)
        work = cost(forward_only(self._call) if forward else self._call).work
        for fault in self.faults:
            evaluated = fault.define is not None or fault.arithmetic is not Plain
            if fault.unstable or fault.cause in skip or (evaluated and (budget := budget - work) < 0):
                continue
            tensors = (
                self._evaluated(fault, forward)
                if evaluated
                else {path: self.expectation.targets[path].value for path in paths}
            )
            yield fault, {path: self._finished(fault, path, tensors[path]) for path in paths}

    def _evaluated(self, fault: Fault, forward: bool) -> dict[str, Array]:
        if tensors := self._kept.get((fault.explanation, False)) or self._kept.get(
            (fault.explanation, forward)
        ):
            return tensors
        tensors = evaluate(forward_only(self._call) if forward else self._call, fault.arithmetic(), fault)
        if sum(tensor.size for tensor in tensors.values()) <= KEPT_ELEMENTS:
            self._kept[fault.explanation, forward] = tensors
        return tensors

    def _finished(self, fault: Fault, path: str, tensor: Array) -> Array:
        spec, target = self._call.specs[path], self.expectation.targets[path]
        if tensor.size != spec.size:  # a wrong reduction can leave another shape, which is a fault of its own
            return target.value
        if fault.spoil:
            tensor = fault.spoil(self._call, path, tensor.reshape(spec.shape))
        if target.value.dtype.kind != "f":
            tensor = convert(tensor, spec.dtype)
        elif not target.format:
            tensor = np.clip(tensor, np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
        return tensor.reshape(-1)
