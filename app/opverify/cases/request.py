"""The fields of a case as a user gives them."""

import reprlib
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from opverify.errors import Request
from opverify.judge.options import Options
from opverify.numerics.precision import Precision
from opverify.tensors.literal import Tensor

MAX_CANDIDATES = 64
MAX_NAME = 100


def split_names(names: Any) -> Any:
    return [name for name in names.split(",") if name.strip()] if isinstance(names, str) else names


def _printable(name: str) -> str:
    if not name.strip() or len(name) > MAX_NAME or not name.isprintable():
        raise ValueError(
            f"got the name {reprlib.repr(name)}. Accepted: 1 to {MAX_NAME} printable characters."
        )
    return name


Name = Annotated[str, AfterValidator(_printable)]
BackendName = Annotated[Name, AfterValidator(lambda name: name.strip().lower())]


class Candidate(Request):
    """A result computed elsewhere. Only the tensors that it supplies are judged."""

    outputs: dict[str, Tensor] = Field({}, description="By the name of the output.")
    gradients: dict[str, Tensor] = Field({}, description="By the name of the input.")
    precision: Precision = Precision()


class CaseRequest(Options, Request):
    """An op, its inputs, and the results to judge."""

    op: str
    attrs: dict[str, Any] = Field({}, description="The op's attributes; `GET /v1/ops/{op}` has their schema.")
    inputs: dict[str, Tensor] = Field({}, description="By name; `GET /v1/ops/{op}` lists them.")
    grad_outputs: dict[str, Tensor] = Field(
        {}, description="Upstream gradients, which ask for gradients. An output without one contributes zero."
    )
    gradients: bool = Field(
        False, description="Without `grad_outputs`: ask for gradients, with a random upstream gradient."
    )
    seed: int = Field(0, ge=0, description="Seeds that upstream gradient.")
    backend: BackendName | None = Field(None, description="For `/v1/run`: a backend, or `reference`.")
    backends: Annotated[list[BackendName] | None, BeforeValidator(split_names)] = Field(
        None, description="For `/v1/verify`. Default: none where there are candidates, else all available."
    )
    candidates: dict[Name, Candidate] = Field({}, max_length=MAX_CANDIDATES)
    return_tensors: bool = Field(False, description="Add each backend's outputs and gradients to the answer.")
    store_case: bool = Field(False, description="Keep the case file even if the case passes.")
