"""What the adapters of outside libraries share. It moves data about, and does no arithmetic."""

import importlib.util
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from opverify.backend import Call, Result, Unavailable, Unsupported, by_path
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import DTYPES, Array, is_float


def require_installed(*modules: str, extra: str) -> None:
    """Imports nothing, so a missing library costs no time."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise Unavailable(f"It needs {module}. In opverify's folder, run: pip install '.[{extra}]'")


def refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise Unsupported(reason)


def has_op(call: Call, ops: Collection[str], library: str) -> bool | str:
    return call.op in ops or f"{library} has no {call.op} op"


def require_one_float_dtype(call: Call, but: Collection[str] = ()) -> None:
    """A library would refuse a mixture or promote it, and a cast here would hide what it does."""
    dtypes = {x.dtype.name for name, x in call.inputs.items() if is_float(x.dtype) and name not in but}
    refuse_if(len(dtypes) > 1, f"its {call.op} takes one dtype, not {' beside '.join(sorted(dtypes))}")


def require_defined_cast(call: Call) -> None:
    x, dtype = call.first_input, DTYPES[call.attrs.dtype]
    if is_float(x.dtype) and dtype.kind in "iu":
        whole, limits = np.trunc(x.astype(np.float64)), np.iinfo(dtype)
        fits = (whole >= limits.min) & (whole < limits.max + 1)
        refuse_if(not fits.all(), f"it leaves a cast to {dtype} undefined for NaN and values out of range")


def result(
    call: Call, outputs: Mapping[str, Array], gradients: Mapping[str, Array], precision: Precision
) -> Result:
    """Lists whatever the library did not give as omitted."""
    given = by_path(outputs, gradients)
    for path, x in given.items():
        wanted = call.specs[path].dtype
        refuse_if(x.dtype != wanted, f"its {call.op} gives {path} as {x.dtype}, not as {wanted}")
    return Result(outputs, gradients, precision, tuple(path for path in call.specs if path not in given))


def upstream_gradients(call: Call, differentiable: Collection[str]) -> dict[str, Array]:
    """None at all, if one matters that the library cannot take: the gradients would be of something else."""
    upstream = {}
    for name, given in call.grad_outputs.items():
        if name in differentiable:
            upstream[name] = given.astype(call.outputs[name].dtype)
            exact = np.array_equal(upstream[name].astype(given.dtype), given, equal_nan=True)
            refuse_if(not exact, f"it takes the gradient of {name} in {upstream[name].dtype} only")
        elif given.any():
            return {}
    return upstream


class Reduction(NamedTuple):
    """`reduce` and the global pools, in the same terms."""

    kind: str
    axes: tuple[int, ...]

    @classmethod
    def of(cls, call: Call) -> "Reduction":
        if call.op == "reduce":
            return cls(call.attrs.kind, call.attrs.axes)
        first = 2 if call.attrs.data_format == "NCHW" else 1
        kind = "mean" if call.op == "global_avg_pool" else "sum"
        return cls(kind, tuple(range(first, first + call.first_input.ndim - 2)))


REDUCTIONS = ("reduce", "global_avg_pool", "global_sum_pool")


def require_plain_batch_norm(call: Call) -> None:
    fused = "side_input" in call.inputs or call.attrs.activation != "identity"
    refuse_if(fused, "its batch norm takes no side input or activation")


def require_no_dropout(call: Call) -> None:
    refuse_if(call.attrs.drops and call.attrs.num_layers > 1, "it draws its own dropout masks")


def causal_mask(call: Call) -> Array | None:
    """True where a query may see a key. None where a library's causal flag, aligned top left, will do."""
    queries, keys = call.inputs["q"].shape[2], call.inputs["k"].shape[2]
    shift = keys - queries if call.attrs.causal_align == "bottom_right" else 0
    needed = call.attrs.causal and (shift or "mask" in call.inputs)
    return np.tri(queries, keys, shift, bool) if needed else None


def named_padding(call: Call) -> str | None:
    """`VALID` or `SAME`, if either is what this convolution or pool asks for."""
    attrs = call.attrs
    spatial = slice(2, None) if attrs.data_format == "NCHW" else slice(1, -1)
    lengths, positions = np.array(call.first_input.shape[spatial]), call.outputs["y"].shape[spatial]
    if call.op == "conv":
        spans = (np.array(call.inputs["w"].shape[2:]) - 1) * attrs.dilations + 1
    else:
        spans = np.array(attrs.window)
    if not np.any(attrs.padding):
        return "VALID" if np.array_equal(positions, (lengths - spans) // attrs.strides + 1) else None
    same = -(-lengths // attrs.strides)
    totals = np.maximum((same - 1) * attrs.strides + spans - lengths, 0)
    halves = np.stack([totals // 2, totals - totals // 2], axis=1)
    return "SAME" if np.array_equal(positions, same) and np.array_equal(attrs.padding, halves) else None
