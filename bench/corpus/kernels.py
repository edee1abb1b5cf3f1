"""Every kernel of an op, as a plain function from a `Case` to its outputs and gradients by path."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench.corpus.arithmetic import Arithmetic, Summation, digits, through, to_digits
from bench.corpus.common_faults import CommonFault
from bench.corpus.evaluate import round_once, run_formula, run_jax, run_pytorch
from bench.corpus.records import Breach, Case, Fault, Op, Tensors, Variant, never

Run = Callable[[Case], Tensors]


@dataclass(frozen=True)
class Kernel:
    name: str
    run: Run
    stepwise: bool = False
    """Whether it rounds intermediates to the tensors' dtype, and so may not declare `compute: float32`."""
    breach: Breach = never
    """What is wrong with it on a case: always something for a faulty kernel."""
    unbounded: Run | None = None
    """For one that is stepwise by our own arithmetic, the same kernel with float32's range."""
    mended: Run | None = None
    """For a faulty one, the same kernel without the bug, where that is not plain `fused` or `eager`."""


def _unrounded(
    op: Op, variant: Variant, eager: bool, case: Case, arithmetic: Arithmetic | None = None
) -> Tensors:
    if eager:
        arithmetic = arithmetic or Arithmetic()
        arithmetic.step = arithmetic.step or through(case.dtype)
    return run_formula(op, case, replace(variant, storage=case.dtype), arithmetic)


def from_formula(
    op: Op, name: str, variant: Variant, eager: bool = False, sums: Summation | None = None
) -> Kernel:
    """Fused float32 rounded once, or, if `eager`, with every step rounded and sums in float32."""

    def run(case: Case, bounded: bool = True) -> Tensors:
        step = None if bounded else to_digits(digits(case.dtype))
        arithmetic = Arithmetic(step, sums) if step or sums else None
        return round_once(op, case, _unrounded(op, variant, eager, case, arithmetic))

    return Kernel(name, run, eager, unbounded=partial(run, bounded=False) if eager else None)


def right_kernels(op: Op, case: Case, device: str = "cpu") -> Iterator[Kernel]:
    """The kernels that can run `case` and are meant to be right. `labels` decides whether they are."""
    yield from_formula(op, "fused", Variant())
    if case.is_half:
        yield from_formula(op, "eager", Variant(), eager=True)
    if op.sums and case.dtype.is_floating_point:
        yield from_formula(op, "sequential", Variant(), sums=Summation())
        yield from_formula(op, "blocked", Variant(), sums=Summation(block=16))
    for form in op.forms:
        if form.applies(case):
            yield replace(
                from_formula(op, form.name, Variant(form.name)), breach=form.breach, stepwise=form.stepwise
            )
            if form.also_eager and case.is_half:
                yield from_formula(op, f"eager_{form.name}", Variant(form.name), eager=True)
    if op.pytorch.applies(case):
        library = op.pytorch
        yield Kernel(
            "pytorch",
            lambda case: run_pytorch(library, case.to(device)),
            case.is_half and library.stepwise(case.to(device)),
            lambda case: library.breach(case.to(device)),
        )
    if op.jax and op.jax.applies(case):
        yield Kernel("jax", partial(run_jax, op.jax), case.is_half, op.jax.breach)


def faulty_kernel(op: Op, source: Fault | CommonFault, amount: Any = None, eager: bool = False) -> Kernel:
    """One of `op.faults` or a common fault, with one of its amounts, on a fused or an eager base."""
    fault = source.fault if isinstance(source, CommonFault) else source
    name = ("eager_" if eager else "") + fault.name + ("" if amount is None else f"[{amount}]")

    def of_variant(variant: Variant) -> Run:
        return from_formula(op, name, variant, eager).run

    def of_common(run: Callable[..., Tensors]) -> Run:
        return lambda case: round_once(op, case, run(partial(_unrounded, op, Variant(), eager), case, amount))

    if isinstance(source, CommonFault):
        run, mended = of_common(source.run), of_common(source.mended) if source.mended else None
    else:
        run, mended = (
            of_variant(Variant(fault.name, amount)),
            of_variant(Variant(fault.form)) if fault.form else None,
        )
    return Kernel(name, run, eager, lambda case: fault, mended=mended)
