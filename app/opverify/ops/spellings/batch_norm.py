"""Batch normalisation's forward pass in TensorFlow, ONNX and PyTorch."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from opverify.errors import InvalidCase
from opverify.numerics.graph import Value, constant
from opverify.ops import batch_norm
from opverify.ops.checks import AnyCase, DataFormat, Epsilon, Fraction, channel_axis, check_rank
from opverify.ops.op import Fault, Inputs
from opverify.ops.spellings.attributes import Pasted, Size, TypeAttr, check_stated, check_type, only, single
from opverify.ops.spellings.spelling import Kernel, Spelling, Values, dropping, optional, renaming, required
from opverify.ops.standardise import FEW_VALUES, RIGHT
from opverify.ops.variations import with_attrs
from opverify.tensors.dtypes import Shape

[BASE] = batch_norm.OPS
FORMS = {"variance": "the variance", "inverse_deviation": "cuDNN's 1/sqrt(variance + epsilon)"}


def _count(shape: Shape, data_format: str) -> int:
    return math.prod(n for axis, n in enumerate(shape) if axis != channel_axis(data_format, len(shape)))


def _bessel(shape: Shape, data_format: str) -> float:
    """The factor in the catalogue's running variance."""
    n = _count(shape, data_format)
    return n / (n - 1) if n > 1 else 1.0


class FusedAttrs(Pasted):
    """What TensorFlow's forward and backward ops share."""

    T: TypeAttr = None
    U: TypeAttr = None
    epsilon: Epsilon = 1e-4
    data_format: DataFormat = "NHWC"
    is_training: bool = True
    reserve_space: Annotated[Literal["variance", "inverse_deviation"], AnyCase] = Field(
        "variance",
        description="Not TensorFlow's. What reserve_space_2 holds in training: the biased variance, "
        "as on a CPU, or 1/sqrt(variance + epsilon), as with cuDNN.",
    )

    @property
    def shared(self) -> dict[str, Any]:
        """The catalogue's attributes."""
        return {"epsilon": self.epsilon, "data_format": self.data_format, "is_training": self.is_training}

    @property
    def other_form(self) -> str:
        return next(form for form in FORMS if form != self.reserve_space)

    def reserved(self, variance: Value) -> Value:
        return (
            variance if self.reserve_space == "variance" else RIGHT.inverse_deviation(variance, self.epsilon)
        )


class ForwardAttrs(FusedAttrs):
    exponential_avg_factor: Fraction = 1.0

    @property
    def activation(self) -> str:
        return "identity"


class ExAttrs(ForwardAttrs):
    num_side_inputs: Size = None
    activation_mode: Annotated[
        Literal["Identity", "Relu"], BeforeValidator(lambda word: str(word).strip().title())
    ] = "Identity"

    @property
    def activation(self) -> str:
        return self.activation_mode


def check_fused(highest_rank: int, attrs: FusedAttrs, inputs: Inputs) -> None:
    check_rank(inputs, "x", 4, highest_rank)
    check_type(attrs, "T", inputs, "x")
    check_type(attrs, "U", inputs, "scale")
    if isinstance(attrs, ExAttrs):
        check_stated(attrs, "num_side_inputs", int("side_input" in inputs), "the number of side inputs given")


def fused(attrs: ForwardAttrs, kernel: Kernel, *, biased: bool = True, **inputs: Value) -> Values:
    factor, shared = attrs.exponential_avg_factor, attrs.shared | {"activation": attrs.activation}
    fresh = {name: x for name, x in inputs.items() if name not in ("mean", "variance")}
    # Where the given statistics are not read, TensorFlow passes empty ones.
    own = kernel(
        shared | {"exponential_avg_factor": factor}, **fresh if attrs.is_training and factor == 1 else inputs
    )
    if not attrs.is_training:
        return {"y": own["y"]}
    batch = own if factor == 1 else kernel(shared, **fresh)
    variance = batch["running_variance"] / (_bessel(inputs["x"].shape, attrs.data_format) if biased else 1.0)
    return {
        "y": own["y"],
        "batch_mean": own["running_mean"],
        "batch_variance": own["running_variance"],
        "reserve_space_1": batch["running_mean"],
        "reserve_space_2": attrs.reserved(variance),
    }


