"""PyTorch kernels on any device, Triton's among them."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from opverify.backend import Call
from opverify.client.frameworks import Pullback, Tensors
from opverify.client.layouts import Layout, lay_out
from opverify.errors import InvalidCase
from opverify.tensors.dtypes import DTYPES, Array, dtype_name


class Adapter:
    has_autodiff = True
    has_strides = True

    def __init__(self, device: Any) -> None:
        try:
            self._device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise InvalidCase("device", f"got {device!r}, which PyTorch cannot use here: {error}") from None

    def scope(self, call: Call) -> Any:
        return torch.inference_mode(False)

    def tensor(self, values: Array, layout: Layout) -> Any:
        buffer, shape, strides = lay_out(values, layout)
        # As bytes, since PyTorch does not know NumPy's bfloat16 and float8; copied, for its own alignment.
        flat = torch.from_numpy(buffer.view("uint8")).to(self._device, copy=True)
        return flat.view(getattr(torch, values.dtype.name)).as_strided(shape, strides).detach()

    def differentiate(
        self, forward: Callable[[Tensors], Tensors], inputs: Tensors, wanted: Collection[str]
    ) -> tuple[Tensors, Pullback]:
        leaves = {name: inputs[name].clone().requires_grad_() for name in wanted}
        for name, leaf in leaves.items():
            # The kernel gets no leaf, so that writing to it shows as a mutation, and not as autograd's error.
            inputs[name].copy_(leaf)
        outputs = forward(inputs)

        def pullback(upstream: Tensors) -> Tensors:
            names = [name for name in upstream if getattr(outputs[name], "requires_grad", False)]
            if not names:
                return {}
            gradients = torch.autograd.grad(
                [outputs[name] for name in names],
                list(leaves.values()),
                [upstream[name] for name in names],
                allow_unused=True,
            )
            return dict(zip(leaves, gradients, strict=True))

        return outputs, pullback


def to_array(tensor: Any) -> Array:
    dtype = DTYPES[dtype_name(tensor.dtype)]
    dense = tensor.detach().to_dense().resolve_neg().cpu()
    bits: Array = dense.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy()
    return bits.view(dtype)
