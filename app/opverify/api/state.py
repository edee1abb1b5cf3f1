"""What the routes share, as dependencies."""

from collections.abc import AsyncIterator
from typing import Annotated, cast

import anyio
from fastapi import Depends, Request

from opverify.api.intake import Admission
from opverify.jobs.scheduler import Scheduler
from opverify.jobs.suites import SuiteDesk
from opverify.store import Store
from opverify.workers.service_runner import ServiceRunner


async def _runner(request: Request) -> ServiceRunner:
    return cast(ServiceRunner, request.state.runner)


async def _store(request: Request) -> Store:
    return cast(Store, request.state.store)


async def _scheduler(request: Request) -> Scheduler:
    return cast(Scheduler, request.state.scheduler)


async def _suites(request: Request) -> SuiteDesk:
    return cast(SuiteDesk, request.state.suites)


async def _admission(request: Request) -> AsyncIterator[Admission]:
    async with request.state.intake.admit(request) as admission:
        yield admission


async def _probed_runner(request: Request) -> ServiceRunner:
    """Waits on the event loop, so that a slow plug-in cannot use up the threads."""
    runner = await _runner(request)
    while not runner.backends.probed:
        await anyio.sleep(0.05)
    return runner


TheRunner = Annotated[ServiceRunner, Depends(_runner)]
ProbedRunner = Annotated[ServiceRunner, Depends(_probed_runner)]
TheStore = Annotated[Store, Depends(_store)]
TheScheduler = Annotated[Scheduler, Depends(_scheduler)]
TheSuites = Annotated[SuiteDesk, Depends(_suites)]
Admitted = Annotated[Admission, Depends(_admission)]
