"""XNNPACK's reductions and global pools, with the arguments of its subgraph API."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from opverify.errors import InvalidCase
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops import reduce
from opverify.ops.checks import AnyCase, OneOrMany, check_rank
from opverify.ops.op import Fault, Input, Inputs
from opverify.ops.spellings.attributes import Pasted, Size, check_stated
from opverify.ops.spellings.spelling import Kernel, Spelling, Values
from opverify.ops.variations import differentiated_as, with_attrs
from opverify.tensors.dtypes import is_float

BASES = {op.name: op for op in reduce.OPS}
KEEP_DIMS = 0x40
INPUTS = (Input("input", kind="number"),)


def _flags(given: Any) -> Any:
    return {"XNN_FLAG_KEEP_DIMS": KEEP_DIMS, "0X40": KEEP_DIMS, "64": KEEP_DIMS}.get(
        str(given).upper(), given
    )


def _bound(unbounded: float, given: float | None) -> float | None:
    if given is not None and given != unbounded and not math.isfinite(given):
        raise ValueError(f"got {given}. Accepted: a finite number, or {unbounded} for no bound.")
    return None if given == unbounded else given


Bound = Annotated[
    float | None, Field(allow_inf_nan=True, description="A real value, also with quantization.")
]


class Attrs(Pasted):
    flags: Annotated[Literal[0, 64], BeforeValidator(_flags)] = Field(
        0, description="0, or XNN_FLAG_KEEP_DIMS by its name or its value."
    )
    quantization: reduce.Quantization | None = None

    @property
    def shared(self) -> dict[str, Any]:
        """The catalogue's attributes."""
        return {"keepdims": bool(self.flags), "quantization": self.quantization}


class ReduceAttrs(Attrs):
    reduce_operator: Annotated[
        Literal["sum", "mean", "max", "min", "sum_squared", "mean_squared"],
        BeforeValidator(lambda word: str(word).removeprefix("xnn_reduce_")),
        AnyCase,
    ] = Field(description="With or without the prefix xnn_reduce_.")
    reduction_axes: Annotated[tuple[int, ...], OneOrMany]
    num_reduction_axes: Size = None

    @property
    def kind(self) -> str:
        return self.reduce_operator.removesuffix("_squared")

    @property
    def squares(self) -> bool:
        return self.kind != self.reduce_operator


class PoolAttrs(Attrs):
    output_min: Annotated[Bound, AfterValidator(partial(_bound, -math.inf))] = None
    output_max: Annotated[Bound, AfterValidator(partial(_bound, math.inf))] = None
    pooling_dims: int | None = Field(
        None,
        ge=1,
        le=2,
        description="The 1d or 2d of the function's name: how many axes before the channels are pooled. "
        "Default: 2 from rank 4 on, else 1.",
    )

    def pooled(self, ndim: int) -> int:
        return self.pooling_dims or (2 if ndim > 3 else 1)


def _check_quantised(attrs: Attrs, inputs: Inputs) -> None:
    if not is_float(dtype := inputs["input"].dtype) and attrs.quantization is None:
        raise InvalidCase("attrs.quantization", f"is required, as input is {dtype}.")


def _check_reduce(attrs: ReduceAttrs, inputs: Inputs) -> None:
    _check_quantised(attrs, inputs)
    check_stated(attrs, "num_reduction_axes", len(attrs.reduction_axes), "the length of reduction_axes")
    if attrs.squares and attrs.quantization:
        raise InvalidCase(
            "attrs.reduce_operator", f"got {attrs.reduce_operator}, which has no quantised form."
        )


def static_reduce(attrs: ReduceAttrs, kernel: Kernel, input: Value) -> Values:
    shared = attrs.shared | {"kind": attrs.kind, "axes": attrs.reduction_axes}
    return {"output": kernel(shared, x=f.square(input) if attrs.squares else input)["y"]}


