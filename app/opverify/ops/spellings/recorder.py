"""A stand-in for the catalogue's op, which shows what a spelling asks of it without computing anything."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from opverify.errors import parse
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, ancestry, placeholder
from opverify.ops.op import Inputs, Op, Outputs
from opverify.tensors.dtypes import DType, Spec, is_float

SAVED = "saved_"
"""Starts the name of what a forward pass handed to a backward op. Backends recompute it instead."""


def placeholders(arrays: Inputs) -> dict[str, Value]:
    return {name: placeholder(name, Spec(x.shape, x.dtype)) for name, x in arrays.items()}


def sources(value: Value) -> list[Value]:
    """The placeholders that a value is made from. The last is the nearest."""
    return [step for step in ancestry([value]) if step.primitive == "input"]


def dtype_of(value: Value) -> DType | None:
    """That of the tensor which it is made from. A constant has none."""
    return found[-1].dtype if (found := sources(value)) else None


def blanks(values: Mapping[str, Value]) -> Inputs:
    """Zeros that take no memory. A constant, such as a missing scale, has the dtype of the last parameter."""
    dtypes = {name: dtype_of(value) for name, value in values.items()}
    floats = [dtype for dtype in dtypes.values() if dtype is not None and is_float(dtype)]
    return {
        name: np.broadcast_to(np.zeros((), floats[-1] if dtype is None else dtype), values[name].shape)
        for name, dtype in dtypes.items()
    }


@dataclass
class Use:
    """One call of the catalogue's op. Its results are placeholders, whose names start with `prefix`."""

    prefix: str
    attrs: Any
    inputs: dict[str, Value]
    blanks: Inputs
    outputs: Outputs = field(default_factory=dict)
    upstream: dict[str, Value] = field(default_factory=dict)
    """Filled in when the results are differentiated."""

    def results(self) -> dict[str, Value]:
        floats = {name: x for name, x in self.inputs.items() if is_float(self.blanks[name].dtype)}

        def rule(output: str, g: Value, saved: f.Saved) -> list[Value]:
            # A backend returns the gradients summed over all outputs, so only one output passes them on.
            passed_on, self.upstream[output] = bool(self.upstream), g
            specs = {name: Spec(x.shape, self.blanks[name].dtype) for name, x in floats.items()}
            return [] if passed_on else [placeholder(f"{self.prefix}gradients.{n}", specs[n]) for n in floats]

        return {
            name: f.with_gradient(
                placeholder(f"{self.prefix}outputs.{name}", spec), [*floats.values()], partial(rule, name)
            )
            for name, spec in self.outputs.items()
        }


class Recorder:
    def __init__(self, op: Op, given: Inputs) -> None:
        self._op, self._given = op, given
        self.uses: list[Use] = []

    def __call__(self, attrs: Mapping[str, Any], /, **given: Value | None) -> dict[str, Value]:
        inputs = {name: x for name, x in given.items() if x is not None and not name.startswith(SAVED)}
        # Where the values are at hand they are checked too, as sequence lengths must be.
        known = {name: self._given[x.params["name"]] for name, x in inputs.items() if x.primitive == "input"}
        use = Use(f"{len(self.uses)}.", parse(self._op.attrs, attrs, "attrs"), inputs, blanks(inputs))
        self.uses.append(use)
        use.attrs, use.outputs = self._op.resolve(use.attrs, {**use.blanks, **known})
        return use.results()
