"""NumPy kernels, whose gradients come from a backward function."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any

from opverify.backend import Call
from opverify.client.frameworks import Pullback, Tensors
from opverify.client.layouts import Layout, lay_out
from opverify.errors import InvalidCase
from opverify.tensors.dtypes import Array


class Adapter:
    has_autodiff = False
    has_strides = True

    def __init__(self, device: object) -> None:
        if device not in (None, "cpu"):
            raise InvalidCase("device", f'got {device!r}, but NumPy has only "cpu". Give a framework too.')

    def scope(self, call: Call) -> Any:
        return nullcontext()

    def tensor(self, values: Array, layout: Layout) -> Any:
        return lay_out(values, layout).view

    def differentiate(
        self, forward: Callable[[Tensors], Tensors], inputs: Tensors, wanted: Collection[str]
    ) -> tuple[Tensors, Pullback]:
        return forward(inputs), lambda upstream: {}
