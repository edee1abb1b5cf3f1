"""Runs the user's function on one call, and notices what no comparison of its results would."""

import reprlib
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opverify.backend import Call
from opverify.client.frameworks import Framework, Tensors, to_array
from opverify.client.layouts import Layout
from opverify.client.signature import Signature
from opverify.errors import unknown_name
from opverify.tensors import raw
from opverify.tensors.dtypes import Array

_UPSTREAM_OF_FIRST = ("dy", "grad_output")


class BadReturn(Exception):
    """The function returned something that cannot be matched with the op's tensors."""


@dataclass
class Run:
    outputs: dict[str, Array] = field(default_factory=dict)
    gradients: dict[str, Array] = field(default_factory=dict)
    """One that did not arrive is zero, as autograd means it."""
    grad_outputs: dict[str, Array] = field(default_factory=dict)
    """The call's, less those of outputs that the function does not return."""
    missing: list[str] = field(default_factory=list)
    mutated: list[str] = field(default_factory=list)
    error: Exception | None = None

    @property
    def bits(self) -> list[tuple[object, ...]]:
        groups = (self.outputs, self.gradients)
        return [(name, x.shape, x.dtype, x.tobytes()) for group in groups for name, x in group.items()]


def backward_names(outputs: Sequence[str]) -> list[str]:
    """What a backward function may ask for, beyond the op's inputs and attributes."""
    return [*outputs, *(f"grad_{name}" for name in outputs), *_UPSTREAM_OF_FIRST, "grad_outputs"]


@dataclass(frozen=True)
class Kernel:
    forward: Signature
    backward: Signature | None
    framework: Framework

    def run(self, call: Call, attrs: Mapping[str, Any], wanted: Collection[str], layout: Layout) -> Run:
        """Asks for the gradients of the inputs in `wanted`."""
        run = Run()
        with self.framework.scope(call), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NaN and empty tensors are given on purpose
            try:
                self._run(run, call, attrs, wanted, layout)
            except Exception as error:
                run.error = error
        return run

    def _run(
        self, run: Run, call: Call, attrs: Mapping[str, Any], wanted: Collection[str], layout: Layout
    ) -> None:
        def forward(inputs: Tensors) -> Tensors:
            return _by_name(self.forward({**attrs, **inputs}), list(call.outputs), "output")

        inputs = {name: self.framework.tensor(x, layout) for name, x in call.inputs.items()}
        if wanted and self.backward is None:
            outputs, pullback = self.framework.differentiate(forward, inputs, wanted)
        else:
            outputs = forward(inputs)
        if not outputs:
            raise BadReturn("it returned no tensor.")
        run.outputs = _copied(outputs)

        run.grad_outputs = {
            name: g
            for name, g in call.grad_outputs.items()
            if wanted and name in outputs and run.outputs[name].shape == g.shape
        }
        upstream = {name: self.framework.tensor(g, layout) for name, g in run.grad_outputs.items()}
        if upstream:
            if self.backward is None:
                gradients = pullback(upstream)
            else:
                gradients = self._by_hand(
                    self.backward, call, {**attrs, **inputs, **outputs}, upstream, wanted
                )
            run.missing = [name for name in wanted if gradients.get(name) is None]
            zeros = {name: np.zeros_like(call.inputs[name]) for name in run.missing}
            run.gradients = _copied(
                {name: zeros[name] if name in zeros else gradients[name] for name in wanted}
            )
        if self.framework.has_strides:
            run.mutated = [*_changed(inputs, call.inputs, ""), *_changed(upstream, run.grad_outputs, "grad_")]

    def _by_hand(
        self, backward: Signature, call: Call, offered: Tensors, upstream: Tensors, wanted: Collection[str]
    ) -> Tensors:
        offered |= {f"grad_{name}": g for name, g in upstream.items()} | {"grad_outputs": upstream}
        returned = backward(offered | dict.fromkeys(_UPSTREAM_OF_FIRST, next(iter(upstream.values()))))
        if isinstance(returned, Mapping):
            prefixed = {f"{prefix}{name}": name for name in call.inputs for prefix in ("d", "grad_")}
            returned = {prefixed.get(name, name): gradient for name, gradient in returned.items()}
        # A tuple may have a place for every parameter, for every input given, or only for those wanted.
        orders = [self.forward.named_inputs, list(call.inputs), list(call.gradients), list(wanted)]
        count = len(returned) if isinstance(returned, tuple | list) else None
        fitting = next((order for order in orders if len(order) == count), None)
        return _by_name(returned, fitting or list(dict.fromkeys(orders[0] + orders[1])), "input")


def _by_name(returned: Any, names: Sequence[str], noun: str) -> Tensors:
    """A tuple may end early, or go on with tensors that the kernel saves for itself."""
    if isinstance(returned, Mapping):
        given = {name: x for name, x in returned.items() if x is not None}
        if given and not given.keys() & names:
            raise BadReturn(f"it returned an {unknown_name(next(iter(given)), names, noun)}")
        named = {name: given[name] for name in names if name in given}
    else:
        named = {name: x for name, x in zip(names, _flattened(returned), strict=False) if x is not None}
    for name, x in named.items():
        if not isinstance(x, int | float) and not (hasattr(x, "shape") and hasattr(x, "dtype")):
            raise BadReturn(f"for {name} it returned {reprlib.repr(x)}, which is no tensor.")
    return named


def _flattened(returned: Any) -> Iterator[Any]:
    if isinstance(returned, tuple | list):
        for item in returned:
            yield from _flattened(item)
    else:
        yield returned


def _copied(tensors: Tensors) -> dict[str, Array]:
    """A kernel may use the same buffer for its next result."""
    return {name: raw.plain(to_array(x), name).copy() for name, x in tensors.items()}


def _changed(tensors: Tensors, originals: Mapping[str, Array], prefix: str) -> Iterator[str]:
    for name, tensor in tensors.items():
        if to_array(tensor).tobytes() != originals[name].tobytes():
            yield prefix + name
