"""What FastAPI cannot work out for the OpenAPI document, since routes read their bodies themselves."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from opverify import ops
from opverify.api.guard import is_public
from opverify.api.problems import Problem, documented
from opverify.cases import CaseRequest
from opverify.messages.jobs import SweepRequest
from opverify.sweeps import SweepSpec
from opverify.tensors import casefile

_BINARY = {"type": "string", "format": "binary"}
CASE_FILE = {casefile.MEDIA_TYPE: {"schema": _BINARY}}

_RANDOM_LRN = {
    "op": "lrn",
    "attrs": {"size": 5, "alpha": 0.5},
    "inputs": {"x": {"dtype": "float32", "shape": [2, 8], "random": {"distribution": "normal", "seed": 0}}},
    "gradients": True,
}
_ROW_SUMS = {"op": "reduce", "attrs": {"kind": "sum", "axes": [1]}, "inputs": {"x": [[1, 2, 3], [4, 5, 6]]}}
RUN_EXAMPLES = {
    "The float64 reference": _ROW_SUMS | {"backend": "reference"},
    "Gradients from a backend": _RANDOM_LRN | {"backend": "numpy"},
}
VERIFY_EXAMPLES = {
    "Your own result": _ROW_SUMS | {"candidates": {"mine": {"outputs": {"y": [6, 15]}}}},
    "Every available backend": _RANDOM_LRN,
}
_FORM = {
    "type": "object",
    "description": "Each part is named by its path in the case, such as `inputs.x` or `attrs.size`. "
    "It holds JSON, a bare word, or a .npy, .npz or .safetensors file.",
    "properties": {
        "op": {"type": "string", "examples": ["lrn"]},
        "attrs": {"type": "string", "examples": ['{"size": 5}']},
        "inputs.x": _BINARY,
    },
}


def case_body(examples: dict[str, Any]) -> dict[str, Any]:
    as_json = {
        "schema": {"$ref": "#/components/schemas/CaseRequest"},
        "examples": {name: {"value": case} for name, case in examples.items()},
    }
    content = {"application/json": as_json, **CASE_FILE, "multipart/form-data": {"schema": _FORM}}
    return {"requestBody": {"required": True, "content": content}}


def json_body(model: type[BaseModel], example: dict[str, Any]) -> dict[str, Any]:
    as_json = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}, "example": example}
    return {"requestBody": {"required": True, "content": {"application/json": as_json}}}


def document(app: FastAPI) -> dict[str, Any]:
    whole = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    _, ours = models_json_schema(
        [(model, "validation") for model in (CaseRequest, SweepRequest, SweepSpec, Problem)],
        ref_template="#/components/schemas/{model}",
    )
    schemas = ours["$defs"] | whole["components"]["schemas"]
    schemas["CaseRequest"]["properties"]["op"]["enum"] = sorted(ops.CATALOGUE | ops.SPELLINGS)
    whole["components"] = {
        "schemas": {name: schemas[name] for name in sorted(schemas) if not name.endswith("ValidationError")},
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "OPVERIFY_TOKEN"}},
    }
    for path, operations in whole["paths"].items():
        for operation in operations.values():
            _complete(operation, is_public(path))
    return whole


def _complete(operation: dict[str, Any], public: bool) -> None:
    responses = operation["responses"]
    if "application/json" in responses.get("422", {}).get("content", {}):
        del responses["422"]  # FastAPI's own form of error, which is never sent
    refusals = {403: "The request came from another site's page, or to a foreign host name."}
    if not public:
        refusals[401] = "The service has a token, and the request does not."
        operation["security"] = [{}, {"token": []}]
    responses |= {str(status): response for status, response in documented(refusals).items()}
    operation["responses"] = dict(sorted(responses.items()))
