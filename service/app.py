"""The app factory."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from tabkiln.model.layers import use_one_thread_a_call
from tabkiln.settings import Settings

from . import openapi, problems
from .context import Services
from .gate import Gate
from .observer import Observer
from .routes import (
    dashboard,
    datasets,
    decisions,
    health,
    jobs,
    keys,
    mlflow,
    models,
    online,
    policies,
    predictions,
    sockets,
    updates,
    v2,
    watches,
)

# Routes are tried in turn, so those that must be quick come first.
_ROUTES = (
    predictions,
    updates,
    decisions,
    mlflow,
    v2,
    health,
    datasets,
    jobs,
    models,
    sockets,
    online,
    watches,
    policies,
    keys,
    dashboard,
)


def create_app() -> ASGIApp:
    settings = Settings.load()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Services]]:
        use_one_thread_a_call()
        # Neither a busy thread nor a sweep of all that the libraries made may hold up a request.
        sys.setswitchinterval(0.0005)
        gc.freeze()
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        services = Services(settings)
        with closing(services.database), services.sweeper.running():
            yield {"services": services}
            await services.database.glance.close()

    app = FastAPIOffline(
        title="tabkiln",
        version=version("tabkiln"),
        summary="Upload a table, get a cross-validated MLP behind a prediction API.",
        description=openapi.DESCRIPTION,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lifespan,
        redoc_url=None,
        responses={"4XX": {"model": problems.Problem, "description": "`detail` names the cause."}},
    )
    for routes in _ROUTES:
        app.include_router(routes.router)
    problems.install(app)
    openapi.install(app)
    return Observer(Gate(app, settings))


def _stop_with_parent() -> None:
    """One of several API processes would otherwise hold the port after `serve` has been killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
