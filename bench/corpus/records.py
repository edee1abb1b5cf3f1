"""What an op family is made of: a formula with named variants, library calls, and a way to draw inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from bench.corpus.draws import Draw

Tensors = dict[str, Tensor]
Attrs = Any
"""Resolved attributes, read by name: a namespace, or the `attrs` of a `Call`."""
Drawn = tuple[dict[str, Any], Mapping[str, Tensor | None]]
"""Attributes and inputs. An input that is None is left out."""


class Inputs(SimpleNamespace):
    """Input tensors by name. One that was not given is None."""

    def __getattr__(self, name: str) -> Any:
        return None


@dataclass(frozen=True)
class Case:
    op: str
    attrs: Attrs
    inputs: Tensors
    grad_outputs: Tensors = field(default_factory=dict)

    @property
    def first(self) -> Tensor:
        return next(iter(self.inputs.values()))

    @property
    def dtype(self) -> torch.dtype:
        return self.first.dtype

    @property
    def is_half(self) -> bool:
        return self.dtype in (torch.float16, torch.bfloat16)

    def to(self, device: str) -> "Case":
        inputs, upstream = ({k: x.to(device) for k, x in d.items()} for d in (self.inputs, self.grad_outputs))
        return replace(self, inputs=inputs, grad_outputs=upstream)


@dataclass(frozen=True)
class Variant:
    """Selects an accepted form or a bug inside a formula. The one without a name is the definition."""

    name: str = ""
    amount: Any = None
    storage: torch.dtype = torch.float64

    def __call__(self, *names: str) -> bool:
        return self.name in names

    def stored(self, x: Tensor) -> Tensor:
        """What comes back after `x` is saved in the tensors' dtype."""
        return x.detach().to(self.storage).to(x.dtype)


@dataclass(frozen=True)
class Fault:
    name: str
    cause: str
    amounts: Sequence[Any] = (None,)
    """Magnitudes or other settings, each of which makes a kernel."""
    tensors: tuple[str, ...] = ("",)
    """Prefixes of the paths that it can spoil."""
    form: str = ""
    """The accepted form that it is a bug in, if that is not the definition."""


Breach = Callable[[Case], Fault | None]
"""The precision rule, if any, that a kernel breaks on a case."""


def never(case: Case) -> None:
    return None


def always(case: Case) -> bool:
    return True


@dataclass(frozen=True)
class Form:
    """An accepted formula other than the definition."""

    name: str
    applies: Callable[[Case], bool] = always
    breach: Breach = never
    also_eager: bool = False
    stepwise: bool = False
    """Whether it rounds more to the tensors' dtype than `compute: float32` allows."""


@dataclass(frozen=True)
class Library:
    """A library's own kernel, called in the tensors' dtype."""

    call: Callable[[Attrs, Inputs], Any]
    applies: Callable[[Case], bool] = always
    breach: Breach = never
    stepwise: Callable[[Case], bool] = lambda case: False
    """Whether it rounds intermediates to the tensors' dtype, and so may not declare `compute: float32`."""
    omits: tuple[str, ...] = ()
    """Paths that it does not compute."""


@dataclass(frozen=True)
class Op:
    name: str
    draw: Callable[[Draw], Drawn]
    formula: Callable[[Attrs, Inputs, Variant], Tensor | Tensors]
    pytorch: Library
    jax: Library | None = None
    forms: Sequence[Form] = ()
    faults: Sequence[Fault] = ()
    cases: int = 60
    sums: bool = True
    products: bool = False
    """Whether it multiplies matrices."""
    long_share: float = 0.04
    output_dtype: Callable[[Case, str], torch.dtype] = lambda case, name: case.dtype


def sums_in_16_bits(*tensors: str, where: Callable[[Case], bool] = always, device: str = "cpu") -> Breach:
    """The rule for a library kernel that is known, on `device`, to keep these tensors' sums in their dtype.

    Each use rests on the library's source or on an experiment, such as a sum of ones that stops at 256.
    XLA does it wherever the backward pass sums over a broadcast.
    """
    fault = Fault("library_narrow_sum", "The library keeps a running sum in 16 bits.", tensors=tensors)
    return lambda case: fault if case.is_half and case.first.device.type == device and where(case) else None
