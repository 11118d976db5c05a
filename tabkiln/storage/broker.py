"""Celery as a doorbell. A message says only "look at the jobs table", so it is safe to lose one,
to delay it or to deliver it twice."""

from typing import Any

from celery import Celery
from kombu.transport import sqlalchemy as sql_transport

from tabkiln.settings import Settings

QUEUE = "tabkiln"
WAKE = "tabkiln.wake"
_TIMEOUT = 2


class _EmbeddedChannel(sql_transport.Channel):
    def _get(self, queue: str, timeout: float | None = None) -> Any:
        message = super()._get(queue)
        # kombu only hides a delivered message, and would let the file grow for ever.
        self._query_all(queue).filter_by(visible=False).delete()
        self.session.commit()
        return message


class EmbeddedTransport(sql_transport.Transport):
    """kombu's SQL transport, quick enough that a job starts at once."""

    Channel = _EmbeddedChannel
    polling_interval = 0.1

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:  # type: ignore[override]
        # Celery acknowledges messages and notices a shutdown only between these calls of 2 s.
        super().drain_events(connection, timeout=self.polling_interval)


def connect(settings: Settings) -> Celery:
    app = Celery("tabkiln", set_as_current=False)
    app.conf.update(
        task_default_queue=QUEUE,
        task_ignore_result=True,
        task_publish_retry=False,
        # Together these keep a busy worker from holding a message that an idle one could take.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        broker_connection_timeout=_TIMEOUT,
        broker_connection_max_retries=None,
    )
    if settings.broker_url is None:
        app.conf.broker_url = f"sqlite:///{settings.in_home('broker.db')}"
        app.conf.broker_transport = f"{__name__}:EmbeddedTransport"
    else:
        app.conf.broker_url = settings.broker_url
    if app.conf.broker_url.startswith("redis"):
        app.conf.broker_transport_options = {
            "socket_timeout": _TIMEOUT,
            "socket_connect_timeout": _TIMEOUT,
        }
    return app


def top_up(app: Celery, wanted: int) -> None:
    """See that at least `wanted` messages wait, creating the queue if need be."""
    with app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        queue = app.amqp.queues[QUEUE](connection.default_channel)
        waiting = queue.queue_declare().message_count
        for _ in range(wanted - waiting):
            app.send_task(WAKE, connection=connection)
