"""The records that describe an op.

Validation, the reference, the catalogue and the diagnoses all run from them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from opverify.backend import Call
from opverify.errors import StrictModel
from opverify.numerics.graph import Value
from opverify.numerics.plain import Plain
from opverify.tensors.dtypes import Array, DType, Shape, Spec

Inputs = Mapping[str, Array]
Outputs = dict[str, Spec]
Define = Callable[..., Value | dict[str, Value]]
"""`define(attrs, **inputs)` gives the outputs by name, or just `y`."""

Kind = Literal["float", "number", "any", "integer", "bool", "mask"]


@dataclass(frozen=True)
class Input:
    name: str
    optional: bool = False
    kind: Kind = "float"


@dataclass(frozen=True)
class Fault:
    """A mistake that kernels make, as a variation of the op's definition or of its arithmetic."""

    cause: str
    explanation: str
    revealed_by: str
    define: Define | None = None
    arithmetic: Callable[[], Plain] = Plain
    spoil: Callable[[Call, str, Array], Array] | None = None
    """Changes the finished tensor at a path."""
    unstable: bool = False
    """It is the same function, but loses digits: it shows as noise of a known size, not as known values."""


class Form(NamedTuple):
    """Another right formula, which absorbs or shares roundings in a way that the definition does not."""

    explanation: str
    define: Define


class Extent(NamedTuple):
    """How much a call asks for."""

    elements: int
    """The size of the largest intermediate."""
    products: int = 0
    """Multiply-adds inside matrix products."""
    steps: int = 0
    """Primitives, where their number grows with the shapes."""


class NoAttributes(StrictModel):
    pass


def like_first_input(attrs: Any, inputs: Inputs) -> tuple[Any, Outputs]:
    first = next(iter(inputs.values()))
    return attrs, {"y": Spec(first.shape, first.dtype)}


@dataclass(frozen=True)
class Op:
    name: str
    formula: str
    define: Define
    example_shapes: Mapping[str, Shape | Array]
    """Each input of the example: a shape to fill with positive numbers, or the values."""
    example_attrs: Mapping[str, Any] | None = None
    inputs: tuple[Input, ...] = (Input("x"),)
    outputs: tuple[str, ...] = ("y",)
    attrs: type[StrictModel] = NoAttributes
    resolve: Callable[[Any, Inputs], tuple[Any, Outputs]] = like_first_input
    """Checks the shapes; gives the attributes with what depends on them filled in, and the outputs."""
    faults: Callable[[Any, Inputs], Iterable[Fault]] = lambda attrs, inputs: ()
    """Those that apply to these attributes and shapes, the likeliest first."""
    forms: tuple[Form, ...] = ()
    inputs_for: Callable[[Any], Iterable[Input]] | None = None
    """Where the inputs' names depend on the attributes."""
    extent: Callable[[Any, Inputs, Outputs], Extent] = lambda attrs, inputs, outputs: Extent(0)
    """Where the work exceeds the size of the inputs and outputs."""
    working_set: int = 10
    """How many float64 arrays the size of the largest tensor it takes to judge the outputs."""
    latitude: Callable[[Any, Inputs], float] = lambda attrs, inputs: 0.0
    """An absolute error that integer outputs are granted beyond their final rounding."""
    spells: str | None = None
    """For a framework's spelling, the catalogue's op that backends run in its place."""
    backward: bool = False
    """Its outputs are the gradients of another op."""
    opaque: Callable[[Any], Collection[str]] = lambda attrs: ()
    """The inputs and outputs whose content is a kernel's own business.

    They are accepted, and dropped unread.
    """

    def example(self) -> tuple[dict[str, Any], dict[str, Array]]:
        random = np.random.default_rng(0)
        inputs = {
            name: random.integers(1, 32, given).astype(np.float32) / 16 if isinstance(given, tuple) else given
            for name, given in self.example_shapes.items()
        }
        return dict(self.example_attrs or {}), inputs

    def literal_dtype(self, name: str, values: Array) -> DType:
        """The dtype of an input that arrives as a bare nested list."""
        general = re.sub(r"_l\d+", "_l{k}", name)
        kind = next((given.kind for given in self.inputs if given.name == general), "float")
        if kind == "bool" or (kind in ("mask", "any") and values.dtype == bool):
            return np.dtype(bool)
        return np.dtype(np.int64 if kind == "integer" else np.float32)
