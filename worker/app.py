"""One job slot: a Celery worker that runs a task at a time, in its own process.

`tabkiln worker` and `tabkiln serve` keep several of these alive. Celery's prefork pool would do
that too, but with the embedded broker it deadlocks when an idle child is killed.
"""

import logging.config
import os
import signal
import socket
import sys
import threading
from typing import Any

from celery import signals

from tabkiln import logs
from tabkiln.settings import Settings
from tabkiln.storage import broker

from .slot import Slot


def main() -> None:
    os.nice(10)  # so that training does not starve predictions
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    settings, stopping = Settings.load(), threading.Event()
    slot = Slot(settings, stopping)
    app = broker.connect(settings)
    signals.setup_logging.connect(_set_up_logging)

    @app.task(name=broker.WAKE)  # type: ignore[untyped-decorator]
    def wake() -> None:
        if not stopping.is_set():
            slot.work()

    def give_the_job_back(**_: Any) -> None:  # Celery would wait for it, which could take hours
        stopping.set()

    signals.worker_shutting_down.connect(give_the_job_back)
    app.Worker(
        hostname=f"slot{os.getpid()}@{socket.gethostname()}",
        pool="solo",
        concurrency=1,
        loglevel="WARNING",
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def _set_up_logging(**_: Any) -> None:
    logging.config.dictConfig(logs.CONFIG)


def _stop_with_parent() -> None:
    """The supervisor's pipe closes however it ends, kill -9 included."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
