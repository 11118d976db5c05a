"""The app factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from tabkiln.model.layers import use_one_thread_a_call
from tabkiln.settings import Settings

from . import problems
from .context import Services
from .gate import Gate
from .routes import datasets, health, jobs, models, online, predictions, sockets, updates, watches


def create_app() -> FastAPI:
    settings = Settings.load()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Services]]:
        use_one_thread_a_call()
        services = Services(settings)
        with closing(services.database), services.sweeper.running():
            yield {"services": services}

    app = FastAPIOffline(
        title="tabkiln",
        version=version("tabkiln"),
        summary="Upload a table, get a cross-validated MLP behind a prediction API.",
        lifespan=lifespan,
        redoc_url=None,
        responses={"4XX": {"model": problems.Problem, "description": "`detail` names the cause."}},
    )
    for routes in (health, datasets, jobs, models, predictions, updates, sockets, online, watches):
        app.include_router(routes.router)
    problems.install(app)
    app.add_middleware(Gate, settings=settings)
    return app
