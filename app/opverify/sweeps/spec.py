"""What a user may ask of a sweep."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from opverify import ops
from opverify.errors import InvalidCase, Request, StrictModel, parse, unknown_name
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import dtype_name

CASES_PER_DTYPE = 100
MAX_CASES = 100_000
MAX_LENGTH = 2**31
MAX_OPTIONS = 256

Length = Annotated[int, Field(ge=0, le=MAX_LENGTH)]
OneOrMany = BeforeValidator(lambda given: given if isinstance(given, list | tuple | set) else [given])
Names = Annotated[tuple[str, ...], OneOrMany]


class Size(StrictModel):
    """The lengths that an axis may have. A bare number pins it, and null leaves it free."""

    min: Length = 0
    max: Length = MAX_LENGTH
    multiple_of: int = Field(1, ge=1, le=MAX_LENGTH)
    one_of: tuple[Length, ...] | None = Field(None, min_length=1, max_length=MAX_OPTIONS)

    @model_validator(mode="after")
    def _refuse_empty_choice(self) -> Self:
        if not any(map(self.allows, self.one_of or [self.max - self.max % self.multiple_of])):
            raise ValueError("allows no length at all.")
        return self

    def some(self) -> tuple[int, ...]:
        """The first few lengths above 0."""
        least = max(self.min, 1)
        lengths = self.one_of or range(least + -least % self.multiple_of, self.max + 1, self.multiple_of)[:3]
        return tuple(filter(self.allows, lengths)) or (0,)

    def allows(self, length: int) -> bool:
        listed = self.one_of is None or length in self.one_of
        return listed and self.min <= length <= self.max and length % self.multiple_of == 0


def _as_size(given: Any) -> Any:
    return {} if given is None else given if isinstance(given, Mapping | Size) else {"one_of": [given]}


class Range(StrictModel):
    """The values that an input may have, ends included. A bare pair is [low, high]."""

    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _refuse_empty_range(self) -> Self:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError(f"has low {self.low} above high {self.high}.")
        return self


def _as_range(given: Any) -> Any:
    is_pair = isinstance(given, list | tuple) and len(given) == 2
    return {"low": given[0], "high": given[1]} if is_pair else given


def _plain(value: Any) -> Any:
    """A spec is stored as JSON, but Python callers give NumPy's numbers and their framework's dtypes."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else _spelling(value)


def _spelling(value: Any) -> str:
    return value.__name__ if isinstance(value, type) else str(value)


def _sweepable(name: str) -> str:
    try:
        op = ops.find(name)
    except InvalidCase as refusal:
        raise ValueError(refusal.message) from None
    if op.spells:
        raise ValueError(
            f"got {op.name}, a spelling, which cannot be swept. Sweep {op.spells}, which it runs as."
        )
    return op.name


class SweepSpec(Request):
    """Which cases to try. All but `op` is optional, and whatever is left free is varied."""

    op: Annotated[str, AfterValidator(_sweepable)]
    dtypes: Annotated[
        tuple[Annotated[str, BeforeValidator(lambda given: dtype_name(_spelling(given)))], ...],
        OneOrMany,
        AfterValidator(lambda names: tuple(dict.fromkeys(names))),
    ] = Field(("float32", "float16", "bfloat16"), min_length=1, description="Of the first input.")
    seed: int = Field(0, ge=0, lt=2**63)
    max_cases: int | None = Field(
        None,
        ge=1,
        le=MAX_CASES,
        description=f"The budget, shared evenly among the dtypes. Default: {CASES_PER_DTYPE} for each dtype.",
    )
    max_failures: int = Field(
        3, ge=1, le=100, description="The sweep ends once every kernel has failed in this many ways."
    )
    attrs: Annotated[dict[str, Any], AfterValidator(_plain)] = Field(
        {}, description='Each is pinned to a value, or restricted to {"one_of": [...]}.'
    )
    default_attrs: Names = Field((), description="Attributes that stay at their defaults, unless in `attrs`.")
    shapes: dict[
        str, Annotated[tuple[Annotated[Size, BeforeValidator(_as_size)], ...], Field(max_length=16)]
    ] = Field({}, description="For an input, a size for each of its axes. The other inputs follow.")
    values: dict[str, Annotated[Range, BeforeValidator(_as_range)]] = Field(
        {}, description="For a numeric input, the range of its values."
    )
    optional_inputs: Names | None = Field(
        None, description="The optional inputs that may be given. Default: all of them."
    )
    required_inputs: Names = Field((), description="Optional inputs that are always given.")
    non_finite: bool = Field(True, description="Whether NaN and infinity are drawn.")
    empty: bool = Field(True, description="Whether empty tensors are drawn.")
    gradients: bool = Field(True, description="Whether float cases ask for gradients.")
    precision: Precision = Field(
        Precision(), description="The rounding that the user's own kernel admits to."
    )
    shrink: bool = Field(True, description="Whether failures are reduced to small cases.")

    @model_validator(mode="after")
    def _refuse_unknown_names(self) -> Self:
        op = ops.find(self.op)
        fields, inputs = op.attrs.model_fields, [entry.name for entry in op.inputs]
        for field in ("attrs", "default_attrs"):
            for name in getattr(self, field):
                if name not in fields:
                    raise InvalidCase(f"{field}.{name}", unknown_name(name, fields, "attribute"))
        for name in self.default_attrs:
            if fields[name].is_required() and name not in self.attrs:
                raise InvalidCase(f"attrs.{name}", f"is required: {self.op} has no default for it.")
        for name in self.attrs:
            if (
                not isinstance(options := self.attr_options(name), list)
                or not 0 < len(options) <= MAX_OPTIONS
            ):
                raise InvalidCase(f"attrs.{name}.one_of", f"must be a list of 1 to {MAX_OPTIONS} values.")
            for option in options:
                self.parse_attr(name, option)
        for field in ("shapes", "values", "optional_inputs", "required_inputs"):
            for name in getattr(self, field) or ():
                if not any(spelling in inputs for spelling in spellings(name)):
                    raise InvalidCase(f"{field}.{name}", unknown_name(name, inputs, "input"))
        return self

    @property
    def budget(self) -> int:
        """Cases are numbered below this. The runs that confirm or shrink a failure are not counted."""
        return self.max_cases or CASES_PER_DTYPE * len(self.dtypes)

    def attr_options(self, name: str) -> Any:
        """The list of values that `attrs` allows for one of its attributes."""
        given = self.attrs[name]
        return given["one_of"] if isinstance(given, dict) and given.keys() == {"one_of"} else [given]

    def attr_default(self, name: str) -> Any:
        return ops.find(self.op).attrs.model_fields[name].default

    def parse_attr(self, name: str, value: Any) -> Any:
        """One attribute in its canonical spelling."""
        return getattr(parse(_attribute(self.op, name), {name: value}, "attrs"), name)


@cache
def _attribute(op: str, name: str) -> type[StrictModel]:
    field = ops.find(op).attrs.model_fields[name]
    fields: dict[str, Any] = {name: (field.annotation, field)}
    return create_model(name, __base__=StrictModel, **fields)


def spellings(name: str) -> tuple[str, ...]:
    """The names that stand for an input: `bias_ih_l1_reverse` is also a `bias_ih_l{k}`."""
    general = re.sub(r"_l\d+", "_l{k}", name)
    return name, general, general.removesuffix("_reverse")
