"""docker-compose.yml without a Docker engine: validated, and its commands run as processes."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml

from tabkiln.sandbox import clean_environment, free_port

from .api import Api
from .deployments import ROOT, daemon, eventually, program, succeeds
from .tables import QUICK, curve

KEY = "a-key-for-this-test"


def configure(**variables):
    command = [program("docker-compose"), "config"]
    environment = clean_environment(variables)
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def services():
    configured = configure(TABKILN_API_KEY=KEY)
    assert configured.returncode == 0, configured.stderr
    return yaml.safe_load(configured.stdout)["services"]


def test_there_is_no_default_key():
    configured = configure(TABKILN_API_KEY="")  # which also overrides any .env file
    assert configured.returncode != 0
    assert "TABKILN_API_KEY" in configured.stderr


def test_only_the_api_is_published_and_all_that_keeps_running_is_checked():
    found = services()
    assert [name for name, service in found.items() if "ports" in service] == ["api"]
    assert [name for name, service in found.items() if "healthcheck" not in service] == ["migrate"]
    assert "\nUSER tabkiln\n" in (ROOT / "Dockerfile").read_text()


def test_the_files_own_commands_do_the_main_job(postgresql_port, tmp_path):
    found, api_port, redis_port = services(), free_port(), free_port()
    program("redis-server")
    # Only what the containers' network and volume would provide is replaced.
    swaps = {
        "postgres:5432": f"127.0.0.1:{postgresql_port}",
        "redis:6379": f"127.0.0.1:{redis_port}",
        "5432": str(postgresql_port),
        "6379": str(redis_port),
        "8000": str(api_port),
        "0.0.0.0": "127.0.0.1",
        "/data": str(tmp_path),
    }

    def local(text):
        return re.sub("|".join(map(re.escape, swaps)), lambda match: swaps[match[0]], text)

    def as_process(name, words):
        environment = {key: local(text) for key, text in found[name].get("environment", {}).items()}
        folders = [
            Path(sys.executable).parent,
            Path(program("pg_isready")).parent,
            os.environ["PATH"],
        ]
        environment |= {"PATH": os.pathsep.join(map(str, folders)), "TABKILN_HOME": str(tmp_path)}
        return {"command": list(map(local, words)), "env": clean_environment(environment)}

    def is_healthy(name):
        return succeeds(**as_process(name, found[name]["healthcheck"]["test"][1:]))

    with ExitStack() as stack:

        def start(name):
            stack.enter_context(daemon(**as_process(name, found[name]["command"]), cwd=tmp_path))
            eventually(lambda: is_healthy(name))

        assert is_healthy("postgres")
        start("redis")
        assert not is_healthy("worker")
        assert not is_healthy("api")
        assert succeeds(**as_process("migrate", found["migrate"]["command"]))
        for name in ("api", "worker", "worker"):
            start(name)
        api = stack.enter_context(Api(api_port, KEY))
        model = api.train(api.upload(curve()), "y", params=QUICK)["model"]
        assert abs(api.predict(model, [{"x": 0, "z": 1}])["predictions"][0] - 0.5) < 0.15
        assert api.get("/v1/jobs", headers={"Authorization": ""}).status_code == 401
    assert not list(tmp_path.glob("*.db*"))  # no SQLite file was used
