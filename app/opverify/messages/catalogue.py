"""The ops and the backends, as they are listed."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, Field

from opverify import ops
from opverify.backend import Description
from opverify.tensors import literal


class OpInput(BaseModel):
    name: str
    optional: bool
    kind: str


class OpEntry(BaseModel):
    name: str
    spells: str | None = Field(None, description="For a framework's spelling, the op that backends run.")
    formula: str
    inputs: list[OpInput]
    outputs: list[str]
    attrs_schema: dict[str, Any] = Field(description="The JSON Schema of `attrs`.")
    example: dict[str, Any] = Field(description="A case that `/v1/verify` takes as it stands.")
    backends: list[str] = Field(description="The available backends that have this op.")

    @classmethod
    def of(cls, op: ops.Op, backends: Mapping[str, Description]) -> Self:
        attrs, inputs = op.example()
        written = {name: literal.write(x) for name, x in inputs.items()}
        return cls(
            name=op.name,
            spells=op.spells,
            formula=op.formula,
            inputs=[OpInput.model_validate(given, from_attributes=True) for given in op.inputs],
            outputs=list(op.outputs),
            attrs_schema=op.attrs.model_json_schema(),
            example={"op": op.name, "attrs": attrs, "inputs": written},
            backends=[name for name, backend in backends.items() if (op.spells or op.name) in backend.ops],
        )


class OpList(BaseModel):
    ops: list[OpEntry]

    @classmethod
    def of(cls, backends: Mapping[str, Description]) -> Self:
        return cls(ops=[OpEntry.of(op, backends) for op in (ops.CATALOGUE | ops.SPELLINGS).values()])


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

    @classmethod
    def of(cls, statuses: Mapping[str, Description | str]) -> Self:
        return cls(
            backends=[
                BackendEntry(name=name, available=False, reason=status)
                if isinstance(status, str)
                else BackendEntry(name=name, available=True, **dict(status))
                for name, status in statuses.items()
            ]
        )
