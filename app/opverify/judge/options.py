"""What a user may ask of the judge."""

from typing import Self

from pydantic import Field, model_validator

from opverify.errors import StrictModel

BLIND_SPOT_WORK = 200_000
"""Blind spots are looked for, unasked, in cases of up to this much work (see `opverify.ops.cost`)."""


class Tolerance(StrictModel):
    """The user's own rule: an error of `atol + rtol·|expected|` plus `ulp` steps of the dtype passes."""

    atol: float = Field(0.0, ge=0)
    rtol: float = Field(0.0, ge=0)
    ulp: float = Field(0.0, ge=0)

    @model_validator(mode="after")
    def _refuse_empty_rule(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("is empty. Give at least one of atol, rtol and ulp.")
        return self


class Options(StrictModel):
    blind_spots: bool | None = Field(
        None, description="Whether to list the known faults that would have passed. Default: in small cases."
    )
    tolerance: Tolerance | None = Field(None, description="Your own rule, in place of the noise envelope.")
    baseline: str | None = Field(
        None,
        description="A backend or candidate that the others are compared with, in place of the reference.",
    )
