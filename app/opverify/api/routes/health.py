"""Liveness and readiness."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from opverify.api.problems import documented
from opverify.api.state import TheRunner, TheStore
from opverify.workers.failures import Busy

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def healthz() -> Health:
    """The service is running."""
    return Health()


@router.get(
    "/readyz", responses=documented({503: "Backends are still loading, or the store is unavailable."})
)
def readyz(runner: TheRunner, store: TheStore) -> Health:
    """Every backend has loaded or been found unavailable, and the store answers."""
    if not runner.ready:
        raise Busy("Backends are still loading.")
    store.check()
    return Health()
