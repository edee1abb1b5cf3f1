"""Puts the application together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from opverify.api import openapi, problems
from opverify.api.guard import Guard
from opverify.api.intake import Intake
from opverify.api.routes import cases, catalogue, health, jobs, reports, suites
from opverify.jobs.scheduler import Scheduler
from opverify.jobs.suites import SuiteDesk
from opverify.settings import Settings
from opverify.store import Store
from opverify.workers.service_runner import ServiceRunner


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        intake = Intake(settings)
        with (
            closing(Store(settings.data_dir)) as store,
            closing(ServiceRunner(settings)) as runner,
            closing(Scheduler(settings, store, runner, intake.budget)) as scheduler,
        ):
            yield {
                "store": store,
                "runner": runner,
                "intake": intake,
                "scheduler": scheduler,
                "suites": SuiteDesk(settings, store, runner),
            }

    app: FastAPI = FastAPIOffline(  # serves Swagger UI's files itself, in place of a CDN
        title="opverify",
        summary="Tells a kernel's rounding from its bugs, with no tolerance given.",
        version=version("opverify"),
        lifespan=lifespan,
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        # FastAPI would otherwise follow OTEL_* variables that were set for some other program.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    for routes in (cases, jobs, suites, catalogue, reports, health):
        app.include_router(routes.router)
    problems.install(app)
    app.add_middleware(Guard, token=settings.token)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    return app
