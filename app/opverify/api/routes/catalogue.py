"""The ops and the backends."""

from fastapi import APIRouter, Response

from opverify import ops
from opverify.api.problems import documented, problem
from opverify.api.state import ProbedRunner
from opverify.errors import InvalidCase
from opverify.messages.catalogue import BackendList, OpEntry, OpList

router = APIRouter(prefix="/v1", tags=["catalogue"])


@router.get("/ops")
def list_ops(runner: ProbedRunner) -> OpList:
    """Every op."""
    return OpList.of(runner.backends.available())


@router.get("/ops/{op}", response_model=OpEntry, responses=documented({404: "There is no such op."}))
def get_op(op: str, runner: ProbedRunner) -> OpEntry | Response:
    """One op."""
    try:
        return OpEntry.of(ops.find(op), runner.backends.available())
    except InvalidCase as unknown:
        return problem(404, str(unknown), unknown.field)


@router.get("/backends")
def list_backends(runner: ProbedRunner) -> BackendList:
    """Every installed backend, available or not."""
    return BackendList.of(runner.backends.statuses())
