"""The ops and the backends."""

from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from opverify import ops
from opverify.api.problems import documented
from opverify.api.state import ProbedRunner
from opverify.backend import Description
from opverify.errors import InvalidCase
from opverify.tensors import literal

router = APIRouter(prefix="/v1", tags=["catalogue"])


class OpInput(BaseModel):
    name: str
    optional: bool
    kind: str


class OpEntry(BaseModel):
    name: str
    formula: str
    inputs: list[OpInput]
    outputs: list[str]
    attrs_schema: dict[str, Any] = Field(description="The JSON Schema of `attrs`.")
    example: dict[str, Any] = Field(description="A case that `/v1/verify` takes as it stands.")
    backends: list[str] = Field(description="The available backends that have this op.")


class OpList(BaseModel):
    ops: list[OpEntry]


class BackendEntry(BaseModel):
    name: str
    available: bool
    reason: str | None = Field(None, description="Why it is unavailable.")
    about: str | None = None
    device: str | None = None
    version: str | None = None
    ops: list[str] = []
    details: dict[str, str | int | bool] = {}


class BackendList(BaseModel):
    backends: list[BackendEntry]


@router.get("/ops")
def list_ops(runner: ProbedRunner) -> OpList:
    """Every op."""
    backends = runner.backends.available()
    return OpList(ops=[_entry(op, backends) for op in ops.CATALOGUE.values()])


@router.get("/ops/{op}", responses=documented({404: "There is no such op."}))
def get_op(op: str, runner: ProbedRunner) -> OpEntry:
    """One op."""
    try:
        return _entry(ops.find(op), runner.backends.available())
    except InvalidCase as unknown:
        raise HTTPException(404, str(unknown)) from None


@router.get("/backends")
def list_backends(runner: ProbedRunner) -> BackendList:
    """Every installed backend, available or not."""
    return BackendList(
        backends=[
            BackendEntry(name=name, available=False, reason=status)
            if isinstance(status, str)
            else BackendEntry(name=name, available=True, **dict(status))
            for name, status in runner.backends.statuses().items()
        ]
    )


def _entry(op: ops.Op, backends: dict[str, Description]) -> OpEntry:
    attrs, inputs = op.example()
    return OpEntry(
        name=op.name,
        formula=op.formula,
        inputs=[OpInput.model_validate(given, from_attributes=True) for given in op.inputs],
        outputs=list(op.outputs),
        attrs_schema=op.attrs.model_json_schema(),
        example={"op": op.name, "attrs": attrs, "inputs": {k: literal.write(x) for k, x in inputs.items()}},
        backends=[name for name, backend in backends.items() if op.name in backend.ops],
    )