def _fused_faults(attrs: ForwardAttrs, inputs: Inputs, inherited: list[Fault]) -> Iterator[Fault]:
    yield from inherited
    if attrs.is_training:
        yield Fault(
            "reserve_space_convention",
            f"The output reserve_space_2 holds {FORMS[attrs.other_form]}. "
            f"If that is meant, set the attribute reserve_space to {attrs.other_form}.",
            "reserve_space_2, with a variance far from 1",
            with_attrs(fused, reserve_space=attrs.other_form),
        )
        yield Fault(
            "reserve_space_with_bessel",
            "The variance in reserve_space_2 has Bessel's correction, which only batch_variance should have.",
            f"reserve_space_2, with {FEW_VALUES}",
            partial(fused, biased=False),
        )


def _fused(name: str, version: int, extended: bool = False) -> Spelling:
    statistics = ("batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2")
    opaque = ("reserve_space_3",) if version == 3 else ()
    result = "activation_mode(batch norm of x + side_input)" if extended else "the batch norm of x"
    return Spelling(
        name,
        f"y = {result}. In training, batch_mean and batch_variance are the running statistics, the variance "
        "with Bessel's correction, and reserve_space_1 and reserve_space_2 are the batch's own, without "
        "it. Otherwise only y is judged; reserve_space_3 never is.",
        BASE,
        fused,
        ExAttrs if extended else ForwardAttrs,
        (*required("x", "scale", "offset"), *optional("mean", "variance", *["side_input"] * extended)),
        ("y", *statistics, *opaque),
        {"x": (2, 1, 2, 4), "scale": (4,), "offset": (4,)},
        {"activation_mode": "Relu"} if extended else {},
        check=partial(check_fused, 5 if version == 3 else 4),
        faults=_fused_faults,
        opaque=lambda attrs: opaque if attrs.is_training else statistics + opaque,
    )


class OnnxAttrs(Pasted):
    epsilon: Epsilon = 1e-5
    momentum: Fraction = Field(0.9, description="The weight of the given statistics in the running ones.")
    training_mode: bool = False
    spatial: Annotated[int, only(1, "statistics for each position")] = 1


def onnx(attrs: OnnxAttrs, kernel: Kernel, *, biased: bool = True, **inputs: Value) -> Values:
    x, variance = inputs["X"], inputs["input_var"]
    # The catalogue corrects the batch's variance. With the given one scaled alike, the factor divides out.
    bessel = _bessel(x.shape, "NCHW") if biased else 1.0
    own = kernel(
        {
            "is_training": attrs.training_mode,
            "epsilon": single(attrs.epsilon),
            "data_format": "NCHW",
            "exponential_avg_factor": 1 - single(attrs.momentum),
        },
        x=x,
        scale=inputs["scale"],
        offset=inputs["B"],
        mean=inputs["input_mean"],
        variance=variance * bessel if attrs.training_mode else variance,
    )
    if not attrs.training_mode:
        return {"Y": own["y"]}
    return {
        "Y": own["y"],
        "running_mean": own["running_mean"],
        "running_var": own["running_variance"] / bessel,
    }


def _onnx_faults(attrs: OnnxAttrs, inputs: Inputs, inherited: list[Fault]) -> Iterator[Fault]:
    if attrs.training_mode:
        yield Fault(
            "running_variance_with_bessel",
            "The running variance has Bessel's correction n/(n − 1), as in PyTorch and TensorFlow.",
            FEW_VALUES,
            partial(onnx, biased=False),
        )
    reversed_ = "The momentum weighs the batch's statistics, as in PyTorch, instead of the given ones."
    kept = dropping(inherited, "running_variance_without_bessel")
    yield from renaming(kept, "momentum_reversed", "momentum_reversed", reversed_)


