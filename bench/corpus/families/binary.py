"""Broadcasting functions of two elements."""

from collections.abc import Sequence

import jax.numpy as jnp
import torch
from torch import Tensor

from bench.corpus.arithmetic import with_gradient, with_gradients
from bench.corpus.draws import Draw
from bench.corpus.families import parts
from bench.corpus.records import (
    Attrs,
    Drawn,
    Fault,
    Form,
    Inputs,
    Library,
    Op,
    Variant,
    always,
    sums_in_16_bits,
)

_NUMPY_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power"}


def _apply(name: str, t: Inputs, v: Variant) -> Tensor:
    a, b = torch.broadcast_tensors(t.a, t.b)
    if v("broadcast_by_tiling"):
        b = t.b.flatten().repeat(b.numel() // t.b.numel()).view(b.shape)
    elif v("broadcast_gradient_averaged"):
        b = with_gradient(b, b, lambda g: g * (t.b.numel() / g.numel()))
    elif v("backward_misses_sign"):
        b = with_gradient(b, b, torch.neg)
    elif v("operands_swapped"):
        a, b = b, a
    elif v("epsilon_added"):
        b = b + v.amount
    if v("reciprocal"):
        return a * b.reciprocal()
    if v("nan_dropped"):
        return getattr(torch, "f" + name[:3])(a, b)
    y = getattr(torch, name)(a, b)
    if v("ties_all_get_gradient", "first_of_ties"):
        to_b = (b == y) if v("ties_all_get_gradient") else (a != y)
        return with_gradients(y, [a, b], lambda dy: [dy * (a == y), dy * to_b])
    if v("backward_misses_log"):
        return with_gradients(y, [a, b], lambda dy: [dy * b * a ** (b - 1), dy * y])
    return y


def _draw(name: str, d: Draw) -> Drawn:
    shape = d.shape(d.pick(1, 2, 2, 3))
    other = d.pick(shape, shape[-1:], [d.pick(1, n) for n in shape])
    a, b = d.data(shape), d.pick(d.data, d.normal)(other)
    if name == "pow":
        a, b = a.abs().masked_fill(a == 0, 1), d.tensor(d.rng.uniform(-1.5, 2.5, other))
    elif name == "div":
        b = b.masked_fill(b == 0, 1)
    elif name in ("maximum", "minimum"):
        a, b = (d.with_nan(a.round()), b.round()) if d.chance(0.4) else (d.with_nan(a, 0.3), b)
    return {}, {"a": a, "b": b}


def _op(name: str, faults: Sequence[Fault] = (), forms: Sequence[Form] = ()) -> Op:
    def formula(a: Attrs, t: Inputs, v: Variant) -> Tensor:
        return _apply(name, t, v)

    return Op(
        name,
        lambda d: _draw(name, d),
        formula,
        # Its backward pass rounds each element before broadcast axes are summed.
        Library(lambda a, t: getattr(torch, name)(t.a, t.b), stepwise=always),
        Library(
            lambda a, t: getattr(jnp, _NUMPY_NAMES.get(name, name))(t.a, t.b),
            breach=sums_in_16_bits(
                "gradients.b", where=lambda case: case.inputs["b"].shape != case.first.shape
            ),
        ),
        forms,
        [
            Fault("broadcast_by_tiling", "b is indexed modulo its size instead of being broadcast."),
            Fault("broadcast_gradient_averaged", "A broadcast operand's gradient is a mean, not a sum."),
            *faults,
        ],
        cases=15,
    )


_ORDERED = [
    Fault("operands_swapped", "The operands are swapped."),
    Fault("backward_misses_sign", "The gradient of b has the wrong sign."),
]
_EXTREME = parts.MAXIMUM_FAULTS[:2], [Form("first_of_ties")]
OPS = [
    _op("add"),
    _op("sub", _ORDERED),
    _op("mul"),
    _op(
        "div",
        [*_ORDERED, Fault("epsilon_added", "An epsilon is added to b.", (1e-6, 1e-3))],
        [Form("reciprocal")],
    ),
    _op("pow", [Fault("backward_misses_log", "The exponent's gradient lacks the factor log(a).")]),
    _op("maximum", *_EXTREME),
    _op("minimum", *_EXTREME),
]
