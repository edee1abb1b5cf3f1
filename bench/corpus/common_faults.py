"""Faults that fit any op: too little precision, and results that are stored or read wrongly."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bench.corpus.arithmetic import Arithmetic, Summation, digits, through, to_digits
from bench.corpus.records import Case, Fault, Op, Tensors

Base = Callable[..., Tensors]
"""The right kernel that a fault is built on: takes a case and perhaps an `Arithmetic`, and does not round."""


@dataclass(frozen=True)
class CommonFault:
    fault: Fault
    run: Callable[[Base, Case, Any], Tensors]
    applies: Callable[[Op, Case], bool] = lambda op, case: True
    mended: Callable[[Base, Case, Any], Tensors] | None = None
    """The same kernel without the bug, where that is more than its base."""


def _arithmetic(settings: Callable[[Case, Any], dict[str, Any]]) -> Callable[[Base, Case, Any], Tensors]:
    return lambda base, case, amount: base(case, Arithmetic(**settings(case, amount)))


def _spoils(group: str, change: Callable[[Tensor, Any], Tensor], which: int = 0) -> Callable[..., Tensors]:
    def run(base: Base, case: Case, amount: Any) -> Tensors:
        results = base(case)
        paths = [path for path in results if path.startswith(group)]
        return (
            results | {paths[which]: change(results[paths[which]].contiguous(), amount)} if paths else results
        )

    return run


def _truncated(base: Base, case: Case, amount: None) -> Tensors:
    chop = to_digits(digits(case.dtype), truncate=True)
    narrow = {name for name, x in case.inputs.items() if x.dtype == case.dtype} | {"y", "h_n", "c_n"}
    return {path: chop(x) if path.partition(".")[2] in narrow else x for path, x in base(case).items()}


def _misread(x: Tensor, amount: None = None) -> Tensor:
    return x.mT.reshape(x.shape) if x.ndim > 1 else x


def _input_misread(base: Base, case: Case, amount: None) -> Tensors:
    return base(replace(case, inputs=case.inputs | {next(iter(case.inputs)): _misread(case.first)}))


def _upstream(change: Callable[[Tensor], Tensor]) -> Callable[[Base, Case, Any], Tensors]:
    return lambda base, case, _: base(
        replace(case, grad_outputs={name: change(dy) for name, dy in case.grad_outputs.items()})
    )


def _row_tail(x: Tensor, width: int, fill: float = 0.0) -> Tensor:
    length = x.shape[-1] if x.ndim else 0
    return x.masked_fill(torch.arange(length) >= length - length % width, fill) if length > width else x


def _tail(x: Tensor, width: int, fill: float = 0.0) -> Tensor:
    return _row_tail(x.flatten(), width, fill).view(x.shape)


def _one_element(x: Tensor, position: float) -> Tensor:
    flat, at = x.flatten().clone(), int(position * x.numel())
    flat[at] = flat[at - 1]
    return flat.view(x.shape)


def _last_row(x: Tensor, amount: None) -> Tensor:
    return torch.cat([x[:-1], x[-2:-1]]) if x.ndim > 1 and len(x) > 1 else x


def _is_float32(op: Op, case: Case) -> bool:
    return case.dtype == torch.float32


def _has_products(op: Op, case: Case) -> bool:
    return op.products and case.dtype == torch.float32


PRECISION = [
    CommonFault(
        Fault(
            "narrow_accumulator", "Sums are kept in the 16-bit dtype, a block of terms at a time.", (1, 1, 8)
        ),
        _arithmetic(lambda case, block: {"summation": Summation(block, case.dtype)}),
        lambda op, case: op.sums and case.is_half,
        _arithmetic(lambda case, _: {"summation": Summation(None, case.dtype)}),
    ),
    CommonFault(
        Fault("tf32_operands", "Matrix operands are rounded or cut to TF32.", ("rounded", "cut")),
        _arithmetic(lambda case, how: {"operands": to_digits(11, truncate=how == "cut")}),
        _has_products,
    ),
    CommonFault(
        Fault("bfloat16_operands", "Matrix operands are rounded to bfloat16."),
        _arithmetic(lambda case, _: {"operands": through(torch.bfloat16)}),
        lambda op, case: op.products and case.dtype in (torch.float32, torch.float16),
    ),
    CommonFault(
        Fault("half_intermediates", "A float32 kernel rounds each step to this many bits.", (8, 11)),
        _arithmetic(lambda case, bits: {"step": to_digits(bits)}),
        _is_float32,
    ),
    CommonFault(
        Fault("output_through_bfloat16", "The output passes through a bfloat16 buffer."),
        _spoils("outputs", lambda y, _: through(torch.bfloat16)(y)),
        lambda op, case: case.dtype == torch.float16,
    ),
    CommonFault(
        Fault("truncated_store", "Results are cut toward zero instead of rounded to nearest."),
        _truncated,
        lambda op, case: case.is_half and op.name != "cast",
    ),
]

_FACTORS = (0.5, 2.0, 1.125, 0.97, 1.01, 0.998, 1.0001)
STORAGE = [
    CommonFault(
        Fault("output_scaled", "The output is off by a constant factor.", _FACTORS),
        _spoils("outputs", torch.mul),
    ),
    CommonFault(
        Fault("gradient_scaled", "One gradient is off by a constant factor.", (-1.0, *_FACTORS)),
        _spoils("gradients", torch.mul, -1),
    ),
    CommonFault(
        Fault("output_zero", "The output is never written, and stays zero."),
        _spoils("outputs", lambda y, _: torch.zeros_like(y)),
    ),
    CommonFault(
        Fault("gradient_zero", "One gradient is never written, and stays zero."),
        _spoils("gradients", lambda g, _: torch.zeros_like(g), -1),
    ),
    CommonFault(
        Fault("output_tail_zero", "The output past the last whole block stays zero.", (4, 16, 128)),
        _spoils("outputs", _tail),
    ),
    CommonFault(
        Fault("output_tail_nan", "The output past the last whole block keeps the buffer's NaN.", (8, 32)),
        _spoils("outputs", lambda y, width: _tail(y, width, math.nan)),
        lambda op, case: case.dtype.is_floating_point,
    ),
    CommonFault(
        Fault("row_tail_zero", "Each output row past its last whole vector stays zero.", (4, 8)),
        _spoils("outputs", _row_tail),
    ),
    CommonFault(
        Fault("gradient_tail_zero", "A gradient past the last whole block stays zero.", (8, 64)),
        _spoils("gradients", _tail),
    ),
    CommonFault(
        Fault("sum_drops_tail", "Sums leave out the terms past the last whole vector.", (4, 16, 64)),
        _arithmetic(lambda case, block: {"summation": Summation(block, drops_remainder=True)}),
        lambda op, case: op.sums and op.name != "cumsum",
        _arithmetic(lambda case, block: {"summation": Summation(block)}),
    ),
    CommonFault(
        Fault("output_transposed", "The output is written with its last two axes swapped."),
        _spoils("outputs", _misread),
    ),
    CommonFault(
        Fault("input_transposed", "The first input is read with its last two axes swapped."), _input_misread
    ),
    CommonFault(
        Fault("upstream_transposed", "The upstream gradient's strides are ignored."), _upstream(_misread)
    ),
    CommonFault(
        Fault("upstream_ignored", "The upstream gradient is taken to be ones."), _upstream(torch.ones_like)
    ),
    CommonFault(
        Fault("output_shifted", "The output is written one element late."),
        _spoils("outputs", lambda y, _: y.roll(1)),
    ),
    CommonFault(
        Fault("one_element_raced", "One output element holds its neighbour's value.", (0.37, 0.999)),
        _spoils("outputs", _one_element),
    ),
    CommonFault(
        Fault(
            "last_row_repeated", "An index is clamped too early, so the last slice repeats the one before."
        ),
        _spoils("outputs", _last_row),
    ),
]
