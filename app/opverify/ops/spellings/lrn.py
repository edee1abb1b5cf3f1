"""Local response normalisation in TensorFlow, ONNX and PyTorch."""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic import Field

from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops import lrn
from opverify.ops.checks import Count, check_rank, check_shapes
from opverify.ops.op import Define, Fault, Inputs
from opverify.ops.spellings.attributes import Pasted, TypeAttr, check_type, single
from opverify.ops.spellings.backward import agrees, as_given, differentiate, reading_saved
from opverify.ops.spellings.spelling import Kernel, Spelling, Values, dropping, optional, renaming, required
from opverify.ops.variations import only_output, without

[BASE] = lrn.OPS


class TensorFlowAttrs(Pasted):
    T: TypeAttr = None
    depth_radius: int = Field(5, ge=0, lt=2**30)
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    @property
    def shared(self) -> dict[str, Any]:
        """The catalogue's attributes."""
        return {"size": 2 * self.depth_radius + 1, "bias": self.bias, "alpha": self.alpha, "beta": self.beta}


def _check_tensorflow(image: str, attrs: TensorFlowAttrs, inputs: Inputs) -> None:
    check_shapes(inputs, dict.fromkeys(inputs, check_rank(inputs, image, 4, 4)), f"the shape of {image}")
    check_type(attrs, "T", inputs, *inputs)


def tensorflow(attrs: TensorFlowAttrs, kernel: Kernel, input: Value) -> Values:
    return {"output": kernel(attrs.shared, x=input)["y"]}


def gradient(
    attrs: TensorFlowAttrs,
    kernel: Kernel,
    input_grads: Value,
    input_image: Value,
    output_image: Value | None = None,
) -> Values:
    forward = partial(kernel, attrs.shared, saved_y=output_image)
    return {"output": differentiate(forward, {"y": input_grads}, x=input_image)["x"]}


def _reading_output(define: Define, attrs: lrn.Attrs, x: Value, saved_y: Value | None = None) -> Value:
    """The term through the window takes the saved output in place of x·factor."""
    if saved_y is None:
        return only_output(define(attrs, x=x))

    def scaled(x: Value, factor: Value) -> Value:
        y = as_given(saved_y, f.stored(x * factor), f.stored(x * factor))
        return f.with_gradient(y, [x, factor], lambda g, saved: [g * saved(factor), g * (y / factor)])

    return only_output(define(attrs, x=x, scaled=scaled))


def _gradient_unsupported(attrs: TensorFlowAttrs, inputs: Inputs) -> str | None:
    def forward(x: Value) -> Value:
        return f.stored(lrn.define(lrn.Attrs(**attrs.shared), x))

    if "output_image" not in inputs or agrees(inputs["output_image"], forward, inputs["input_image"]):
        return None
    return (
        "backends take the output from input_image, and output_image is not its LRN within rounding. "
        "Check the attributes, or leave output_image out."
    )


def _tensorflow_faults(attrs: TensorFlowAttrs, inputs: Inputs, inherited: list[Fault]) -> list[Fault]:
    return dropping(inherited, "radius_for_size")


def _gradient_faults(attrs: TensorFlowAttrs, inputs: Inputs, inherited: list[Fault]) -> Iterator[Fault]:
    yield from _tensorflow_faults(attrs, inputs, inherited)
    if _gradient_unsupported(attrs, inputs):
        yield Fault(
            "saved_values_ignored",
            "The output is recomputed from input_image, and output_image, which differs from it, is ignored.",
            "an output_image far from the LRN of input_image",
            without(gradient, "output_image"),
        )


class DividedAttrs(Pasted):
    size: Count
    alpha: float = Field(1e-4, description="Divided by size.")
    beta: float = 0.75

    def shared(self, bias: float) -> dict[str, Any]:
        """The catalogue's attributes."""
        alpha = self.alpha / self.size
        return {"size": self.size, "bias": bias, "alpha": alpha, "beta": self.beta, "data_format": "NCHW"}


