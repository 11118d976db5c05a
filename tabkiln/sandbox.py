"""A throw-away server and a few calls to it, for the examples, the benchmarks and the tests."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import polars as pl


class Api(httpx.Client):
    def __init__(self, port: int, key: str | None = None) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=600, trust_env=False
        )

    def call(self, method: str, path: str, **options: Any) -> Any:
        response = self.request(method, path, **options)
        if response.is_error:
            raise RuntimeError(f"{method} {path}: {response.text}")
        return response.json()

    def upload(self, table: pl.DataFrame | str | bytes) -> str:
        content = table.write_csv() if isinstance(table, pl.DataFrame) else table
        return str(self.call("POST", "/v1/datasets", content=content)["id"])

    def submit(self, dataset: str, target: str, **spec: Any) -> str:
        return self.start("train", dataset=dataset, target=target, **spec)

    def start(self, kind: str, **spec: Any) -> str:
        return str(self.call("POST", "/v1/jobs", json={"kind": kind, **spec})["id"])

    def wait(self, job_id: str) -> Any:
        while (job := self.call("GET", f"/v1/jobs/{job_id}?wait=60"))["finished_at"] is None:
            pass
        return job

    def train(self, dataset: str, target: str, **spec: Any) -> Any:
        return self.run("train", dataset=dataset, target=target, **spec)

    def run(self, kind: str, **spec: Any) -> Any:
        """The job's result, with its id as `job`."""
        job = self.wait(self.start(kind, **spec))
        if job["status"] != "succeeded":
            raise RuntimeError(f"The job {job['status']}: {job['error']}")
        return job["result"] | {"job": job["id"]}

    def trials(self, job_id: str) -> Any:
        return self.call("GET", f"/v1/jobs/{job_id}/trials")["items"]

    def predict(self, model: str, rows: pl.DataFrame | list[dict[str, Any]], **query: Any) -> Any:
        path = f"/v1/models/{model}/predict"
        if isinstance(rows, pl.DataFrame):
            return self.call("POST", path, content=rows.write_csv(), params=query)
        return self.call("POST", path, json={"rows": rows, **query})

    def update(self, model: str, rows: pl.DataFrame | list[dict[str, Any]], **more: Any) -> Any:
        records = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows
        return self.call("POST", f"/v1/models/{model}/updates", json={"rows": records, **more})

    def flow(self, model: str, lines: str | bytes | Iterable[bytes], **query: Any) -> list[Any]:
        """Send NDJSON, and return the lines of the reply."""
        headers = {"Content-Type": "application/x-ndjson"}
        reply = self.post(
            f"/v1/models/{model}/updates", content=lines, headers=headers, params=query
        )
        return [json.loads(line) for line in reply.text.splitlines()]

    def wait_until_ready(self, server: "subprocess.Popen[bytes]") -> None:
        while server.poll() is None:
            with suppress(httpx.TransportError):
                if self.get("/readyz").is_success:
                    return
            time.sleep(0.05)
        raise RuntimeError(f"The server ended with status {server.returncode}.")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def clean_environment(settings: Mapping[str, str]) -> dict[str, str]:
    """With these settings and no others, so that a real deployment is never touched."""
    others = {name: text for name, text in os.environ.items() if not name.startswith("TABKILN_")}
    return others | dict(settings)


@contextmanager
def running(*arguments: str, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A `tabkiln` command, which is stopped when the block ends."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "tabkiln", *arguments], **options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def temporary_server(*arguments: str, home: str | None = None) -> Iterator[Api]:
    """Its log has a line for each request, and is shown only if something goes wrong."""
    port = free_port()
    with TemporaryDirectory() as folder, (path := Path(folder, "log")).open("w") as log:
        environment = clean_environment({"TABKILN_HOME": home or folder})
        command = ("serve", f"--port={port}", *arguments)
        with running(*command, env=environment, stdout=log, stderr=log) as server, Api(port) as api:
            try:
                api.wait_until_ready(server)
                yield api
            except Exception:
                print(path.read_text()[-10_000:], file=sys.stderr)
                raise
