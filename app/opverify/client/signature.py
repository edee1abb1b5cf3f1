"""Calls the user's function with whatever its signature asks for."""

import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any

from opverify.client.frameworks import is_torch
from opverify.errors import InvalidCase
from opverify.ops import Op
from opverify.sweeps.spec import spellings

_USUAL_NAMES = {
    "scale": "weight gamma",
    "offset": "bias beta",
    "w": "weight kernel",
    "q": "query",
    "k": "key",
    "v": "value",
    "mask": "attn_mask",
    "labels": "target targets",
    "epsilon": "eps",
    "axis": "dim",
    "causal": "is_causal",
}
"""What other libraries call an op's inputs and attributes. These are suggested, and never assumed."""


class Signature:
    """On offer are the op's inputs and attributes, and the names in `others`."""

    def __init__(
        self,
        function: Callable[..., Any],
        field: str,
        op: Op,
        others: Collection[str] = (),
    ) -> None:
        if not callable(function):
            raise InvalidCase(field, f"got {function!r}, which cannot be called.")
        self._function, self._field = function, field
        self._inputs, self._attrs = [entry.name for entry in op.inputs], list(op.attrs.model_fields)
        self._known = [*self._inputs, *self._attrs, *others]
        self.bound: Mapping[str, Any] = function.keywords if isinstance(function, functools.partial) else {}
        """What `functools.partial` has fixed."""
        parameters = [p for p in _parameters(function, op) if p.name not in self.bound]
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._named = {
            self._meaning(p, place): p
            for place, p in enumerate(parameters)
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
        for name in self._named:
            if not self._is_known(name):
                self._answer_unknown(name)

    def takes(self, name: str) -> bool:
        if name in self._named:
            return True
        if self._rest is None or self._rest.startswith("_") or name in self.bound:
            return False
        is_input = self._is_input(name)
        by_its_name = {
            "attrs": name in self._attrs,
            "inputs": is_input,
            "weights": is_input and name.startswith(("weight", "bias")),
        }
        return by_its_name.get(self._rest, is_input or name in self._attrs)

    @property
    def named_inputs(self) -> list[str]:
        return list(filter(self._is_input, self._named))

    def requires(self, name: str) -> bool:
        return name in self._named and self._named[name].default is Parameter.empty

    def misfit(self, complaint: str) -> InvalidCase:
        shown = ", ".join(str(p.replace(annotation=p.empty)) for p in self._named.values())
        return InvalidCase(
            self._field,
            f"({shown}) {complaint} Its parameters are matched by name with: {', '.join(self._known)}. "
            "To rename them, wrap it: lambda x, scale: mine(x, weight=scale).",
        )

    def __call__(self, offered: Mapping[str, Any]) -> Any:
        """A parameter with nothing on offer keeps its default, or gets None."""
        arguments = []
        keywords = {name: offered[name] for name in offered if name not in self._named and self.takes(name)}
        for name, parameter in self._named.items():
            value = offered.get(name, None if parameter.default is Parameter.empty else parameter.default)
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                arguments.append(value)
            elif name in offered or self.requires(name):
                keywords[parameter.name] = value
        return self._function(*arguments, **keywords)

    def _is_input(self, name: str) -> bool:
        return any(spelling in self._inputs for spelling in spellings(name))

    def _is_known(self, name: str) -> bool:
        return name in self._known or self._is_input(name)

    def _meaning(self, parameter: Parameter, place: int) -> str:
        """Inputs go in order to parameters that cannot be named. `input` is PyTorch's word for the first."""
        in_order = parameter.kind is Parameter.POSITIONAL_ONLY or (parameter.name, place) == ("input", 0)
        if in_order and not self._is_known(parameter.name) and place < len(self._inputs):
            return self._inputs[place]
        return parameter.name

    def _answer_unknown(self, name: str) -> None:
        meant = [known for known in self._known if name in _USUAL_NAMES.get(known, "").split()]
        guess = f"; here that is called {meant[0]!r}." if meant else "."
        if self.requires(name):
            raise self.misfit(f"requires {name!r}, which is no input or attribute of the op{guess}")
        if meant and self._is_input(meant[0]) and not self.takes(meant[0]):
            warnings.warn(f"opverify never gives {self._field} its {name!r}{guess}", stacklevel=5)


def _parameters(function: Callable[..., Any], op: Op) -> list[Parameter]:
    in_order = [
        Parameter(entry.name, Parameter.POSITIONAL_ONLY)
        for entry in op.inputs
        if entry.name.isidentifier() and not entry.optional
    ]
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and getattr(function, "__name__", "") == "apply" and hasattr(owner, "forward"):
        # A torch.autograd.Function takes by position what its forward does, less the context.
        forward = inspect.signature(owner.forward).parameters.values()
        return [p.replace(kind=p.POSITIONAL_ONLY) for p in forward if p.name != "ctx"]
    try:
        signature = inspect.signature(function.forward if is_torch(function, "nn.Module") else function)  # type: ignore[attr-defined]
    except ValueError:  # written in C
        return in_order
    parameters = list(signature.parameters.values())
    return in_order if [p.kind for p in parameters] == [Parameter.VAR_POSITIONAL] else parameters
