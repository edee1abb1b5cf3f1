"""Runs a formula or a library call on a case, for its outputs and gradients by path."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import torch
from torch import Tensor

from bench.corpus.arithmetic import Arithmetic
from bench.corpus.records import Case, Inputs, Library, Op, Tensors, Variant
from bench.corpus.store import to_numpy, to_torch


def _named(outputs: Any) -> dict[str, Any]:
    return outputs if isinstance(outputs, dict) else {"y": outputs}


def _by_path(outputs: Tensors, gradients: Tensors) -> Tensors:
    groups = {"outputs": outputs, "gradients": gradients}
    return {f"{group}.{name}": x.detach().cpu() for group, xs in groups.items() for name, x in xs.items()}


def _differentiate(function: Callable[[Inputs], Any], inputs: Tensors, upstream: Tensors) -> Tensors:
    wanted = {k: x.detach().requires_grad_() for k, x in inputs.items() if upstream and x.is_floating_point()}
    outputs = _named(function(Inputs(**inputs | wanted)))
    if not wanted:
        return _by_path(outputs, {})
    ends = [name for name in upstream if outputs[name].requires_grad]
    gradients = torch.autograd.grad(
        [outputs[name] for name in ends],
        list(wanted.values()),
        [upstream[name].to(outputs[name].dtype) for name in ends],
        materialize_grads=True,
    )
    return _by_path(outputs, dict(zip(wanted, gradients, strict=True)))


def run_formula(
    op: Op,
    case: Case,
    variant: Variant,
    arithmetic: Arithmetic | None = None,
    wide: torch.dtype = torch.float32,
) -> Tensors:
    """The results in `wide`, before the final rounding."""
    inputs = {k: x.to(wide) if x.is_floating_point() else x for k, x in case.inputs.items()}
    upstream = {k: x.to(wide) for k, x in case.grad_outputs.items()}
    with arithmetic or nullcontext():
        return _differentiate(lambda t: op.formula(case.attrs, t, variant), inputs, upstream)


def truth(op: Op, case: Case) -> Tensors:
    return run_formula(op, case, Variant(), wide=torch.float64)


def round_once(op: Op, case: Case, results: Tensors) -> Tensors:
    def store(path: str, x: Tensor) -> Tensor:
        group, _, name = path.partition(".")
        dtype = op.output_dtype(case, name) if group == "outputs" else case.inputs[name].dtype
        return (x if dtype.is_floating_point else x.round()).to(dtype).contiguous()

    return {path: store(path, x) for path, x in results.items()}


def run_pytorch(library: Library, case: Case) -> Tensors:
    """Runs on the device that the case's tensors are on."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    results = _differentiate(lambda t: library.call(case.attrs, t), case.inputs, case.grad_outputs)
    return {path: x for path, x in results.items() if path not in library.omits}


def run_jax(library: Library, case: Case) -> Tensors:
    floats = {k: to_numpy(x) for k, x in case.inputs.items() if x.is_floating_point()}
    others = {k: to_numpy(x) for k, x in case.inputs.items() if k not in floats}

    def run(floats: Any, others: Any, upstream: Any) -> Any:
        outputs, pull = jax.vjp(lambda xs: _named(library.call(case.attrs, Inputs(**xs, **others))), floats)
        cotangents = {name: upstream.get(name, jax.numpy.zeros_like(y)) for name, y in outputs.items()}
        return outputs, pull(cotangents)[0] if upstream else {}

    with jax.default_matmul_precision("highest"):
        groups = jax.jit(run)(floats, others, {k: to_numpy(x) for k, x in case.grad_outputs.items()})
    return _by_path(*({name: to_torch(x) for name, x in group.items()} for group in groups))
