import gzip
import os
import re
import subprocess

import httpx
import pytest

from .deployments import Deployment, program
from .tables import assert_refused


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_no_address_but_loopback_is_served_without_a_key(tmp_path, host):
    ended = Deployment(tmp_path).run("serve", f"--host={host}")
    assert ended.returncode == 1
    assert "TABKILN_API_KEY" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_every_route_but_the_health_checks_needs_the_key_before_all_else(cluster):
    paths = cluster.api.call("GET", "/openapi.json")["paths"]
    calls = [(verb, re.sub("{.*?}", "x", path)) for path, verbs in paths.items() for verb in verbs]
    assert len(calls) > 15
    with httpx.Client(base_url=cluster.api.base_url, trust_env=False) as stranger:
        for verb, path in [*calls, ("get", "/docs"), ("get", "/openapi.json"), ("get", "/nowhere")]:
            for header in (b"", b"Bearer wrong", b"Bearer \xe9", f"Basic {cluster.key}".encode()):
                reply = stranger.request(verb, path, headers={"Authorization": header})
                if path in ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"):
                    assert reply.status_code == 200
                else:
                    assert_refused(reply, 401, "Bearer")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "["},
        {"Origin": "http://page.example"},
        {"Origin": "null"},
    ],
)
def test_without_a_key_a_web_page_cannot_reach_the_server(api, headers):
    assert_refused(api.post("/v1/datasets", content="a\n1\n", headers=headers), 403, "Origin")


def test_the_servers_own_page_can(api):
    headers = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    assert api.post("/v1/datasets", content="a\n1\n", headers=headers).status_code == 201


def test_the_api_reference_renders_in_a_browser_with_no_network(api, tmp_path):
    command = [program("chromium"), "--headless", "--disable-gpu", f"--user-data-dir={tmp_path}"]
    command += ["--no-first-run", "--disable-background-networking", "--disable-component-update"]
    command += ["--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += ["--virtual-time-budget=10000", "--dump-dom", str(api.base_url.join("/docs"))]
    page = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert 'data-path="/v1/models/{reference}/predict"' in page


def test_bodies_past_the_limits_are_refused(tmp_path):
    with Deployment(tmp_path, max_upload_bytes=2000, max_request_bytes=100) as deployment:
        api, table = deployment.serve("--workers=0"), b"a\n" + b"1\n" * 1000
        assert api.post("/v1/datasets", content=table[:2000]).status_code == 201
        for content in (table, iter([table[:1500], table[1500:]]), gzip.compress(table)):
            assert_refused(api.post("/v1/datasets", content=content), 413, "2,000 bytes")
        assert_refused(api.post("/v1/jobs", json={"target": "y" * 100}), 413, "100 bytes")


def test_unknown_routes_and_methods_get_problem_documents(api):
    assert_refused(api.get("/v1/nowhere"), 404)
    assert_refused(api.patch("/v1/jobs"), 405)
    assert_refused(api.post("/v1/datasets?nmae=x", content="a\n1\n"), 422, "nmae")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lease_seconds": "soon"}, "TABKILN_LEASE_SECONDS"),
        ({"store_url": "ftp://files"}, "TABKILN_STORE_URL"),
        ({"database_url": "nonsense"}, "database"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, cause):
    ended = Deployment(tmp_path, **settings).run("serve")
    assert (ended.returncode, cause in ended.stderr, "Traceback" in ended.stderr) == (
        1,
        True,
        False,
    )
