"""What surrounds every kernel: widen the inputs, differentiate, and round each result once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from opverify.backend import Call
from opverify.tensors.dtypes import FLOATS, DType, Spec, is_float
from opverify_backends.jax.kernels import KERNELS
from opverify_backends.jax.kernels.elementwise import opaque

Specs = tuple[tuple[str, Spec], ...]
Tensors = dict[str, Array]

_E4M3_OVERFLOW = 464  # halfway from the largest float8_e4m3fn to the next step


@dataclass(frozen=True)
class Signature:
    """A call without its values: all that its compiled program depends on."""

    op: str
    attrs: Any
    inputs: Specs
    outputs: Specs
    grad_outputs: Specs

    @classmethod
    def of(cls, call: Call) -> Self:
        return cls(call.op, call.attrs, *map(_specs, (call.inputs, call.outputs, call.grad_outputs)))

    @property
    def working_dtype(self) -> DType:
        dtypes = [spec.dtype for _, spec in self.inputs + self.outputs]
        return FLOATS["float64" if FLOATS["float64"] in dtypes else "float32"]


def _specs(tensors: Mapping[str, Any]) -> Specs:
    return tuple((name, Spec(x.shape, x.dtype)) for name, x in tensors.items())


def evaluate(signature: Signature, inputs: Tensors, grad_outputs: Tensors) -> tuple[Tensors, Tensors]:
    """The outputs and, given upstream gradients, the gradient of each float input."""
    floats = {name: _widen(x, signature) for name, x in inputs.items() if is_float(x.dtype)}

    def forward(floats: Tensors) -> tuple[Tensors, Tensors]:
        result = KERNELS[signature.op](signature.attrs, **(inputs | floats))
        outputs = result if isinstance(result, dict) else {"y": result}
        # The other outputs stay out of the backward pass, where zero times their infinities would be NaN.
        return {name: outputs[name] for name in grad_outputs}, outputs

    gradients: Tensors = {}
    if grad_outputs and floats:
        _, pull_back, outputs = jax.vjp(forward, floats, has_aux=True)
        (gradients,) = pull_back({name: _widen(dy, signature) for name, dy in grad_outputs.items()})
    else:
        _, outputs = forward(floats)
    return (
        {name: _convert(outputs[name], spec.dtype) for name, spec in signature.outputs},
        {name: _convert(dx, inputs[name].dtype) for name, dx in gradients.items()},
    )


def _widen(x: Array, signature: Signature) -> Array:
    wide = x.astype(signature.working_dtype)
    # Where XLA sees that operands were widened, it may choose a narrow GPU kernel that rounds its sums more.
    hide = x.dtype.itemsize < 4 and signature.op in ("matmul", "conv")
    return opaque(wide) if hide else wide


def _convert(x: Array, dtype: DType) -> Array:
    """`astype`, with the same single rounding and the same overflow on every device."""
    if is_float(dtype) and dtype.itemsize < 4:
        x = _float32_rounded_to_odd(x)
    if dtype == FLOATS["float8_e4m3fn"]:
        x = jnp.where(jnp.abs(x) > _E4M3_OVERFLOW, jnp.nan, x)
    return x.astype(dtype)


def _float32_rounded_to_odd(x: Array) -> Array:
    """An odd last bit marks an inexact value, so that a second rounding cannot take it for a tie."""
    nearest = x.astype(jnp.float32)
    if x.dtype == jnp.float32 or x.dtype.itemsize < 4:
        return nearest
    above, below = nearest.astype(x.dtype) > x, nearest.astype(x.dtype) < x
    bits = lax.bitcast_convert_type(nearest, jnp.uint32)
    truncated = bits - jnp.where(x > 0, above, below)
    return lax.bitcast_convert_type(truncated | (above | below), jnp.float32)
