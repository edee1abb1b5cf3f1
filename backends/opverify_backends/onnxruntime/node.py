"""One ONNX node with its inputs, and the way back from its outputs to the catalogue's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opverify.tensors.dtypes import Array


@dataclass(frozen=True)
class Node:
    op_type: str
    inputs: Sequence[Array | None]
    """In ONNX's order, with None for an optional one that is left out."""
    attributes: dict[str, Any] = field(default_factory=dict)
    restore: Callable[..., Array | dict[str, Array]] = lambda y: y
    """Takes the node's outputs, and gives the call's by name, or just `y`."""
    outputs: int = 1
    domain: str = ""
