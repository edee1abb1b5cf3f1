"""Arrays to tensors and back, bit for bit. PyTorch's own conversions lack bfloat16 and float8."""

import torch

from opverify.tensors.dtypes import DTYPES, Array, dtype_name


def to_tensor(x: Array, device: str) -> torch.Tensor:
    bits = torch.from_numpy(x.view(f"i{x.itemsize}").copy())
    return bits.view(getattr(torch, x.dtype.name)).to(device)


def to_array(x: torch.Tensor) -> Array:
    bits = x.detach().cpu().contiguous().view(getattr(torch, f"int{8 * x.element_size()}"))
    array: Array = bits.numpy().view(DTYPES[dtype_name(x.dtype)])
    return array
