"""Attributes as they are pasted from a framework."""

import re
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from opverify.errors import InvalidCase, StrictModel
from opverify.ops.op import Inputs
from opverify.tensors.dtypes import dtype_name


class Pasted(StrictModel):
    @model_validator(mode="before")
    @classmethod
    def _decode(cls, data: Any) -> Any:
        """TensorFlow and ONNX hand out their strings as bytes."""
        if not isinstance(data, Mapping):
            return data
        return {name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in data.items()}


def _tensorflow_dtype(spelling: object) -> str | None:
    return None if spelling is None else dtype_name(re.sub(r"^DT_|^<dtype: '|'>$", "", str(spelling)))


TypeAttr = Annotated[
    str | None, BeforeValidator(_tensorflow_dtype), Field(description="Checked against the inputs' dtype.")
]
Size = Annotated[int | None, Field(description="Checked against the inputs' shapes.")]


def only(accepted: object, feature: str) -> AfterValidator:
    """For an attribute whose other values ask for a feature that no op of the catalogue has."""

    def check(given: object) -> object:
        if given != accepted:
            instead = "Leave it out" if accepted is None else f"Accepted: {accepted}"
            raise ValueError(f"got {reprlib.repr(given)}, but {feature} cannot be verified. {instead}.")
        return given

    return AfterValidator(check)


def check_stated(attrs: StrictModel, name: str, actual: object, source: str) -> None:
    """Checks an optional attribute that repeats what the inputs say."""
    if (stated := getattr(attrs, name)) not in (None, actual):
        raise InvalidCase(f"attrs.{name}", f"got {stated}, but {source} is {actual}.")


def check_type(attrs: StrictModel, name: str, inputs: Inputs, *tensors: str) -> None:
    for tensor in filter(inputs.__contains__, tensors):
        check_stated(attrs, name, inputs[tensor].dtype.name, f"the dtype of {tensor}")


def single(value: float) -> float:
    """An ONNX attribute as a model holds it, even beside float64 tensors."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))
