"""Tensors and gradients in the user's framework. A framework is imported only once it is in use."""

import sys
from collections.abc import Callable, Collection
from importlib import import_module
from operator import attrgetter
from typing import Any, Protocol, cast

import numpy as np

from opverify.backend import Call
from opverify.client.layouts import Layout
from opverify.errors import InvalidCase, unknown_name
from opverify.tensors.dtypes import Array

Tensors = dict[str, Any]
Pullback = Callable[[Tensors], Tensors]
"""From upstream gradients to the inputs' gradients. One that does not arrive is None."""

_MODULES = {"numpy": "numpy", "torch": "torch", "pytorch": "torch", "triton": "torch", "jax": "jax"}


class Framework(Protocol):
    has_autodiff: bool
    has_strides: bool

    def scope(self, call: Call) -> Any:
        """A context in which tensors are made and the kernel runs."""

    def tensor(self, values: Array, layout: Layout) -> Any:
        """A writable copy with the same bits."""

    def differentiate(
        self, forward: Callable[[Tensors], Tensors], inputs: Tensors, wanted: Collection[str]
    ) -> tuple[Tensors, Pullback]: ...


def load(name: str, device: object = None) -> Framework:
    if (spelling := name.strip().lower()) not in _MODULES:
        raise InvalidCase("framework", unknown_name(name, _MODULES, "framework"))
    module = import_module(f"{__name__}.{_MODULES[spelling]}")
    return cast(Framework, module.Adapter("cuda" if spelling == "triton" and device is None else device))


def is_torch(value: object, kind: str = "Tensor") -> bool:
    """Nothing can be a tensor of a framework that nobody has imported."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, attrgetter(kind)(torch))


def to_array(value: Any) -> Array:
    """The same bits in NumPy, from any device."""
    if is_torch(value):
        from opverify.client.frameworks.torch import to_array

        return to_array(value)
    return np.asarray(value)
