"""JAX kernels. Their arrays have no strides and cannot be written to."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opverify.backend import Call
from opverify.client.frameworks import Pullback, Tensors
from opverify.client.layouts import Layout
from opverify.errors import InvalidCase
from opverify.tensors.dtypes import Array


class Adapter:
    has_autodiff = True
    has_strides = False

    def __init__(self, device: Any) -> None:
        try:
            self._device = jax.devices(device)[0] if isinstance(device, str) else device
        except RuntimeError as error:
            raise InvalidCase("device", f"got {device!r}, which JAX cannot use here: {error}") from None

    def scope(self, call: Call) -> Any:
        """Without 64-bit mode JAX narrows silently. With it, it promotes, so other dtypes go without."""
        dtypes = [call.first_input.dtype, *(spec.dtype for spec in call.outputs.values())]
        dtypes += [x.dtype for x in call.inputs.values() if x.dtype.kind == "f"]
        return jax.enable_x64(True) if any(dtype.itemsize == 8 for dtype in dtypes) else nullcontext()

    def tensor(self, values: Array, layout: Layout) -> Any:
        return jax.device_put(values.copy(), self._device)

    def differentiate(
        self, forward: Callable[[Tensors], Tensors], inputs: Tensors, wanted: Collection[str]
    ) -> tuple[Tensors, Pullback]:
        outputs, vjp = jax.vjp(
            lambda varied: forward(inputs | varied), {name: inputs[name] for name in wanted}
        )

        def pullback(upstream: Tensors) -> Tensors:
            cotangents = {
                name: upstream[name].astype(y.dtype) if name in upstream else jnp.zeros_like(y)
                for name, y in outputs.items()
            }
            # JAX fills in zeros where no gradient arrives. A lone zero is as likely an underflow.
            return {name: g for name, g in vjp(cotangents)[0].items() if g.size < 2 or np.asarray(g).any()}

        return outputs, pullback
