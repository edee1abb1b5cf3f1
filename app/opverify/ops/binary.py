"""Functions of two broadcast tensors, element by element."""

import operator
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from opverify.errors import InvalidCase
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import broadcast
from opverify.ops.op import Fault, Input, Inputs, Kind, NoAttributes, Op, Outputs
from opverify.ops.variations import GUARDS, Winner, differentiated_as, tie_faults, with_input
from opverify.tensors.dtypes import Spec, is_float

Function = Callable[[Value, Value], Value]


def resolve(attrs: NoAttributes, inputs: Inputs) -> tuple[NoAttributes, Outputs]:
    a, b = inputs["a"], inputs["b"]
    if a.dtype != b.dtype and not (is_float(a.dtype) and is_float(b.dtype)):
        raise InvalidCase("inputs.b", f"is {b.dtype}, but a is {a.dtype}. Integers must have one dtype.")
    return attrs, {"y": Spec(broadcast(a.shape, b.shape, "b"), a.dtype)}


def _extreme(winner: Winner, a: Value, b: Value) -> Value:
    shape = np.broadcast_shapes(a.shape, b.shape)
    return winner(f.stack([a.broadcast_to(shape), b.broadcast_to(shape)]), (0,))[0]


def _unreduced(other: Value, x: Value) -> Value:
    """`x`, broadcast, but with the gradient of its first copy alone."""
    spread = x.broadcast_to(np.broadcast_shapes(x.shape, other.shape))
    own = (1,) * (spread.ndim - x.ndim) + x.shape
    return f.with_gradient(spread, [x], lambda g, saved: [g[tuple(map(slice, own))].reshape(*x.shape)])


def _pow_without_log(attrs: NoAttributes, a: Value, b: Value) -> Value:
    return differentiated_as(a**b, a ** f.stop_gradient(b) + f.stop_gradient(a**b) * b)


def _binary(name: str, formula: str, function: Function, kind: Kind = "number") -> Op:
    def define(attrs: NoAttributes, a: Value, b: Value) -> Value:
        return function(a, b)

    def faults(attrs: NoAttributes, inputs: Inputs) -> Iterator[Fault]:
        if winner := {"maximum": f.largest, "minimum": f.smallest}.get(name):
            yield from tie_faults(winner, lambda wrong: lambda attrs, a, b: _extreme(wrong, a, b))
        if name == "pow":
            yield Fault(
                "gradient_formula",
                "The exponent's gradient lacks the factor log(a).",
                "bases far from e",
                _pow_without_log,
            )
        if name in ("sub", "div", "pow"):
            yield Fault(
                "operands_swapped",
                "The operands are swapped.",
                "unequal operands",
                lambda attrs, a, b: function(b, a),
            )
        if inputs["a"].shape != inputs["b"].shape and inputs["a"].size * inputs["b"].size:
            yield Fault(
                "broadcast_gradient_not_summed",
                "The gradient of a broadcast operand is not summed over the broadcast axes.",
                "an operand that is broadcast",
                lambda attrs, a, b: function(_unreduced(b, a), _unreduced(a, b)),
            )
        if name == "div":
            for epsilon in GUARDS:
                explanation = f"An epsilon of {epsilon:g} is added to the divisor."
                yield Fault(
                    "epsilon_in_denominator",
                    explanation,
                    "tiny divisors",
                    with_input(define, partial(operator.add, epsilon), "b"),
                )

    inputs = (Input("a", kind=kind), Input("b", kind=kind))
    return Op(
        name,
        f"y = {formula}, broadcast.",
        define,
        {"a": (2, 3), "b": (3,)},
        inputs=inputs,
        resolve=resolve,
        faults=faults,
    )


OPS = [
    _binary("add", "a + b", operator.add),
    _binary("sub", "a − b", operator.sub),
    _binary("mul", "a·b", operator.mul),
    _binary("div", "a/b", operator.truediv, "float"),
    _binary("pow", "a^b", operator.pow, "float"),
    _binary("maximum", "max(a, b)", partial(_extreme, f.largest)),
    _binary("minimum", "min(a, b)", partial(_extreme, f.smallest)),
]
