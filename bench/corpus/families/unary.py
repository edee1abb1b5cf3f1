"""Activations and other functions of one element."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as, with_gradient
from bench.corpus.draws import Draw
from bench.corpus.families import parts
from bench.corpus.records import Attrs, Drawn, Fault, Form, Inputs, Library, Op, Variant

Function = Callable[[Tensor, Variant], Tensor]


def _saved(function: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> Function:
    """A backward pass that takes its slope from the stored output."""
    return lambda x, v: with_gradient(function(x), x, lambda dy: dy * slope(v.stored(function(x))))


def _sloped(function: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> Function:
    return lambda x, v: with_gradient(function(x), x, lambda dy: dy * slope(x))


def _exp(x: Tensor, v: Variant) -> Tensor:
    return parts.exp_of(v)(x)


def _exp_by_polynomial(x: Tensor, v: Variant) -> Tensor:
    power = (x.detach() * math.log2(math.e)).round()
    rest = x - power * math.log(2)
    return differentiated_as(
        sum(rest**k / math.factorial(k) for k in range(v.amount + 1)) * power.exp2(), x.exp()
    )


def _softplus(x: Tensor) -> Tensor:
    return torch.logaddexp(x, torch.zeros_like(x))


def _gelu(x: Tensor, form: str, cubic: float = 0.044715) -> Tensor:
    if form == "none":
        return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())
    return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + cubic * x * x * x)).tanh())


def gelu(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    x, other = t.x, "tanh" if a.approximate == "none" else "none"
    if v("gelu_sigmoid_form"):
        return x * (1.702 * x).sigmoid()
    y = _gelu(
        x, other if v("gelu_other_form") else a.approximate, v.amount if v("gelu_cubic_typo") else 0.044715
    )
    if v("backward_gelu_other_form"):
        return differentiated_as(y, _gelu(x, other))
    if v("backward_misses_product_term"):
        return with_gradient(y, x, lambda dy: dy * torch.special.ndtr(x))
    return y


def _draw(d: Draw, low: float | None = None, zeros: bool = False) -> Drawn:
    x = d.data(d.shape(d.pick(1, 2, 3)))
    if low is not None:
        x = x.where(x > low, x.abs()).masked_fill(x == 0, 1)
    if zeros:
        x = d.with_nan(x.masked_fill(d.flags(x.shape, d.pick(0, 0.1)), 0), 0.25)
    return {}, {"x": x}


def _op(
    name: str,
    pytorch: Callable[[Tensor], Tensor],
    jax_function: Callable[[Any], Any],
    faults: Sequence[tuple[Fault, Function]] = (),
    forms: Mapping[str, Function] = {},
    definition: Callable[[Tensor], Tensor] | None = None,
    cases: int = 15,
    stepwise: bool = False,
    **domain: Any,
) -> Op:
    variants = {**forms, **{fault.name: function for fault, function in faults}}
    return Op(
        name,
        lambda d: _draw(d, **domain),
        lambda a, t, v: variants[v.name](t.x, v) if v.name else (definition or pytorch)(t.x),
        Library(lambda a, t: pytorch(t.x), stepwise=lambda case: stepwise),
        Library(lambda a, t: jax_function(t.x)),
        [Form(form) for form in forms],
        [fault for fault, _ in faults],
        cases,
        sums=False,
    )


_PRODUCT_TERM = Fault("backward_misses_product_term", "The backward pass treats the gate as a constant.")
_SLOPE_OF_INPUT = Fault("backward_takes_input_for_output", "The slope's formula is given x where it needs y.")
_EXP_OVERFLOWS = Fault("exp_overflows", "An intermediate exp overflows where the answer is finite.")
_CLAMPED = Fault("input_clamped", "The input is clamped to too narrow a range.", (4.0, 8.0))
_CANCELS = Fault("naive_near_zero", "The plain formula loses the digits of small inputs.")
_EPSILON = Fault("epsilon_added", "An epsilon is added to the input.", (1e-6, 1e-3))
_SLOPE_AT_ZERO = Fault("slope_one_at_zero", "The gradient at 0 is passed on instead of being 0.")
_HALF_MISSING = Fault("backward_misses_constant", "The slope lacks its constant factor.")

OPS = [
    Op(
        "gelu",
        lambda d: ({"approximate": d.pick("none", "tanh")}, _draw(d)[1]),
        gelu,
        Library(lambda a, t: F.gelu(t.x, approximate=a.approximate)),
        Library(lambda a, t: jax.nn.gelu(t.x, a.approximate == "tanh")),
        faults=[
            Fault("gelu_other_form", "The tanh form is confused with the exact one."),
            Fault("gelu_sigmoid_form", "Uses x·sigmoid(1.702x)."),
            Fault("gelu_cubic_typo", "The tanh form's cubic coefficient is mistyped.", (0.0447, 0.44715)),
            Fault("backward_gelu_other_form", "The backward pass is that of the other GELU form."),
            _PRODUCT_TERM,
        ],
        cases=42,
        sums=False,
    ),
    _op(
        "relu",
        torch.relu,
        jax.nn.relu,
        [(parts.NAN_DROPPED, parts.relu), (_SLOPE_AT_ZERO, _sloped(torch.relu, lambda x: x >= 0))],
        zeros=True,
    ),
    _op(
        "silu",
        F.silu,
        jax.nn.silu,
        [
            (_PRODUCT_TERM, lambda x, v: x * x.sigmoid().detach()),
            (_EXP_OVERFLOWS, lambda x, v: differentiated_as(x * x.exp() / (1 + x.exp()), F.silu(x))),
        ],
        definition=lambda x: x * x.sigmoid(),
        cases=21,
    ),
    _op(
        "sigmoid",
        torch.sigmoid,
        jax.nn.sigmoid,
        [
            (_SLOPE_OF_INPUT, _sloped(torch.sigmoid, lambda x: x * (1 - x))),
            (_EXP_OVERFLOWS, lambda x, v: differentiated_as(x.exp() / (1 + x.exp()), x.sigmoid())),
            (_CLAMPED, lambda x, v: x.clamp(-v.amount, v.amount).sigmoid()),
        ],
        {"closed_form_backward": _saved(torch.sigmoid, lambda y: y * (1 - y))},
        cases=21,
        stepwise=True,
    ),
    _op(
        "tanh",
        torch.tanh,
        jnp.tanh,
        [
            (_SLOPE_OF_INPUT, _sloped(torch.tanh, lambda x: 1 - x * x)),
            (_EXP_OVERFLOWS, lambda x, v: differentiated_as((2 * x).expm1() / ((2 * x).exp() + 1), x.tanh())),
            (_CLAMPED, lambda x, v: x.clamp(-v.amount / 2, v.amount / 2).tanh()),
        ],
        {"closed_form_backward": _saved(torch.tanh, lambda y: 1 - y * y)},
        cases=21,
        stepwise=True,
    ),
    _op(
        "softplus",
        F.softplus,
        jax.nn.softplus,
        [
            (_EXP_OVERFLOWS, lambda x, v: differentiated_as(x.exp().log1p(), _softplus(x))),
            (
                Fault("linear_too_early", "Returns x above too low a threshold.", (3.0, 8.0)),
                lambda x, v: x.where(x > v.amount, _softplus(x)),
            ),
        ],
        definition=_softplus,
    ),
    _op(
        "exp",
        torch.exp,
        jnp.exp,
        [
            (parts.SHORT_LOG2E, _exp),
            (
                Fault("short_polynomial", "The polynomial has too low a degree.", (2, 3, 4)),
                _exp_by_polynomial,
            ),
        ],
        {"exp2": _exp, "closed_form_backward": _saved(torch.exp, lambda y: y)},
    ),
    _op("expm1", torch.expm1, jnp.expm1, [(_CANCELS, lambda x, v: x.exp() - 1)], stepwise=True),
    _op("log", torch.log, jnp.log, [(_EPSILON, lambda x, v: (x + v.amount).log())], low=0.0),
    _op("log1p", torch.log1p, jnp.log1p, [(_CANCELS, lambda x, v: (1 + x).log())], low=-0.9, stepwise=True),
    _op(
        "sqrt",
        torch.sqrt,
        jnp.sqrt,
        [(_EPSILON, lambda x, v: (x + v.amount).sqrt()), (_HALF_MISSING, _sloped(torch.sqrt, torch.rsqrt))],
        low=0.0,
    ),
    _op(
        "rsqrt",
        torch.rsqrt,
        jax.lax.rsqrt,
        [(_EPSILON, lambda x, v: (x + v.amount).rsqrt())],
        low=0.0,
        stepwise=True,
    ),
    _op(
        "erf",
        torch.erf,
        jax.lax.erf,
        [
            (_HALF_MISSING, _sloped(torch.erf, lambda x: (-x * x).exp())),
            (
                Fault("erf_by_tanh", "erf is approximated by a tanh."),
                lambda x, v: (2 / math.sqrt(math.pi) * (x + 0.08943 * x**3)).tanh(),
            ),
        ],
        stepwise=True,
    ),
    _op(
        "abs",
        torch.abs,
        jnp.abs,
        [
            (
                Fault("backward_misses_sign", "The gradient ignores the sign."),
                _sloped(torch.abs, torch.ones_like),
            )
        ],
        cases=9,
    ),
    _op("neg", torch.neg, jnp.negative, cases=6),
]
