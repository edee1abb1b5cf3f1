"""Each op of the catalogue as the one PyTorch op that means the same."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from opverify.backend import Call, Unsupported
from opverify_backends import adapter
from opverify_backends.adapter import refuse_if
from opverify_backends.torch.recurrent import rnn
from opverify_backends.torch.tensors import to_tensor

Kernel = Callable[..., Tensor | dict[str, Tensor]]
"""`kernel(call, **inputs)` gives the outputs by name, or just `y`."""


def _channels_second(call: Call, x: Tensor) -> Tensor:
    """A view, so that NHWC reaches PyTorch's channels-last kernels."""
    return x.movedim(-1, 1) if call.attrs.data_format == "NHWC" else x


def _channels_back(call: Call, y: Tensor) -> Tensor:
    return y.movedim(1, -1) if call.attrs.data_format == "NHWC" else y


def _for_rank(name: str, x: Tensor) -> Callable[..., Tensor]:
    refuse_if(not 3 <= x.ndim <= 5, f"its {name} takes one to three spatial axes")
    function: Callable[..., Tensor] = getattr(functional, f"{name}{x.ndim - 2}d")
    return function


def batch_norm(
    call: Call,
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    side_input: Tensor | None = None,
) -> dict[str, Tensor]:
    adapter.require_plain_batch_norm(call)
    attrs, factor = call.attrs, call.attrs.exponential_avg_factor
    ignored = attrs.is_training and factor == 1
    # They are updated in place, and have no gradient.
    running = {
        name: torch.zeros_like(scale) if ignored or given is None else given.detach().clone()
        for name, given in (("running_mean", mean), ("running_variance", variance))
    }
    statistics = running["running_mean"], running["running_variance"]
    try:
        y = functional.batch_norm(
            _channels_second(call, x), *statistics, scale, offset, attrs.is_training, factor, attrs.epsilon
        )
    except ValueError as error:
        raise Unsupported(f"PyTorch refuses it: {error}") from error
    # An empty batch leaves them as they were.
    return {"y": _channels_back(call, y)} | (running if attrs.is_training and x.numel() else {})


def lrn(call: Call, x: Tensor) -> Tensor:
    attrs = call.attrs
    moved = _channels_second(call, x)
    # An even window has its extra channel below in PyTorch, and above here.
    mirrored = [] if attrs.size % 2 else [1]
    rows = (moved.unsqueeze(-1) if x.ndim == 2 else moved).flip(mirrored)
    y = functional.local_response_norm(rows, attrs.size, attrs.alpha * attrs.size, attrs.beta, attrs.bias)
    return _channels_back(call, y.flip(mirrored).reshape(moved.shape))


def reduce(call: Call, x: Tensor) -> Tensor:
    refuse_if(call.attrs.quantization, "its reductions do not requantise")
    kind, axes = adapter.Reduction.of(call)
    if not axes:  # which PyTorch takes to mean all
        x, axes = x.unsqueeze(0), (0,)
    name = {"max": "amax", "min": "amin"}.get(kind, kind)
    y: Tensor = x.sum(axes, dtype=x.dtype) if kind == "sum" else getattr(x, name)(axes)
    return y.reshape(call.outputs["y"].shape)


