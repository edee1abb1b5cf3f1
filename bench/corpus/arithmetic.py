"""Runs float32 PyTorch code, autograd included, as a kernel with other rounding and summation would."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
Rounder = Callable[[Tensor], Tensor]
_NUMPY = {torch.float32: np.float32, torch.float16: np.float16, torch.bfloat16: ml_dtypes.bfloat16}


def through(dtype: torch.dtype) -> Rounder:
    return lambda x: x.to(dtype).to(x.dtype)


def to_digits(digits: int, truncate: bool = False) -> Rounder:
    """Keeps `digits` bits of a float32's significand, and all of its range."""
    dropped = 24 - digits

    def rounder(x: Tensor) -> Tensor:
        if not dropped:
            return x
        bits = x.view(torch.int32)
        if not truncate:
            bits = bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)
        return torch.where(x.isnan(), x, (bits >> dropped << dropped).view(torch.float32))

    return rounder


@dataclass(frozen=True)
class Summation:
    """Blocks of terms are summed in float32, and then added one by one to an accumulator."""

    block: int | None = 1
    """None makes one block of all the terms, so that the accumulator rounds once."""
    accumulator: torch.dtype = torch.float32
    drops_remainder: bool = False

    def _kept(self, terms: int) -> int:
        block = self.block or terms
        return terms - terms % block if self.drops_remainder and terms > block else terms

    def _scan(self, x: Tensor) -> Tensor:
        # PyTorch's own cumsum carries float64 on the CPU.
        with np.errstate(all="ignore"):
            sums = np.add.accumulate(x.numpy(force=True).astype(_NUMPY[self.accumulator]), axis=-1)
        return torch.from_numpy(sums.astype(np.float32))

    def _blocks(self, x: Tensor) -> Tensor:
        block = self.block or x.shape[-1]
        return torch.nn.functional.pad(x, (0, -x.shape[-1] % block)).unflatten(-1, (-1, block))

    def sum(self, x: Tensor, dims: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
        axes = sorted(d % x.ndim for d in dims) if dims else list(range(x.ndim))
        if not axes or not x.numel():
            return x.sum(dims, keepdim)
        rows = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
        total = self._scan(self._blocks(rows[..., : self._kept(rows.shape[-1])]).sum(-1))[..., -1].clone()
        return total.reshape([1 if d in axes else n for d, n in enumerate(x.shape)]) if keepdim else total

    def cumsum(self, x: Tensor, dim: int) -> Tensor:
        within = self._blocks(x.movedim(dim, -1)).cumsum(-1)
        carried = torch.nn.functional.pad(self._scan(within[..., -1])[..., :-1], (1, 0))
        return (within + carried[..., None]).flatten(-2)[..., : x.shape[dim]].movedim(-1, dim).contiguous()

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        total = a.new_zeros((*a.shape[:-1], b.shape[-1]), dtype=self.accumulator)
        terms = self._kept(a.shape[-1])
        blocks = zip(
            a[..., :terms].split(self.block or terms, -1),
            b[..., :terms, :].split(self.block or terms, -2),
            strict=True,
        )
        for left, right in blocks:
            total = (total + left @ right).to(self.accumulator)
        return total.float()


class Arithmetic(TorchDispatchMode):
    """Rounds each result with `step` and each matrix operand with `operands`, and sums by `summation`."""

    def __init__(
        self, step: Rounder | None = None, summation: Summation | None = None, operands: Rounder | None = None
    ) -> None:
        super().__init__()
        self.step, self.summation, self.operands = step, summation, operands

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._compute(func, args, kwargs or {})
        is_new = not (func.is_view or func._schema.is_mutable)
        if self.step and is_new and isinstance(result, Tensor) and result.dtype == torch.float32:
            return self.step(result)
        return result

    def _compute(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        op = func.overloadpacket
        if op in (aten.mm, aten.bmm):
            operands = map(self.operands, args) if self.operands else args
            return (self.summation.matmul if self.summation else func)(*operands)
        if self.summation and op in (aten.sum, aten.mean, aten.cumsum) and args[0].dtype == torch.float32:
            if op is aten.cumsum:
                return self.summation.cumsum(*args)
            total = self.summation.sum(*args)
            return total if op is aten.sum else total / (args[0].numel() // total.numel())
        return func(*args, **kwargs)


class _Backward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, value: Tensor, rule: Callable[[Tensor], Sequence[Tensor]], *sources: Tensor
    ) -> Tensor:
        ctx.rule = rule
        return value.clone()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.rule(dy)


def with_gradients(
    value: Tensor, sources: Sequence[Tensor], rule: Callable[[Tensor], Sequence[Tensor]]
) -> Tensor:
    """`value`, with `rule` giving the gradients of `sources` from the upstream gradient."""
    return _Backward.apply(value.detach(), rule, *sources)


def with_gradient(value: Tensor, source: Tensor, rule: Callable[[Tensor], Tensor]) -> Tensor:
    return with_gradients(value, [source], lambda dy: [rule(dy)])


def differentiated_as(value: Tensor, surrogate: Tensor) -> Tensor:
    """`value`, with the backward pass of `surrogate`."""
    return with_gradient(value, surrogate, lambda dy: dy)


def roundoff(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2


def digits(dtype: torch.dtype) -> int:
    return round(-math.log2(roundoff(dtype)))
