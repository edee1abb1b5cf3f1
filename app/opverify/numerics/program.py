"""A graph put in order, and its evaluation under any arithmetic."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from opverify.numerics.graph import Value, ancestry
from opverify.numerics.plain import ROUNDING
from opverify.tensors.dtypes import Array

Number = TypeVar("Number")


class Arithmetic(Protocol[Number]):
    """What a number is. Every array has one more axis than its value, in front, for separate runs."""

    def load(self, array: Array) -> Number: ...

    def constant(self, array: Array) -> Number: ...

    def apply(self, primitive: str, *args: Number, **params: Any) -> Number: ...


class Program:
    def __init__(self, results: Mapping[str, Value]) -> None:
        self.results = dict(results)
        self.steps = ancestry(results.values())
        self._primitives = {step.primitive for step in self.steps}
        self.has_feedback = self.uses("carry")
        self._last_reader = {arg: step for step in self.steps for arg in step.args}
        for result in results.values():
            self._last_reader.pop(result, None)

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def rounds(self) -> int:
        """How many of its steps round."""
        return sum(step.primitive in ROUNDING for step in self.steps)

    def uses(self, *primitives: str) -> bool:
        """Whether it uses any of them."""
        return not self._primitives.isdisjoint(primitives)

    def run(self, arithmetic: Arithmetic[Number], inputs: Mapping[str, Array]) -> dict[str, Number]:
        live: dict[Value, Number] = {}
        with np.errstate(all="ignore"):
            for step in self.steps:
                if step.primitive == "input":
                    live[step] = arithmetic.load(inputs[step.params["name"]][np.newaxis])
                elif step.primitive == "constant":
                    live[step] = arithmetic.constant(step.params["value"][np.newaxis])
                else:
                    live[step] = arithmetic.apply(
                        step.primitive, *[live[arg] for arg in step.args], **step.params
                    )
                for arg in step.args:
                    if self._last_reader.get(arg) is step:
                        live.pop(arg, None)
        return {name: live[result] for name, result in self.results.items()}
