"""Compiles calls for one device and runs them there."""

import functools
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from opverify.backend import Call, Description, Result
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import Array, is_float
from opverify_backends.jax.kernels import KERNELS
from opverify_backends.jax.program import Signature, evaluate

CACHED_PROGRAMS = 64
MATMUL_PRECISION = "highest"
_PLATFORMS_WITH_64_BITS = ("cpu", "gpu")


class JaxBackend:
    def __init__(self, device: Any, cached_programs: int = CACHED_PROGRAMS) -> None:
        self._device = device
        self._compiled = functools.lru_cache(cached_programs)(functools.partial(_compile, device))

    def describe(self) -> Description:
        return Description(
            about="Jitted JAX kernels, written apart from the reference. "
            "Narrow floats are computed in float32 and rounded once.",
            version=jax.__version__,
            device=f"{self._device.platform}:{self._device.id} ({self._device.device_kind})",
            ops=list(KERNELS),
            details={
                "platform": self._device.platform,
                "device_kind": self._device.device_kind,
                "jaxlib": version("jaxlib"),
                "runtime": " ".join(self._device.client.platform_version.split()),
                "matmul_precision": MATMUL_PRECISION,
            },
        )

    def supports(self, call: Call) -> bool | str:
        if call.op not in KERNELS:
            return f"there is no JAX kernel for {call.op}"
        if self._device.platform not in _PLATFORMS_WITH_64_BITS:
            dtypes = {name: x.dtype for name, x in call.inputs.items()}
            dtypes |= {name: spec.dtype for name, spec in call.outputs.items()}
            for name, dtype in dtypes.items():
                if dtype.itemsize == 8:
                    return f"{name} is {dtype}, and a {self._device.platform} has no 64-bit arithmetic"
        return True

    def run(self, call: Call) -> Result:
        # Outside this context JAX narrows 64-bit tensors without a word.
        with jax.enable_x64(True):
            program = self._compiled(Signature.of(call))
            arguments = jax.device_put((dict(call.inputs), dict(call.grad_outputs)), self._device)
            outputs, gradients = program(*arguments)
        first = call.first_input.dtype
        widened = is_float(first) and first.itemsize < 4
        return Result(
            {name: self._fetch(outputs[name]) for name in call.outputs},
            {name: self._fetch(gradients[name]) for name in call.gradients},
            Precision(compute="float32") if widened else Precision(),
        )

    def _fetch(self, tensor: jax.Array) -> Array:
        if tensor.devices() != {self._device}:
            raise RuntimeError(f"JAX computed on {tensor.devices()}, not on {self._device}")
        return np.asarray(tensor)


def _compile(device: Any, signature: Signature) -> jax.stages.Compiled:
    """JAX's own caches hold a function weakly, so the executable of a fresh one is freed with the result."""
    sharding = jax.device_put(0, device).sharding
    placeholder = functools.partial(jax.ShapeDtypeStruct, sharding=sharding)
    arguments = [
        {name: placeholder(*spec) for name, spec in specs}
        for specs in (signature.inputs, signature.grad_outputs)
    ]
    # The outputs are placed too, since a program that uses no argument would run on the default device.
    program = jax.jit(functools.partial(evaluate, signature), out_shardings=sharding)
    with (
        jax.default_matmul_precision(MATMUL_PRECISION),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        # With excess precision, XLA may skip a rounding that the program spells out.
        return program.lower(*arguments).compile({"xla_allow_excess_precision": False})