class TorchAttrs(Pasted):
    training: bool = False
    momentum: Fraction = Field(0.1, description="The batch's weight in the running statistics.")
    eps: Epsilon = 1e-5
    cudnn_enabled: bool = Field(True, description="Ignored.")


def _check_torch(attrs: TorchAttrs, inputs: Inputs) -> None:
    shape = check_rank(inputs, "input", 2, 5)
    missing = [name for name in ("running_mean", "running_var") if name not in inputs]
    if len(missing) == 1 or (missing and not attrs.training):
        raise InvalidCase(
            f"inputs.{missing[0]}", "is required, unless training is true and both statistics are left out."
        )
    if attrs.training and _count(shape, "NCHW") == 1:
        raise InvalidCase(
            "inputs.input",
            f"has shape {list(shape)}, but training needs more than one value for each channel.",
        )


def torch(attrs: TorchAttrs, kernel: Kernel, **inputs: Value) -> Values:
    x, tracks = inputs["input"], "running_mean" in inputs
    own = kernel(
        {
            "is_training": attrs.training,
            "epsilon": attrs.eps,
            "data_format": "NCHW",
            "exponential_avg_factor": attrs.momentum if tracks else 1.0,
        },
        x=x,
        scale=inputs.get("weight") or constant(1.0).broadcast_to(x.shape[1:2]),
        offset=inputs.get("bias") or constant(0.0).broadcast_to(x.shape[1:2]),
        mean=inputs.get("running_mean"),
        variance=inputs.get("running_var"),
    )
    if not (attrs.training and tracks):
        return {"output": own["y"]}
    updated = {"running_mean": own["running_mean"], "running_var": own["running_variance"]}
    # An empty batch leaves the statistics as they were.
    return {"output": own["y"]} | (updated if x.size else {name: inputs[name] for name in updated})


def _torch_faults(attrs: TorchAttrs, inputs: Inputs, inherited: list[Fault]) -> list[Fault]:
    needs = {"weight": ("scale_", "offset_"), "bias": ("offset_",), "running_var": ("running_",)}
    return dropping(inherited, *(cause for name in needs.keys() - inputs.keys() for cause in needs[name]))


SPELLINGS = [
    _fused("tf.FusedBatchNorm", 1),
    _fused("tf.FusedBatchNormV2", 2),
    _fused("tf.FusedBatchNormV3", 3),
    _fused("tf._FusedBatchNormEx", 3, extended=True),
    Spelling(
        "onnx.BatchNormalization",
        "Y = the batch norm of X over axis 1. In training, running_* = momentum·input_* + (1 − "
        "momentum)·batch, with no Bessel correction.",
        BASE,
        onnx,
        OnnxAttrs,
        required("X", "scale", "B", "input_mean", "input_var"),
        ("Y", "running_mean", "running_var"),
        {"X": (2, 3, 2), **dict.fromkeys(("scale", "B", "input_mean", "input_var"), (3,))},
        {"training_mode": 1},
        check=lambda attrs, inputs: check_rank(inputs, "X", 2, 5),
        faults=_onnx_faults,
        words={"factor": "momentum"},
    ),
    Spelling(
        "torch.batch_norm",
        "torch.nn.functional.batch_norm. In training, the outputs running_mean and running_var are those "
        "inputs after their update.",
        BASE,
        torch,
        TorchAttrs,
        (*required("input"), *optional("running_mean", "running_var", "weight", "bias")),
        ("output", "running_mean", "running_var"),
        {"input": (2, 3, 2), **dict.fromkeys(("running_mean", "running_var", "weight", "bias"), (3,))},
        {"training": True},
        check=_check_torch,
        faults=_torch_faults,
        words={"factor": "momentum", "scale": "weight", "offset": "bias"},
    ),
]
