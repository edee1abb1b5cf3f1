"""Batched matrix products."""

from collections.abc import Iterator

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import broadcast, check_broadcasts_to, check_rank
from opverify.ops.op import Extent, Fault, Input, Inputs, Op, Outputs
from opverify.ops.variations import ignored_inputs, with_input
from opverify.tensors.dtypes import Shape, Spec


class Attrs(StrictModel):
    transpose_a: bool = False
    transpose_b: bool = False


def _matrices(attrs: Attrs, a: Shape, b: Shape) -> tuple[Shape, Shape]:
    """As in NumPy, a vector is a row on the left and a column on the right."""
    return (
        (1, *a) if len(a) == 1 else (*a[:-2], a[-1], a[-2]) if attrs.transpose_a else a,
        (*b, 1) if len(b) == 1 else (*b[:-2], b[-1], b[-2]) if attrs.transpose_b else b,
    )


def _product_shape(attrs: Attrs, a: Shape, b: Shape) -> Shape:
    left, right = _matrices(attrs, a, b)
    return (*broadcast(left[:-2], right[:-2], "b"), *left[-2:-1][: len(a) - 1], *right[-1:][: len(b) - 1])


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    a, b = check_rank(inputs, "a", 1), check_rank(inputs, "b", 1)
    left, right = _matrices(attrs, a, b)
    if left[-1] != right[-2]:
        raise InvalidCase(
            "inputs.b",
            f"has shape {list(b)}, so {right[-2]} rows after any transpose, but a, {list(a)}, has "
            f"{left[-1]} columns.",
        )
    shape = _product_shape(attrs, a, b)
    check_broadcasts_to(inputs, "bias", shape)
    return attrs, {"y": Spec(shape, inputs["a"].dtype)}


def define(attrs: Attrs, a: Value, b: Value, bias: Value | None = None) -> Value:
    shapes = _matrices(attrs, a.shape, b.shape)
    left = (a.mT if attrs.transpose_a and a.ndim > 1 else a).reshape(*shapes[0])
    right = (b.mT if attrs.transpose_b and b.ndim > 1 else b).reshape(*shapes[1])
    y = (left @ right).reshape(*_product_shape(attrs, a.shape, b.shape))
    return f.biased(y, bias, left.shape[-1])


def extent(attrs: Attrs, inputs: Inputs, outputs: Outputs) -> Extent:
    left, right = _matrices(attrs, inputs["a"].shape, inputs["b"].shape)
    batch = Spec(broadcast(left[:-2], right[:-2], "b"), inputs["a"].dtype).size
    # Before it is summed, the gradient of a broadcast operand has the whole batch.
    return Extent(batch * left[-1] * max(left[-2], right[-1]), products=outputs["y"].size * left[-1])


def _first_batch(x: Value) -> Value:
    return x[(slice(1),) * (x.ndim - 2)].broadcast_to(x.shape)


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    yield from ignored_inputs(define, inputs, "bias")
    if "bias" in inputs:
        yield Fault(
            "bias_added_twice",
            "The bias is added twice.",
            "a larger bias",
            with_input(define, lambda x: 2.0 * x, "bias"),
        )
    for name in ("a", "b"):
        if inputs[name].ndim > 2 and inputs[name].size:
            explanation = f"Every batch entry uses the first matrix of {name}."
            yield Fault(
                "batch_stride_ignored",
                explanation,
                "several unlike batch entries",
                with_input(define, _first_batch, name),
            )


OPS = [
    Op(
        "matmul",
        "y = a @ b + bias, after any transposes. Batch dimensions and the bias broadcast.",
        define,
        {"a": (2, 3), "b": (3, 4), "bias": (4,)},
        inputs=(Input("a"), Input("b"), Input("bias", optional=True)),
        attrs=Attrs,
        resolve=resolve,
        faults=faults,
        extent=extent,
    )
]
