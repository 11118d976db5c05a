from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import settings

from tabkiln.model.layers import use_one_thread_a_call
from tabkiln.sandbox import free_port

from .deployments import Deployment, create_database, postgresql, redis

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
use_one_thread_a_call()


@pytest.fixture(scope="session")
def postgresql_port():
    with postgresql() as port:
        yield port


@contextmanager
def _deployment(request, kind, home, **more):
    with ExitStack() as stack:
        if kind == "cluster":
            port = free_port()
            stack.enter_context(redis(port))
            more["database_url"] = create_database(request.getfixturevalue("postgresql_port"))
            more["broker_url"] = f"redis://127.0.0.1:{port}/0"
        yield stack.enter_context(Deployment(home, **more))


@pytest.fixture(scope="session")
def embedded(request, tmp_path_factory):
    with _deployment(request, "embedded", tmp_path_factory.mktemp("embedded")) as deployment:
        deployment.serve()
        yield deployment


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("cluster")
    with _deployment(request, "cluster", home, api_key="a key for tests") as deployment:
        deployment.serve("--processes=2")
        yield deployment


@pytest.fixture(scope="session")
def api(embedded):
    """For tests that the kind of database cannot affect."""
    return embedded.api


@pytest.fixture(scope="session", params=["embedded", "cluster"])
def either(request):
    """A running deployment of each kind in turn, shared with other tests."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["embedded", "cluster"])
def fresh(request, tmp_path):
    """A deployment of each kind with nothing started, for tests that kill things."""
    with _deployment(request, request.param, tmp_path, lease_seconds=2) as deployment:
        yield deployment
