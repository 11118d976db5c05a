"""Real servers for the tests: tabkiln's processes, PostgreSQL and Redis."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psutil
import psycopg
import pytest

from tabkiln.sandbox import clean_environment, free_port, running
from tabkiln.settings import Settings
from tabkiln.storage.database import Database

from .api import Api

ROOT = Path(__file__).parent.parent


def program(name):
    """The path of a program that only some tests need. In CI, they may not skip."""
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    path = debian[-1] if debian else shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return str(path)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def succeeds(command, **options):
    return subprocess.run(command, capture_output=True, check=False, **options).returncode == 0


@contextmanager
def daemon(command, stop=signal.SIGTERM, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(stop)


@contextmanager
def postgresql():
    """Yields the port of a server with the user and the database `tabkiln`."""
    port = free_port()
    with TemporaryDirectory() as folder:
        user = {"cwd": folder}
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            user["user"] = "nobody"
            shutil.chown(folder, "nobody")
        initdb = [program("initdb"), "-D", "data", "-U", "tabkiln", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "--locale=C"], check=True, capture_output=True, **user)
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", f"-p{port}", "-k", ""]
        with daemon(command, signal.SIGINT, stderr=subprocess.DEVNULL, **user):
            eventually(lambda: succeeds([program("pg_isready"), "-h127.0.0.1", f"-p{port}"]))
            create_database(port, "tabkiln")
            yield port


def restart_postgresql(url):
    """When one of its processes is killed, the server drops every connection and recovers."""
    with psycopg.connect(url) as connection:
        os.kill(connection.info.backend_pid, signal.SIGKILL)
        connection.close()


def create_database(port, name=None):
    name = name or f"test_{uuid4().hex}"
    server = f"postgresql://tabkiln@127.0.0.1:{port}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


@contextmanager
def redis(port):
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with daemon(command, signal.SIGKILL) as process:
        eventually(lambda: succeeds([program("redis-cli"), "-p", str(port), "ping"]))
        yield process


class Deployment(ExitStack):
    """One set of settings, and the tabkiln processes that were started with them."""

    def __init__(self, home, **settings):
        super().__init__()
        self.settings = Settings.model_construct(home=home, **settings)
        named = {f"TABKILN_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment = clean_environment({"TABKILN_HOME": str(home), **named})
        self.key = settings.get("api_key")

    def start(self, *arguments, **settings):
        more = {f"TABKILN_{name.upper()}": str(value) for name, value in settings.items()}
        return self.enter_context(running(*arguments, env=self.environment | more))

    def serve(self, *arguments, **settings):
        port = free_port()
        self.server = self.start("serve", f"--port={port}", *arguments, **settings)
        self.api = self.enter_context(Api(port, self.key))
        self.api.wait_until_ready(self.server)
        return self.api

    def run(self, *arguments):
        command = [sys.executable, "-m", "tabkiln", *arguments]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=60
        )

    def database(self):
        database = Database(self.settings)
        self.callback(database.close)
        return database


def family(process):
    """A process that a test started, and everything that it has started in turn."""
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