def matmul(call: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    a = a.mT if call.attrs.transpose_a and a.ndim > 1 else a
    b = b.mT if call.attrs.transpose_b and b.ndim > 1 else b
    if bias is None:
        return a @ b
    if a.ndim == b.ndim == 2:
        return torch.addmm(bias, a, b)
    if a.ndim == b.ndim == 3 and len(a) == len(b):
        return torch.baddbmm(bias, a, b)
    refuse_if(b.ndim != 2 or bias.shape != b.shape[1:], "it has no op that adds a bias to these shapes")
    return functional.linear(a, b.mT, bias)


def conv(call: Call, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    attrs, x = call.attrs, _channels_second(call, x)
    even = [min(pair) for pair in attrs.padding]
    # PyTorch's own "same" pads the odd cells beforehand too.
    if any(odd := [width - min(pair) for pair in reversed(attrs.padding) for width in pair]):
        x = functional.pad(x, odd)
    y = _for_rank("conv", x)(x, w, bias, attrs.strides, even, attrs.dilations, attrs.groups)
    return _channels_back(call, y)


def pool(call: Call, x: Tensor) -> Tensor:
    attrs = call.attrs
    for (before, after), window in zip(attrs.padding, attrs.window, strict=True):
        refuse_if(before != after or 2 * before > window, "its pools pad evenly, by half a window at most")
    options = {"count_include_pad": attrs.count_include_pad} if call.op == "avg_pool" else {}
    padding = [before for before, _ in attrs.padding]
    y = _for_rank(call.op, x)(
        _channels_second(call, x), attrs.window, attrs.strides, padding, ceil_mode=attrs.ceil_mode, **options
    )
    return _channels_back(call, y)


def layer_norm(call: Call, x: Tensor, scale: Tensor | None = None, offset: Tensor | None = None) -> Tensor:
    return functional.layer_norm(x, x.shape[call.attrs.axis :], scale, offset, call.attrs.epsilon)


def rms_norm(call: Call, x: Tensor, scale: Tensor | None = None) -> Tensor:
    return functional.rms_norm(x, list(x.shape[call.attrs.axis :]), scale, call.attrs.epsilon)


def group_norm(call: Call, x: Tensor, scale: Tensor | None = None, offset: Tensor | None = None) -> Tensor:
    y = torch.group_norm(_channels_second(call, x), call.attrs.groups, scale, offset, call.attrs.epsilon)
    return _channels_back(call, y)


def attention(call: Call, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    attrs, triangle = call.attrs, adapter.causal_mask(call)
    flagged = attrs.causal and triangle is None
    if triangle is not None:
        seen = to_tensor(triangle, str(q.device))
        hidden = False if mask is None or mask.dtype == torch.bool else -torch.inf
        mask = seen if mask is None else torch.where(seen, mask, hidden)
    if mask is not None:
        mask = mask.expand(*q.shape[:3], k.shape[2])
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=flagged, scale=attrs.scale, enable_gqa=q.shape[1] != k.shape[1]
    )


def cross_entropy(call: Call, logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels.long(), **call.attrs.model_dump())


def cast(call: Call, x: Tensor) -> Tensor:
    adapter.require_defined_cast(call)
    return x.to(getattr(torch, call.attrs.dtype))


def _elementwise(function: Callable[..., Tensor]) -> Kernel:
    return lambda call, **inputs: function(*inputs.values())


_IN_TORCH = "relu sigmoid tanh exp expm1 log log1p sqrt rsqrt erf abs neg add sub mul div pow maximum minimum"

KERNELS: dict[str, Kernel] = {
    "batch_norm": batch_norm,
    "lrn": lrn,
    **dict.fromkeys(adapter.REDUCTIONS, reduce),
    "rnn": rnn,
    "matmul": matmul,
    "conv": conv,
    "avg_pool": pool,
    "max_pool": pool,
    "softmax": lambda call, x: x.softmax(call.attrs.axis),
    "log_softmax": lambda call, x: x.log_softmax(call.attrs.axis),
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "group_norm": group_norm,
    "attention": attention,
    "cross_entropy": cross_entropy,
    "cumsum": lambda call, x: x.cumsum(call.attrs.axis, dtype=x.dtype),
    "gelu": lambda call, x: functional.gelu(x, approximate=call.attrs.approximate),
    "silu": _elementwise(functional.silu),
    "softplus": _elementwise(functional.softplus),
    **{name: _elementwise(getattr(torch, name)) for name in _IN_TORCH.split()},
    "reshape": lambda call, x: x.reshape(call.attrs.shape),
    "transpose": lambda call, x: x.permute(call.attrs.perm),
    "cast": cast,
}

OWN_DTYPE = dict.fromkeys(("batch_norm", "layer_norm", "group_norm"), ("x", "side_input"))
"""Inputs whose dtype may differ from the others': PyTorch has kernels for 16-bit x beside float32."""

WIDENED = {*adapter.REDUCTIONS, "rms_norm", "gelu", "silu", "softplus"}
"""Ops that are one kernel each way, in float32 throughout. The others round intermediates on some path."""
