"""A throw-away server, for the examples, the benchmarks and the tests."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from tabkiln.client import Client


def client_at(port: int, key: str = "", progress: bool | None = False) -> Client:
    """With this key or with none, whatever the environment says."""
    return Client(f"http://127.0.0.1:{port}", key, progress=progress)


def wait_until_ready(http: httpx.Client, server: "subprocess.Popen[bytes]") -> None:
    while server.poll() is None:
        with suppress(httpx.TransportError):
            if http.get("/readyz").is_success:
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
def temporary_server(
    *arguments: str, home: str | None = None, progress: bool | None = False
) -> Iterator[Client]:
    """Its log has a line for each request, and is shown only if something goes wrong."""
    port = free_port()
    with TemporaryDirectory() as folder, (path := Path(folder, "log")).open("w") as log:
        environment = clean_environment({"TABKILN_HOME": home or folder})
        command = ("serve", f"--port={port}", *arguments)
        with (
            running(*command, env=environment, stdout=log, stderr=log) as server,
            client_at(port, progress=progress) as client,
        ):
            try:
                wait_until_ready(client.http, server)
                yield client
            except Exception:
                print(path.read_text()[-10_000:], file=sys.stderr)
                raise
