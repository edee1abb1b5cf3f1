"""Activations and other functions of one tensor, element by element."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, Literal

from opverify.errors import StrictModel
from opverify.numerics import functions as f
from opverify.numerics.faulty import Overflowing
from opverify.numerics.graph import Value
from opverify.ops.checks import AnyCase
from opverify.ops.op import Define, Fault, Input, Inputs, Kind, Op
from opverify.ops.variations import GUARDS, with_attrs

Function = Callable[[Value], Value]
ZEROS = "inputs that are exactly 0"
TINY = "values near 1e-6"
SPREAD = "values spread between −5 and 5"


def _as_define(function: Function) -> Define:
    return lambda attrs, x: function(x)


def _sloped(
    function: Function,
    slope: Function,
    explanation: str,
    cause: str = "gradient_formula",
    revealed_by: str = SPREAD,
) -> Fault:
    """The right function with a wrong derivative."""
    return Fault(
        cause,
        explanation,
        revealed_by,
        lambda attrs, x: f.with_gradient(function(x), [x], lambda g, saved: [g * slope(x)]),
    )


def _naive(function: Function, form: str, revealed_by: str) -> Fault:
    explanation = f"The kernel takes {form}, which cancels and loses digits."
    return Fault("cancellation", explanation, revealed_by, _as_define(function), unstable=True)


def _overflowing(function: Function, form: str) -> Fault:
    explanation = f"The kernel takes {form}, whose exponential overflows."
    return Fault(
        "intermediate_overflow",
        explanation,
        "values of 100 or more",
        _as_define(function),
        partial(Overflowing, "float32"),
    )


def _replaced(function: Function, explanation: str, revealed_by: str = SPREAD) -> Fault:
    return Fault("approximation", explanation, revealed_by, _as_define(function))


def _guarded(function: Function) -> list[Fault]:
    def guarded(epsilon: float, attrs: Any, x: Value) -> Value:
        return function(x + epsilon)

    return [
        Fault("epsilon_added", f"An epsilon of {e:g} is added to the input.", TINY, partial(guarded, e))
        for e in GUARDS
    ]


def _silu(x: Value) -> Value:
    return x * f.sigmoid(x)


def _hard_sigmoid(x: Value) -> Value:
    return (f.relu(x + 3.0) - f.relu(x - 3.0)) / 6.0


def _step(x: Value) -> Value:
    return f.where(x < 0.0, 0.0, 1.0)


def _unary(name: str, formula: str, function: Function, *faults: Fault, kind: Kind = "float") -> Op:
    def known(attrs: Any, inputs: Inputs) -> tuple[Fault, ...]:
        return () if inputs["x"].dtype.kind in "iu" else faults

    return Op(
        name,
        f"y = {formula}.",
        _as_define(function),
        {"x": (5,)},
        inputs=(Input("x", kind=kind),),
        faults=known,
        working_set=6,
    )


class GeluAttrs(StrictModel):
    approximate: Annotated[Literal["none", "tanh"], AnyCase] = "none"


def _normal_share(attrs: Any, x: Value, cubic: float = 0.044715) -> Value:
    if attrs.approximate == "none":
        # Beside the 1, kernels make do with an erf that is accurate in absolute terms.
        return 0.5 * (1.0 + f.allow(f.erf(x * math.sqrt(0.5)), 6.0, in_accumulator=True))
    return 0.5 * (1.0 + f.tanh(math.sqrt(2 / math.pi) * (x + cubic * (x * f.square(x)))))


def gelu(attrs: GeluAttrs, x: Value) -> Value:
    return x * _normal_share(attrs, x)


def gelu_faults(attrs: GeluAttrs, inputs: Inputs) -> Iterator[Fault]:
    exact = attrs.approximate == "none"
    forms = ("tanh approximation", "exact erf form")[:: 1 if exact else -1]
    yield Fault(
        "gelu_form",
        f"GELU uses the {forms[0]} instead of the {forms[1]}.",
        SPREAD,
        with_attrs(gelu, approximate="tanh" if exact else "none"),
    )
    yield Fault(
        "gelu_form",
        "GELU uses the sigmoid approximation x·σ(1.702·x).",
        SPREAD,
        lambda attrs, x: x * f.sigmoid(1.702 * x),
    )
    yield Fault(
        "gradient_formula",
        "The backward pass lacks the term x·φ(x).",
        SPREAD,
        lambda attrs, x: x * f.stop_gradient(_normal_share(attrs, x)),
    )
    for cubic in () if exact else (0.0, 0.0044715, 0.0447, 0.044, 0.045, 0.44715):
        yield Fault(
            "gelu_form",
            f"The cubic's coefficient is {cubic:g} instead of 0.044715.",
            SPREAD,
            partial(_gelu_with, cubic),
        )


def _gelu_with(cubic: float, attrs: GeluAttrs, x: Value) -> Value:
    return x * _normal_share(attrs, x, cubic)


OPS = [
    Op(
        "gelu",
        "y = x·Φ(x), or its tanh approximation.",
        gelu,
        {"x": (5,)},
        attrs=GeluAttrs,
        faults=gelu_faults,
    ),
    _unary(
        "relu",
        "max(x, 0), with a gradient of 0 at 0",
        f.relu,
        _sloped(f.relu, _step, "The gradient at 0 is 1 instead of 0.", "gradient_at_kink", ZEROS),
        _replaced(
            lambda x: f.relu(x) - 0.01 * f.relu(-x), "The relu leaks: negative inputs have a slope of 0.01."
        ),
        _replaced(lambda x: f.relu(x) - f.relu(x - 6.0), "The relu is capped at 6.", "values above 6"),
        kind="number",
    ),
    _unary(
        "silu",
        "x·sigmoid(x)",
        _silu,
        _sloped(_silu, f.sigmoid, "The backward pass lacks the term x·σ(x)·(1 − σ(x))."),
        _overflowing(lambda x: x * f.exp(x) / (1.0 + f.exp(x)), "x·exp(x)/(1 + exp(x))"),
        _replaced(lambda x: x * _hard_sigmoid(x), "The kernel computes hard swish."),
    ),
    _unary(
        "sigmoid",
        "1/(1 + exp(−x))",
        f.sigmoid,
        _sloped(
            f.sigmoid, lambda x: x * (1.0 - x), "The backward pass takes x·(1 − x) instead of y·(1 − y)."
        ),
        _sloped(f.sigmoid, f.sigmoid, "The backward pass lacks the factor 1 − y."),
        _overflowing(lambda x: f.exp(x) / (1.0 + f.exp(x)), "exp(x)/(1 + exp(x))"),
        _replaced(_hard_sigmoid, "The kernel computes the hard sigmoid."),
        _naive(lambda x: 0.5 + 0.5 * f.tanh(0.5 * x), "(1 + tanh(x/2))/2", "values below −10"),
    ),
    _unary(
        "tanh",
        "tanh(x)",
        f.tanh,
        _sloped(f.tanh, lambda x: 1.0 - f.square(x), "The backward pass takes 1 − x² instead of 1 − y²."),
        _sloped(f.tanh, lambda x: 1.0 - f.tanh(x), "The backward pass takes 1 − y instead of 1 − y²."),
        _overflowing(
            lambda x: (f.exp(2.0 * x) - 1.0) / (f.exp(2.0 * x) + 1.0), "(exp(2x) − 1)/(exp(2x) + 1)"
        ),
        _overflowing(lambda x: (f.exp(x) - f.exp(-x)) / (f.exp(x) + f.exp(-x)), "sinh(x)/cosh(x)"),
        _naive(lambda x: 2.0 * f.sigmoid(2.0 * x) - 1.0, "tanh from exponentials", TINY),
    ),
    _unary(
        "softplus",
        "log(1 + exp(x))",
        f.softplus,
        _sloped(
            f.softplus, lambda x: f.sigmoid(f.softplus(x)), "The backward pass takes σ(y) instead of σ(x)."
        ),
        _overflowing(lambda x: f.log1p(f.exp(x)), "log(1 + exp(x))"),
        _replaced(
            lambda x: f.where(x > 5.0, x, f.softplus(x)),
            "The kernel returns x from 5 up, which is too soon.",
            "values between 5 and 10",
        ),
        _naive(lambda x: f.log(1.0 + f.exp(x)), "log(1 + exp(x)) without log1p", "values below −10"),
    ),
    _unary("exp", "exp(x)", f.exp),
    _unary("expm1", "exp(x) − 1", f.expm1, _naive(lambda x: f.exp(x) - 1.0, "exp(x) − 1", TINY)),
    _unary("log", "log(x)", f.log, *_guarded(f.log)),
    _unary("log1p", "log(1 + x)", f.log1p, _naive(lambda x: f.log(1.0 + x), "log(1 + x)", TINY)),
    _unary("sqrt", "sqrt(x)", f.sqrt, *_guarded(f.sqrt)),
    _unary("rsqrt", "1/sqrt(x)", f.rsqrt, *_guarded(f.rsqrt)),
    _unary(
        "erf",
        "erf(x)",
        f.erf,
        _naive(lambda x: f.allow(f.erf(x), 4.0, in_accumulator=True), "erf as 1 − erfc", TINY),
    ),
    _unary(
        "abs",
        "|x|, with a gradient of 0 at 0",
        f.absolute,
        kind="number",
    ),
    _unary("neg", "−x", Value.__neg__, kind="number"),
]
