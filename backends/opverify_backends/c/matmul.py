"""Matrix products, with broadcast batches and their gradients."""

import math

import numpy as np

from opverify.backend import Call
from opverify.tensors.dtypes import Array, Shape
from opverify_backends.c.kernels import Kernels, Tensors
from opverify_backends.c.reduce import sum_over


def run(kernels: Kernels, call: Call) -> tuple[Tensors, Tensors]:
    a, b, bias = kernels.wide(call.inputs["a"]), kernels.wide(call.inputs["b"]), call.inputs.get("bias")
    # From here on a transposed operand is a view, and a vector is a matrix.
    flip_a, flip_b = call.attrs.transpose_a and a.ndim > 1, call.attrs.transpose_b and b.ndim > 1
    a = a[None] if a.ndim == 1 else a.mT if flip_a else a
    b = b[:, None] if b.ndim == 1 else b.mT if flip_b else b
    if b.ndim == 2 and not flip_a:
        a = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    with kernels.blas:
        y = add_product(kernels, a, b, kernels.filled(call.outputs["y"].shape, bias).reshape(shape))
        if not call.grad_outputs:
            return {"y": y}, {}
        upstream = kernels.wide(call.grad_outputs["y"])
        dy = upstream.reshape(shape)
        da = product(kernels, b, dy.mT, a.mT.shape) if flip_a else product(kernels, dy, b.mT, a.shape)
        db = product(kernels, dy.mT, a, b.mT.shape) if flip_b else product(kernels, a.mT, dy, b.shape)
    dbias = None if bias is None else sum_over(kernels, upstream, _broadcast_axes(bias.shape, upstream.shape))
    return {"y": y}, {"a": da, "b": db, "bias": dbias}


def product(kernels: Kernels, a: Array, b: Array, shape: Shape) -> Array:
    return add_product(kernels, a, b, kernels.filled(shape))


def add_product(kernels: Kernels, a: Array, b: Array, c: Array) -> Array:
    """`c += a @ b`, summed over the batch axes that `c` lacks. `a` and `b` may be transposed views."""
    if not (a.size and b.size):
        return c
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    pairs = np.empty((*batch, 2), np.int64)
    for side, x in enumerate((a, b)):
        pairs[..., side] = np.arange(math.prod(x.shape[:-2])).reshape(x.shape[:-2])
    summed = _broadcast_axes(c.shape[:-2], batch)
    pairs = pairs.transpose(*(k for k in range(len(batch)) if k not in summed), *summed, len(batch)).copy()
    outputs = math.prod(c.shape[:-2])
    flips = [not x.flags.c_contiguous for x in (a, b)]
    stored = [x.mT if flip else x for x, flip in zip((a, b), flips, strict=True)]
    kernels(
        "matmul", *stored, c, pairs, outputs, math.prod(batch) // outputs, *c.shape[-2:], a.shape[-1], *flips
    )
    return c


def _broadcast_axes(shape: Shape, whole: Shape) -> tuple[int, ...]:
    padded = (1,) * (len(whole) - len(shape)) + shape
    return tuple(axis for axis, n in enumerate(padded) if n != whole[axis])
