"""`check`: a sweep of the user's own function, where it lives."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from opverify import ops
from opverify.client import frameworks, outcomes, services, session
from opverify.client.kernel import Kernel, backward_names
from opverify.client.layouts import STRIDED
from opverify.client.signature import Signature
from opverify.client.subject import Subject
from opverify.errors import InvalidCase, parse, unknown_name
from opverify.numerics.precision import Precision
from opverify.sweeps import Progress, Sweep, SweepResult, SweepSpec
from opverify.sweeps.spec import spellings


def check(
    fn: Callable[..., Any],
    op: str,
    *,
    attrs: Mapping[str, Any] | None = None,
    framework: str | None = None,
    dtypes: Sequence[Any] | str | None = None,
    device: object = None,
    backward: Callable[..., Any] | None = None,
    gradients: bool | Collection[str] | None = None,
    precision: Precision | Mapping[str, Any] | None = None,
    contiguous: bool = False,
    mutates: Collection[str] = (),
    failures_dir: str | PathLike[str] = ".opverify",
    on_progress: Callable[[Progress], None] | None = None,
    **sweep: Any,
) -> SweepResult:
    """Sweeps `fn` as a kernel of `op`, and raises an `AssertionError` unless it passes.

    `fn` gets the op's inputs, and the attributes that its signature names, as keywords. It returns a tensor,
    or a tuple or dict of them.

    Args:
        attrs: Pins attributes. Others are varied if `fn` takes them, and else stay at their defaults.
        framework: "numpy" (the default), "torch", "triton" or "jax".
        dtypes: Default: float32 for NumPy, and else float16 and bfloat16 too.
        backward: Gives the gradients in place of autodiff. It may also ask for `y` and `grad_y`.
        gradients: False for a forward kernel, or the inputs whose gradients to check.
        precision: The rounding that `fn` admits to, such as {"operands": "tf32"}.
        contiguous: Gives `fn` contiguous inputs only.
        mutates: Inputs that `fn` may write to.
        failures_dir: Where a failure's case file and script are written.
        on_progress: Called after each case.
        **sweep: Further fields of a sweep, such as `seed`, `max_cases`, `shapes` and `values`.
    """
    __tracebackhide__ = True
    sweep |= session.overrides
    folder = Path(sweep.pop("failures_dir", failures_dir))
    found = ops.find(parse(SweepSpec, {"op": op}).op)
    framework = framework or ("torch" if frameworks.is_torch(fn, "nn.Module") else "numpy")
    kernel = Kernel(
        Signature(fn, "fn", found),
        None if backward is None else Signature(backward, "backward", found, backward_names(found.outputs)),
        frameworks.load(framework, device),
    )
    differentiable = backward is not None or kernel.framework.has_autodiff
    if gradients and not differentiable:
        raise InvalidCase(
            "gradients", 'are asked for, but NumPy has none. Give backward=, or framework="torch".'
        )

    bound = {name: value for name, value in kernel.forward.bound.items() if name in found.attrs.model_fields}
    attrs = bound | dict(attrs or {})
    fields = _fitted(kernel.forward, found, attrs) | {
        "op": found.name,
        "attrs": attrs,
        "dtypes": ["float32"] if dtypes is None and not kernel.framework.has_autodiff else dtypes,
        "gradients": differentiable if gradients is None else bool(gradients),
        "precision": precision,
    }
    spec = parse(SweepSpec, {name: value for name, value in (fields | sweep).items() if value is not None})
    subject = Subject(
        name=_name(fn),
        kernel=kernel,
        spec=spec,
        verify=services.current().verify,
        attrs=attrs,
        gradients=None if isinstance(gradients, bool | None) else _known(gradients, found, "gradients"),
        layouts=() if contiguous or not kernel.framework.has_strides else STRIDED,
        mutates=_known(mutates, found, "mutates", [f"grad_{name}" for name in found.outputs]),
    )

    driver = Sweep(spec)
    while (trial := driver.next()) is not None:
        driver.record(subject.examine(trial))
        if on_progress:
            on_progress(driver.progress)
    return outcomes.conclude(driver.result(), subject.evidence, folder)


def _fitted(signature: Signature, op: ops.Op, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that keep a sweep to what the function can be given."""
    for entry in op.inputs:
        if not entry.optional and not signature.takes(entry.name.format(k=0)):
            raise signature.misfit(f"cannot take {entry.name.format(k=0)!r}, which {op.name} requires.")
    untaken = [name for name in op.attrs.model_fields if not signature.takes(name) and name not in attrs]
    for name in untaken:
        if op.attrs.model_fields[name].is_required():
            raise InvalidCase(
                f"attrs.{name}",
                f"is required: {op.name} has no default for it, and the function has no such parameter. "
                f"Say which it computes, as in attrs={op.example()[0]}.",
            )
    optional = [entry.name for entry in op.inputs if entry.optional]
    named = [name for name in signature.named_inputs if set(spellings(name)) & set(optional)]
    return {
        "default_attrs": untaken,
        "optional_inputs": list(dict.fromkeys([*named, *filter(signature.takes, optional)])),
        "required_inputs": list(filter(signature.requires, named)),
    }


def _known(names: Collection[str], op: ops.Op, field: str, others: Sequence[str] = ()) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    known = [*(entry.name for entry in op.inputs), *others]
    for name in listed:
        if not set(spellings(name)) & set(known):
            raise InvalidCase(field, unknown_name(name, known, "input"))
    return listed


def _name(fn: Any) -> str:
    if isinstance(fn, functools.partial):
        return _name(fn.func)
    owner = fn.__self__ if inspect.ismethod(fn) and isinstance(fn.__self__, type) else fn
    name = str(getattr(owner, "__name__", type(fn).__name__))
    return name[:60] if re.fullmatch(r"\w+", name) else "kernel"
