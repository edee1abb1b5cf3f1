"""The report: what the judge says about a case."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from opverify.backend import Description
from opverify.numerics.precision import Precision

RULES_VERSION = "1"

Verdict = Literal["fail", "error", "inconclusive", "pass", "unsupported"]
"""From worst to best; `unsupported` counts only where nothing else is left."""

Number = Annotated[
    float, WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]})
]


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings", use_attribute_docstrings=True)


class Element(Record):
    index: list[int]
    actual: int | Number
    expected: int | Number
    abs_error: Number
    allowed_error: Number


class NonFinite(Record):
    """How many NaNs and infinities each side has, and at how many places the sides disagree about them."""

    expected_nan: int = 0
    actual_nan: int = 0
    expected_inf: int = 0
    actual_inf: int = 0
    mismatches: int = 0


class PassingTolerance(Record):
    """The smallest `atol` that would have passed with `rtol` = 0, and the smallest `rtol` with `atol` = 0."""

    atol: Number
    rtol: Number


class TensorReport(Record):
    """One tensor against the float64 reference.

    Errors are over the judged elements that are finite on both sides.
    """

    verdict: Verdict
    reason: str | None = None
    """The test that it failed."""
    dtype: str
    shape: list[int]
    mismatches: int = 0
    """Elements that are further off than rounding explains."""
    unjudged: int = 0
    """Elements for which no answer is wrong, as where the accepted formula overflows."""
    max_abs_error: Number = 0.0
    max_rel_error: Number = 0.0
    max_ulp: Number = 0.0
    rms_error: Number = 0.0
    max_z: Number = 0.0
    """The largest error, less the final rounding, in standard deviations of a right kernel's noise."""
    rms_z: Number = 0.0
    correct_bits: Number | None = None
    """−log2 of the RMS error over the RMS value; absent where there is no error."""
    passing_tolerance: PassingTolerance | None = None
    non_finite: NonFinite = NonFinite()
    worst: list[Element] = []
    """The largest errors: among the mismatches, if there are any."""


class Diagnosis(Record):
    cause: str
    """A stable name, or `unknown` where no known fault fits."""
    explanation: str
    evidence: str
    tensors: list[str]


class BlindSpot(Record):
    """A known fault that would have passed on these inputs."""

    cause: str
    explanation: str
    revealed_by: str


class ResultReport(Record):
    verdict: Verdict
    summary: str
    diagnoses: list[Diagnosis] = []
    tensors: dict[str, TensorReport] = {}
    omitted: list[str] = []
    """Tensors that the result did not supply."""
    notes: list[str] = []
    precision: Precision | None = None
    """The precision that it was judged by."""
    backend: Description | None = None
    seconds: float | None = None
    repeatable: bool | None = None
    """Whether a backend gave the same bits on a second run."""


class Pair(Record):
    """Two results against each other, on one tensor."""

    a: str
    b: str
    tensor: str
    max_abs_diff: Number
    max_ulp: Number
    differing: int


class Report(Record):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    verdict: Verdict
    summary: str
    rules_version: str = RULES_VERSION
    op: str
    attrs: dict[str, Any]
    results: dict[str, ResultReport]
    pairs: list[Pair] = []
    blind_spots: list[BlindSpot] = []
    blind_spots_checked: bool = False
