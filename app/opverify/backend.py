"""What passes between opverify and a kernel: a call goes in and a result comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from pydantic import BaseModel

from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import Array, Spec, is_float


@dataclass(frozen=True)
class Call:
    """A validated use of an op, made by `opverify.ops.prepare`.

    Its arrays are C-contiguous: only read them.
    """

    op: str
    attrs: Any
    """The op's frozen, hashable attribute record, with defaults filled in and spellings resolved."""
    inputs: Mapping[str, Array]
    """The inputs that were given, in the catalogue's order."""
    outputs: Mapping[str, Spec]
    """The shape and dtype that each output must have."""
    grad_outputs: Mapping[str, Array] = field(default_factory=dict)
    """Upstream gradients, of any float dtype.

    Empty where no gradients are asked for; else one left out is zero.
    """

    @property
    def gradients(self) -> dict[str, Spec]:
        """The shape and dtype of each gradient that is asked for."""
        wanted = self.inputs.items() if self.grad_outputs else ()
        return {name: Spec(x.shape, x.dtype) for name, x in wanted if is_float(x.dtype)}

    @cached_property
    def specs(self) -> dict[str, Spec]:
        """Every output and gradient by its path."""
        return by_path(self.outputs, self.gradients)

    @property
    def first_input(self) -> Array:
        return next(iter(self.inputs.values()))

    @property
    def main_output(self) -> str:
        """The name of the first output: `y` throughout the catalogue."""
        return next(iter(self.outputs))


@dataclass(frozen=True)
class Result:
    """What a kernel computed. The narrower the precision it declares, the more rounding it is granted."""

    outputs: Mapping[str, Array] = field(default_factory=dict)
    gradients: Mapping[str, Array] = field(default_factory=dict)
    precision: Precision = field(default_factory=Precision)
    omitted: tuple[str, ...] = ()
    """The paths that a backend leaves out on purpose, such as gradients that its library does not give."""

    @property
    def tensors(self) -> dict[str, Array]:
        """Every tensor by its path, such as `outputs.y` or `gradients.x`."""
        return by_path(self.outputs, self.gradients)


def by_path(outputs: Mapping[str, Any], gradients: Mapping[str, Any]) -> dict[str, Any]:
    groups = {"outputs": outputs, "gradients": gradients}
    return {f"{group}.{name}": item for group, items in groups.items() for name, item in items.items()}


class Description(BaseModel):
    """What a backend is and where it runs."""

    about: str
    version: str
    device: str
    ops: list[str]
    details: dict[str, str | int | bool] = {}
    """Whatever else decides its bits: instruction set, threads, matmul precision."""


class Unavailable(Exception):
    """Raised while a backend is made, to say what it lacks here and how to get it."""


class Unsupported(Exception):
    """Raised by `run` to give a reason as `supports` does, where only trying the library can tell."""


class Backend(Protocol):
    """An `opverify.backends` entry point names a callable that takes nothing and returns one of these."""

    def describe(self) -> Description: ...

    def supports(self, call: Call) -> bool | str:
        """True, or else the reason why this call cannot be run."""

    def run(self, call: Call) -> Result:
        """Every tensor of `call.specs` that it does not omit, in the dtype given there."""
