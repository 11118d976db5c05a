"""Runs the API and the workers. They are named by import string: the library never imports them."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from ipaddress import ip_address
from itertools import chain
from pathlib import Path

import uvicorn
from kombu.exceptions import OperationalError as BrokerError
from sqlalchemy.exc import ArgumentError

from tabkiln import logs
from tabkiln.errors import ConfigurationError
from tabkiln.settings import Settings
from tabkiln.storage import broker
from tabkiln.storage.database import UNAVAILABLE, Database
from tabkiln.storage.migrate import is_current, upgrade

_GRACE_SECONDS = 3


def migrate() -> None:
    settings = Settings.load()
    with _database(settings) as database:
        upgrade(database)
        if settings.broker_url is None:
            with database.turn("broker"):  # processes that create its tables at once collide
                broker.top_up(broker.connect(settings), 0)


def serve(host: str, port: int, processes: int, workers: int) -> None:
    if Settings.load().api_key is None and not _is_loopback(host):
        raise ConfigurationError(
            f"{host!r} can be reached from other machines. Set TABKILN_API_KEY to listen there."
        )
    _exit_on_sigterm()  # uvicorn raises the signal again once it has stopped
    migrate()
    with _job_slots(workers), _shared_metrics(port):
        uvicorn.run(
            "tabkiln.service.app:create_app",
            factory=True,
            host=host,
            port=port,
            workers=processes,
            access_log=False,
            log_config=logs.CONFIG,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,  # or an open event stream would block it
            timeout_worker_healthcheck=60,  # importing torch can take longer than the default
        )


def worker(slots: int) -> None:
    Settings.load()  # so that a bad setting is reported once, and not by every slot
    _exit_on_sigterm()
    with _job_slots(slots), suppress(KeyboardInterrupt):
        threading.Event().wait()


def check() -> None:
    settings = Settings.load()
    with _database(settings) as database:
        if not is_current(database):
            raise ConfigurationError("The database is not migrated. Run `tabkiln migrate`.")
    try:
        broker.top_up(broker.connect(settings), 0)
    except BrokerError as error:
        raise ConfigurationError(f"The broker cannot be reached: {error}") from error


def backup(folder: Path) -> None:
    settings = Settings.load()
    if settings.database_url or settings.bucket_url:
        raise ConfigurationError("Back up your own database or bucket with its own tools.")
    if folder.exists() or not (settings.home / "tabkiln.db").exists():
        raise ConfigurationError(f"{folder} must be new, and {settings.home} must hold a database.")
    folder.mkdir(mode=0o700, parents=True)

    def copy_files() -> None:
        for file in chain(*(settings.store_folder.glob(f"{x}/*") for x in ("datasets", "outputs"))):
            copy = folder / "store" / file.relative_to(settings.store_folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                if not copy.exists():
                    shutil.copy(file, copy)

    copy_files()  # before and after, so that what is added or deleted meanwhile is not missed
    with _database(settings) as database:
        database.copy_to(folder / "tabkiln.db")
    copy_files()


@contextmanager
def _database(settings: Settings) -> Iterator[Database]:
    try:
        with closing(Database(settings)) as database:
            yield database
    except (*UNAVAILABLE, ArgumentError, OSError) as error:
        cause = getattr(error, "orig", error)
        raise ConfigurationError(f"The database cannot be opened: {cause}") from error


@contextmanager
def _shared_metrics(port: int) -> Iterator[None]:
    """The folder where the API processes keep their counts, so that each can report them all."""
    folder = Settings.load().in_home("metrics") / f"{socket.gethostname()}-{port}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _exit_on_sigterm() -> None:
    """By an exception, so that the job slots are stopped on the way out."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _is_loopback(host: str) -> bool:
    try:
        addresses = socket.getaddrinfo(host or "0.0.0.0", None)  # an empty host means every address
    except socket.gaierror as error:
        raise ConfigurationError(f"The host {host!r} is unknown: {error}") from error
    return all(ip_address(address[4][0]).is_loopback for address in addresses)


@contextmanager
def _job_slots(count: int) -> Iterator[None]:
    stopped = threading.Event()
    keepers = [threading.Thread(target=_keep_slot, args=[stopped]) for _ in range(count)]
    for keeper in keepers:
        keeper.start()
    try:
        yield
    finally:
        stopped.set()
        for keeper in keepers:
            keeper.join()


def _keep_slot(stopped: threading.Event) -> None:
    """Run a slot's process, and replace it whenever it dies."""
    command = [sys.executable, "-P", "-m", "tabkiln.worker.app"]
    while not stopped.is_set():
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            while not stopped.wait(0.5) and process.poll() is None:
                pass
            process.terminate()
            try:
                process.wait(2 * _GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
