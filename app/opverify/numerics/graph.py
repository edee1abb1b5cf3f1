"""Symbolic tensors.

An op's definition runs once on these, and leaves a graph that any arithmetic can evaluate.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opverify.tensors.dtypes import Array, DType, Shape, Spec

Index = tuple[int | slice, ...]

_serials = itertools.count()


class Value:
    """One primitive applied to earlier values."""

    __slots__ = ("args", "params", "primitive", "serial", "shape")

    def __init__(self, primitive: str, args: Sequence[Value], shape: Shape, /, **params: Any) -> None:
        self.primitive = primitive
        self.args = tuple(args)
        self.shape = shape
        self.params = params
        self.serial = next(_serials)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """That of the input which it is, or is a moved copy of.

        The arithmetic decides what is computed in.
        """
        dtype: DType = self.args[0].dtype if self.args else self.params["dtype"]
        return dtype

    def __add__(self, other: Operand) -> Value:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return elementwise("div", other, self)

    def __pow__(self, other: Operand) -> Value:
        return elementwise("pow", self, other)

    def __neg__(self) -> Value:
        return elementwise("neg", self)

    def __lt__(self, other: Operand) -> Value:
        return elementwise("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return elementwise("less", other, self)

    def matmul(self, other: Value, **params: Any) -> Value:
        a, b = _aligned((self, other))
        shape = (*_broadcast([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1])
        return Value("matmul", (a, b), shape, **params)

    __matmul__ = matmul

    def __getitem__(self, index: int | slice | Index) -> Value:
        index = index if isinstance(index, tuple) else (index,)
        kept = [len(range(n)[i]) for n, i in zip(self.shape, index, strict=False) if isinstance(i, slice)]
        return Value("slice", (self,), (*kept, *self.shape[len(index) :]), index=index)

    def reshape(self, *shape: int) -> Value:
        return self if shape == self.shape else Value("reshape", (self,), shape, shape=shape)

    def transpose(self, *perm: int) -> Value:
        if perm == tuple(range(self.ndim)):
            return self
        return Value("transpose", (self,), tuple(self.shape[axis] for axis in perm), perm=perm)

    def moveaxis(self, source: int, destination: int) -> Value:
        perm = list(range(self.ndim))
        perm.insert(destination % self.ndim, perm.pop(source))
        return self.transpose(*perm)

    @property
    def mT(self) -> Value:
        return self.moveaxis(-1, -2)

    def broadcast_to(self, shape: Shape) -> Value:
        return (
            self
            if shape == self.shape
            else Value("broadcast", (self._ranked(len(shape)),), shape, shape=shape)
        )

    def _ranked(self, ndim: int) -> Value:
        return self.reshape(*(1,) * (ndim - self.ndim), *self.shape)


Operand = Value | float


def placeholder(name: str, spec: Spec) -> Value:
    return Value("input", (), spec.shape, name=name, dtype=spec.dtype)


def constant(value: float | Array, ndim: int = 0) -> Value:
    array = np.array(value, ndmin=ndim)
    return Value("constant", (), array.shape, value=array)


def elementwise(primitive: str, *operands: Operand, **params: Any) -> Value:
    args = _aligned(operands)
    return Value(primitive, args, _broadcast([arg.shape for arg in args]), **params)


def ancestry(values: Iterable[Value]) -> list[Value]:
    """The values and all that they depend on, each after its arguments."""
    found = set(values)
    unvisited = list(found)
    while unvisited:
        for arg in unvisited.pop().args:
            if arg not in found:
                found.add(arg)
                unvisited.append(arg)
    return sorted(found, key=lambda value: value.serial)


def _aligned(operands: Sequence[Operand]) -> list[Value]:
    """Gives operands one rank, since evaluation puts an axis of runs in front of every array."""
    ndim = max(len(x.shape) for x in operands if isinstance(x, Value))
    return [x._ranked(ndim) if isinstance(x, Value) else constant(x, ndim) for x in operands]


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