class OnnxAttrs(DividedAttrs):
    bias: float = 1.0


class TorchAttrs(DividedAttrs):
    k: float = 1.0


def onnx(attrs: OnnxAttrs, kernel: Kernel, X: Value) -> Values:
    stored = attrs.changed(alpha=single(attrs.alpha), beta=single(attrs.beta))
    return {"Y": kernel(stored.shared(single(attrs.bias)), x=X)["y"]}


def torch(attrs: TorchAttrs, kernel: Kernel, input: Value) -> Values:
    def mirrored(x: Value) -> Value:
        return x if attrs.size % 2 else f.flip(x, 1)

    return {"output": mirrored(kernel(attrs.shared(attrs.k), x=mirrored(input))["y"])}


def _divided_faults(attrs: DividedAttrs, inputs: Inputs, inherited: list[Fault]) -> list[Fault]:
    twice = renaming(
        inherited,
        "alpha_divided_by_size",
        "alpha_divided_twice",
        "Alpha is divided by the window's size twice.",
    )
    explanation = (
        "Alpha is taken as it is given, as in TensorFlow, instead of being divided by the window's size."
    )
    return renaming(twice, "alpha_times_size", "alpha_not_divided_by_size", explanation)


def _torch_faults(attrs: TorchAttrs, inputs: Inputs, inherited: list[Fault]) -> list[Fault]:
    faults = _divided_faults(attrs, inputs, inherited)
    if attrs.size % 2:
        return faults
    above = "The even window's extra channel is above the centre, as in ONNX and cuDNN, not below."
    return [
        dataclasses.replace(
            fault, explanation=re.sub(r"c − (\d+) to c \+ (\d+)", r"c − \2 to c + \1", fault.explanation)
        )
        for fault in renaming(faults, "even_window_mirrored", "even_window_mirrored", above)
    ]


SPELLINGS = [
    Spelling(
        "tf.LRN",
        "output = input/(bias + alpha·Σ input²)^beta, over depth_radius channels to each side along the "
        "last axis.",
        BASE,
        tensorflow,
        TensorFlowAttrs,
        required("input"),
        ("output",),
        {"input": (1, 1, 2, 7)},
        {"depth_radius": 2},
        check=partial(_check_tensorflow, "input"),
        faults=_tensorflow_faults,
    ),
    Spelling(
        "tf.LRNGrad",
        "The gradient of tf.LRN, whose term through the window reads output_image. That may be left out.",
        reading_saved(BASE, _reading_output),
        gradient,
        TensorFlowAttrs,
        (*required("input_grads", "input_image"), *optional("output_image")),
        ("output",),
        {"input_grads": (1, 1, 2, 7), "input_image": (1, 1, 2, 7)},
        {"depth_radius": 2},
        check=partial(_check_tensorflow, "input_image"),
        faults=_gradient_faults,
        backward=True,
        unsupported=_gradient_unsupported,
    ),
    Spelling(
        "onnx.LRN",
        "Y = X/(bias + alpha/size·ΣX²)^beta, over size channels along axis 1. An even window's extra one "
        "is above.",
        BASE,
        onnx,
        OnnxAttrs,
        required("X"),
        ("Y",),
        {"X": (1, 7, 1, 2)},
        {"size": 3, "alpha": 1.0},
        faults=_divided_faults,
    ),
    Spelling(
        "torch.local_response_norm",
        "output = input/(k + alpha/size·Σ input²)^beta, over size channels along axis 1. An even window's "
        "extra one is below.",
        BASE,
        torch,
        TorchAttrs,
        required("input"),
        ("output",),
        {"input": (1, 7, 2)},
        {"size": 4, "alpha": 1.0},
        check=lambda attrs, inputs: check_rank(inputs, "input", 3, 5),
        faults=_torch_faults,
        words={"bias": "constant k"},
    ),
]
