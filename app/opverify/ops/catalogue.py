"""Every op, and the validation of a call to one."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opverify.backend import Call
from opverify.errors import InvalidCase, LimitExceeded, parse, unknown_name
from opverify.ops import (
    attention,
    batch_norm,
    binary,
    conv,
    cross_entropy,
    cumsum,
    lrn,
    matmul,
    movement,
    norms,
    pools,
    recurrent,
    reduce,
    rope,
    softmax,
    spellings,
    unary,
)
from opverify.ops.checks import MAX_RANK, check_rank
from opverify.ops.op import Input, Kind, Op
from opverify.tensors.dtypes import DTYPES, FLOATS, INTEGERS, Array, DType, is_float

FAMILIES = (
    batch_norm,
    lrn,
    reduce,
    recurrent,
    matmul,
    conv,
    pools,
    softmax,
    norms,
    attention,
    rope,
    cross_entropy,
    cumsum,
    unary,
    binary,
    movement,
)
CATALOGUE: dict[str, Op] = {op.name: op for family in FAMILIES for op in family.OPS}
SPELLINGS: dict[str, Op] = {name: spelling.op for name, spelling in spellings.BY_NAME.items()}
_BY_LOWER_NAME = {name.lower(): op for name, op in (CATALOGUE | SPELLINGS).items()}

ACCEPTED: dict[Kind, Mapping[str, DType]] = {
    "float": FLOATS,
    "number": FLOATS | INTEGERS,
    "any": DTYPES,
    "integer": INTEGERS,
    "bool": {"bool": DTYPES["bool"]},
    "mask": FLOATS | {"bool": DTYPES["bool"]},
}
MAX_EXTENT = 2**40
"""No tensor's non-zero dimensions may multiply to more: even an empty one has its other axes counted out."""


def find(name: str) -> Op:
    """In any case, and with or without the modules between, as in `tf.raw_ops.LRN` or `torch.nn.GRU`."""
    short = re.sub(r"\.(raw_ops|nn\.functional|nn)\.", ".", name.strip().lower())
    if (op := _BY_LOWER_NAME.get(short)) is None:
        raise InvalidCase("op", unknown_name(name, CATALOGUE | SPELLINGS, "op"))
    return op


def prepare(
    op: str,
    attrs: Mapping[str, Any],
    inputs: Mapping[str, Array],
    grad_outputs: Mapping[str, Array] | None = None,
) -> Call:
    """Checks everything about a use of an op, and raises `InvalidCase` for the first thing that is wrong."""
    found = find(op)
    parsed = parse(found.attrs, attrs, "attrs")
    inputs = {name: x for name, x in inputs.items() if name not in found.opaque(parsed)}
    ordered = _checked_inputs(found.inputs_for(parsed) if found.inputs_for else found.inputs, inputs)
    resolved, outputs = found.resolve(parsed, ordered)
    for name, spec in outputs.items():
        if _spanned(spec.shape) > MAX_EXTENT:
            raise LimitExceeded(
                "inputs",
                f"would give {name} the shape {list(spec.shape)}, past the limit of {MAX_EXTENT} elements.",
            )
    upstream = {name: np.asarray(g, order="C") for name, g in (grad_outputs or {}).items()}
    for name, g in upstream.items():
        field = f"grad_outputs.{name}"
        if found.backward:
            raise InvalidCase(
                field, f"was given, but {found.name} is a backward op, and has no gradients itself."
            )
        if name not in outputs:
            raise InvalidCase(field, unknown_name(name, outputs, "output"))
        if not is_float(outputs[name].dtype) or not is_float(next(iter(ordered.values())).dtype):
            raise InvalidCase(field, "was given, but integer and boolean tensors have no gradient.")
        if not is_float(g.dtype):
            raise InvalidCase(field, f"is {g.dtype}. Accepted: {', '.join(FLOATS)}.")
        if g.shape != outputs[name].shape:
            raise InvalidCase(
                field,
                f"has shape {list(g.shape)}, but must have {list(outputs[name].shape)}, the shape of {name}.",
            )
    return Call(found.name, resolved, ordered, outputs, upstream)


def _checked_inputs(expected: Iterable[Input], given: Mapping[str, Array]) -> dict[str, Array]:
    known = {entry.name: entry for entry in expected}
    for name in given:
        if name not in known:
            raise InvalidCase(f"inputs.{name}", unknown_name(name, known, "input"))
    for name, entry in known.items():
        if name not in given and not entry.optional:
            raise InvalidCase(
                f"inputs.{name}", f"is required, but was not given. Given: {', '.join(given) or 'none'}."
            )
    inputs = {name: np.asarray(given[name], order="C") for name in known if name in given}
    for name, x in inputs.items():
        if x.dtype not in (accepted := ACCEPTED[known[name].kind]).values():
            raise InvalidCase(f"inputs.{name}", f"is {x.dtype}. Accepted: {', '.join(accepted)}.")
        check_rank(inputs, name, 0, MAX_RANK)
        if _spanned(x.shape) > MAX_EXTENT:
            raise LimitExceeded(
                f"inputs.{name}", f"has shape {list(x.shape)}, past the limit of {MAX_EXTENT} elements."
            )
    return inputs


def _spanned(shape: Iterable[int]) -> int:
    return math.prod(max(n, 1) for n in shape)


class Cost(NamedTuple):
    work: int
    """Roughly, the elementwise operations of one evaluation."""
    memory: int
    """Roughly, the bytes that judging needs at its peak."""


def cost(call: Call) -> Cost:
    """What judging a call takes, worked out from its shapes alone."""
    op = find(call.op)
    extent = op.extent(call.attrs, call.inputs, dict(call.outputs))
    shapes = [x.shape for x in call.inputs.values()] + [y.shape for y in call.outputs.values()]
    # An empty tensor's other axes still size its statistics and masks.
    elements = max(extent.elements, *map(_spanned, shapes))
    passes, arrays = (30, op.working_set + 8) if call.grad_outputs else (10, op.working_set)
    work = passes * (elements + extent.products // 64 + 200 * extent.steps)
    return Cost(work, 8 * arrays * elements + 2000 * extent.steps)
