"""An S3-compatible store, and backups."""

import shutil
import subprocess
import sys

import httpx
import polars as pl

from tabkiln.sandbox import free_port

from .deployments import (
    Deployment,
    create_database,
    daemon,
    eventually,
    is_listening,
    program,
    redis,
)
from .tables import QUICK, assert_refused, curve


def test_an_api_and_a_worker_that_share_no_folder_do_the_main_job_through_a_bucket(
    postgresql_port, tmp_path, monkeypatch
):
    port = free_port()
    bucket = f"http://127.0.0.1:{port}/tables"
    aws = {"ENDPOINT": f"http://127.0.0.1:{port}", "ALLOW_HTTP": "true", "REGION": "eu-west-1"}
    for name, value in (aws | {"ACCESS_KEY_ID": "tests", "SECRET_ACCESS_KEY": "tests"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    settings = {"database_url": create_database(postgresql_port), "store_url": "s3://tables/kept"}
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    settings["broker_url"] = f"redis://127.0.0.1:{(redis_port := free_port())}/0"
    with redis(redis_port), Deployment(tmp_path / "api", **settings) as deployment:
        with daemon(command, stderr=subprocess.DEVNULL):
            api = deployment.serve("--workers=0")
            deployment.start("worker", "--concurrency=1", home=tmp_path / "worker")
            eventually(lambda: is_listening(port))
            httpx.put(bucket, trust_env=False).raise_for_status()
            dataset = api.upload(curve())
            name = api.train(dataset, "y", params=QUICK)["model"]
            job = api.run("predict", model=name, dataset=dataset)["job"]
            assert pl.read_csv(api.get(f"/v1/jobs/{job}/output").content).shape == (600, 1)
            assert f"kept/datasets/{dataset}" in httpx.get(bucket, trust_env=False).text
            api.delete(f"/v1/datasets/{dataset}")
            api.delete(f"/v1/jobs/{job}")
            assert "<Key>" not in httpx.get(bucket, trust_env=False).text
        assert_refused(api.post("/v1/datasets", content="a\n1\n"), 503, "store")
        assert api.predict(name, curve(1))["version"] == 1


def test_a_backup_of_a_running_server_restores_all_that_it_had(request, fresh, tmp_path_factory):
    api, copy = fresh.serve("--workers=1"), tmp_path_factory.mktemp("backups") / "copy"
    dataset = api.upload(curve())
    name = api.train(dataset, "y", params=QUICK)["model"]
    job = api.run("predict", model=name, dataset=dataset)["job"]
    api.update(name, curve(100, seed=1))
    paths = [f"/v1/jobs/{job}/output", f"/v1/datasets/{dataset}/rows", f"/v1/models/{name}"]

    def state(api):
        return [api.get(path).raise_for_status().content for path in paths], api.predict(
            name, curve(5)
        )

    before, settings = state(api), {}
    if url := fresh.settings.database_url:
        assert "own tools" in fresh.run("backup", str(copy)).stderr
        settings["database_url"] = create_database(request.getfixturevalue("postgresql_port"))
        dump = subprocess.check_output([program("pg_dump"), "--format=custom", url])
        shutil.copytree(fresh.settings.store_folder, copy / "store")
        subprocess.run(
            [program("pg_restore"), "--dbname", settings["database_url"]], input=dump, check=True
        )
    else:
        assert fresh.run("backup", str(copy)).returncode == 0
    api.delete(f"/v1/models/{name}")
    api.delete(f"/v1/datasets/{dataset}")
    with Deployment(copy, **settings) as restored:
        assert state(restored.serve("--workers=0")) == before