def _reduce_faults(attrs: ReduceAttrs, inputs: Inputs, inherited: list[Fault]) -> Iterator[Fault]:
    yield from inherited
    if attrs.squares:
        plain = with_attrs(static_reduce, reduce_operator=attrs.kind)
        yield Fault("squares_omitted", "The values are not squared.", "values other than 0 and 1", plain)


def _reduce_unsupported(attrs: ReduceAttrs, inputs: Inputs) -> str | None:
    if attrs.squares and (dtype := inputs["input"].dtype).itemsize < 4:
        return f"backends reduce squares that are computed beforehand, and those may not fit in {dtype}."
    return None


def _check_pool(attrs: PoolAttrs, inputs: Inputs) -> None:
    _check_quantised(attrs, inputs)
    check_rank(inputs, "input", (attrs.pooling_dims or 1) + 1)
    if attrs.output_min is not None and attrs.output_max is not None and attrs.output_min > attrs.output_max:
        raise InvalidCase("attrs.output_min", f"got {attrs.output_min}, which is above output_max.")


def _at_least(y: Value, bound: float) -> Value:
    """Past the bound, the relu adds nothing but the noise of a value that is within rounding of it."""
    inside = f.relu(y - bound)
    return differentiated_as(f.where(y > bound, y, inside + bound), inside)


def _clamped(attrs: PoolAttrs, y: Value) -> Value:
    def stored(bound: float) -> float:
        if (q := attrs.quantization) is None:
            return bound
        return float(round(min(max(bound / q.output_scale + q.output_zero_point, -256), 256)))

    if attrs.output_min is not None:
        y = _at_least(y, stored(attrs.output_min))
    return y if attrs.output_max is None else -_at_least(y * -1.0, -stored(attrs.output_max))


def pool(attrs: PoolAttrs, kernel: Kernel, input: Value) -> Values:
    pooled = attrs.pooled(input.ndim)
    batch, image = input.shape[: -pooled - 1], input.shape[-pooled - 1 :]
    y = kernel(attrs.shared, x=input.reshape(math.prod(batch), *image))["y"]
    return {"output": _clamped(attrs, y.reshape(*batch, *y.shape[1:]))}


def _pool_faults(attrs: PoolAttrs, inputs: Inputs, inherited: list[Fault]) -> Iterator[Fault]:
    bounds = [name for name in ("output_min", "output_max") if getattr(attrs, name) is not None]
    for names in [bounds, *([name] for name in bounds)] if len(bounds) == 2 else [bounds] * len(bounds):
        explanation = f"The result is not clamped to {' and '.join(names)}."
        yield Fault(
            "clamp_omitted",
            explanation,
            "results beyond the bounds",
            with_attrs(pool, **dict.fromkeys(names)),
        )
    yield from inherited


def _pool(name: str, base: str, kind: str) -> Spelling:
    return Spelling(
        name,
        f"output = the {kind} of input over the one or two axes before its last, clamped to output_min and "
        "output_max.",
        BASES[base],
        pool,
        PoolAttrs,
        INPUTS,
        ("output",),
        {"input": (1, 2, 3, 2)},
        {"output_min": 0.0, "output_max": 6.0},
        check=_check_pool,
        faults=_pool_faults,
    )


SPELLINGS = [
    Spelling(
        "xnn.static_reduce",
        "output = the sum, mean, max or min of input, or the sum or mean of its squares, over "
        "reduction_axes.",
        BASES["reduce"],
        static_reduce,
        ReduceAttrs,
        INPUTS,
        ("output",),
        {"input": (3, 4)},
        {"reduce_operator": "xnn_reduce_mean", "reduction_axes": [1]},
        check=_check_reduce,
        faults=_reduce_faults,
        words={"axes": "reduction_axes"},
        unsupported=_reduce_unsupported,
    ),
    _pool("xnn.global_average_pooling", "global_avg_pool", "mean"),
    _pool("xnn.global_sum_pooling", "global_sum_pool", "sum"),
]
