"""The cases of a sweep. Each is a pure function of the spec and its number."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opverify import ops
from opverify.backend import Call
from opverify.errors import InvalidCase, LimitExceeded
from opverify.numerics.precision import FORMATS
from opverify.sweeps import values
from opverify.sweeps.draw import Draw, FreshDraw, Operand, for_input, generator
from opverify.sweeps.recipes import RECIPES
from opverify.sweeps.results import Plan
from opverify.sweeps.shapes import FORMS
from opverify.sweeps.spec import SweepSpec, spellings
from opverify.tensors.dtypes import DTYPES, Array, Shape, convert, is_float

MAX_ELEMENTS = 2**25
"""In the inputs of one case, and again in its outputs."""
ATTEMPTS = 200

KINDS = [
    ("primes", "normal"),
    ("tail", "spread"),
    ("short", "small"),
    ("long", "positive"),
    ("primes", "ties"),
    ("tail", "large"),
    ("primes", "shifted"),
    ("short", "normal"),
    ("primes", "nan"),
    ("tail", "negative"),
    ("aligned", "normal"),
    ("primes", "tiny"),
    ("tall", "normal"),
    ("tail", "rising"),
    ("primes", "outliers"),
    ("ones", "normal"),
    ("tail", "heavy"),
    ("short", "positive"),
    ("primes", "masked"),
    ("tail", "wide"),
    ("primes", "overflow"),
    ("square", "spread"),
    ("primes", "infinite"),
    ("tail", "small"),
    ("empty", "normal"),
    ("short", "sunken"),
    ("long", "normal"),
    ("single", "normal"),
    ("tail", "constant"),
    ("short", "large"),
    ("tail", "positive"),
    ("short", "ties"),
    ("tail", "nan"),
    ("tail", "plateau"),
    ("tall", "spread"),
    ("tall", "negative"),
]
"""Each hard kind of case: a form of shapes and a trait of values. The likeliest to find a fault lead."""


@dataclass(frozen=True)
class Trial:
    plan: Plan
    label: str
    """What is hard about it."""
    attrs: dict[str, Any]
    """As they were drawn, in the spelling of a request."""
    call: Call

    @property
    def description(self) -> str:
        tensors = [f"{name} {x.dtype}{list(x.shape)}" for name, x in self.call.inputs.items()]
        attrs = [f"{name}={json.dumps(value)}" for name, value in self.attrs.items() if value is not None]
        return ", ".join([*tensors, *attrs, *["with gradients"] * bool(self.call.grad_outputs)])

    @property
    def elements(self) -> int:
        return max(x.size for x in self.call.inputs.values())


def kinds(spec: SweepSpec) -> list[tuple[str, str]]:
    non_finite = RECIPES[spec.op].non_finite if spec.non_finite else ()
    return [
        (form, trait)
        for form, trait in KINDS
        if (values.TRAITS[trait].finite or trait in non_finite) and (spec.empty or form != "empty")
    ]


def suite_size(spec: SweepSpec) -> int:
    """How many cases it takes to try every hard kind in every dtype."""
    return RECIPES[spec.op].rounds * len(kinds(spec)) * len(spec.dtypes)


def generate(spec: SweepSpec, number: int) -> Trial:
    """Dtypes take turns. Attributes and shapes are drawn until they fit the spec and each other."""
    turn, position = divmod(number, len(spec.dtypes))
    dtype, hard = spec.dtypes[position], kinds(spec)
    form, trait = hard[turn % len(hard)]
    if turn >= len(hard) and form != "empty":  # later rounds pair forms and traits afresh
        others = [other for other, _ in hard if other != "empty"]
        form = others[generator(spec.seed, number).integers(len(others))]
    refusals = []
    for attempt in range(ATTEMPTS):
        try:
            return _made(FreshDraw(spec, dtype, form, trait, turn, attempt), number, redraw=0)
        except InvalidCase as refusal:
            refusals.append(refusal)
    if turn:  # the spec leaves little room, but its first case fitted
        return build(spec, generate(spec, position).plan.model_copy(update={"number": number}))
    # The field that is refused most often is the one that no draw can mend.
    fields = [refusal.field for refusal in refusals]
    raise max(refusals, key=lambda refusal: (fields.count(refusal.field), isinstance(refusal, LimitExceeded)))


def build(spec: SweepSpec, plan: Plan) -> Trial:
    """Raises `InvalidCase` where the plan was changed into one that the spec or the op does not allow."""
    return _made(Draw(spec, plan.dtype, plan.form, plan.trait, plan.choices), plan.number, plan.redraw)


def _made(d: Draw, number: int, redraw: int) -> Trial:
    spec, trait = d.spec, values.TRAITS[d.trait]
    operands = RECIPES[spec.op].operands(d)
    given = {spelling for name in operands for spelling in spellings(name)}
    if missing := set(spec.required_inputs) - given:
        raise InvalidCase("required_inputs", f"names {min(missing)}, which these attributes do not take.")
    shapes = d.shapes(operands)
    attrs = {name: value(shapes) if callable(value) else value for name, value in d.attrs.items()}
    _admit(shapes.values())
    blank = {name: np.zeros(shapes[name], DTYPES[x.dtype or d.dtype.name]) for name, x in operands.items()}
    outputs = ops.prepare(spec.op, attrs, blank).outputs
    _admit(output.shape for output in outputs.values())

    rng = generator(spec.seed, number, redraw, "values")
    inputs, upstream = _inputs(d, operands, shapes, rng), {}
    differentiable = all(is_float(dtype) and dtype.itemsize > 1 for dtype in (d.dtype, outputs["y"].dtype))
    if spec.gradients and trait.differentiable and differentiable and d.unless_shrunk("gradients"):
        # Batch norm's running statistics are state, through which frameworks pass no gradient.
        names = list(outputs) if spec.op == "rnn" and d.choose("upstream of states", False, True) else ["y"]
        mean = 1.0 if d.trait == "positive" else 0.3
        for name in names:
            drawn = np.asarray(rng.normal(mean, 1.3 - mean, outputs[name].shape))
            upstream[name] = convert(
                drawn if d.choices["all digits"] else values.coarse(drawn), outputs[name].dtype
            )

    plan = Plan(
        number=number, dtype=d.dtype.name, form=d.form, trait=d.trait, choices=d.choices, redraw=redraw
    )
    label = trait.label if spec.shapes else f"{FORMS[d.form].label}, {trait.label}"
    return Trial(plan, label, attrs, ops.prepare(spec.op, attrs, inputs, upstream))


def _inputs(
    d: Draw, operands: Mapping[str, Operand], shapes: Mapping[str, Shape], rng: np.random.Generator
) -> dict[str, Array]:
    inputs: dict[str, Array] = {}
    format, all_digits = FORMATS.get(d.dtype.name, FORMATS["float32"]), d.unless_shrunk("all digits")
    for name, operand in operands.items():
        with np.errstate(all="ignore"):
            source = values.Source(rng, shapes[name], format, d.trait, RECIPES[d.spec.op].reach, inputs)
            x = np.asarray(operand.fill(source))
            x = x if all_digits or x.dtype.kind != "f" else values.coarse(x)
            x = values.stored(x, DTYPES[operand.dtype or d.dtype.name])
            bounds = for_input(d.spec.values, name)
            inputs[name] = values.confined(x, bounds, name) if bounds else x
    return inputs


def _admit(shapes: Iterable[Shape]) -> None:
    if (elements := sum(math.prod(max(n, 1) for n in shape) for shape in shapes)) > MAX_ELEMENTS:
        raise LimitExceeded("shapes", f"give a case of {elements} elements. Accepted: up to {MAX_ELEMENTS}.")
