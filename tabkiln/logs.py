"""Logs are JSON, an object a line, on standard error. They never hold users' rows or keys."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def line(time: float, level: str, logger: str, message: str, facts: dict[str, Any]) -> str:
    when = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": when, "level": level, "logger": logger, "message": message} | facts)


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        facts = dict(getattr(record, "facts", {}))
        if request := request_id.get():
            facts["request_id"] = request
        if record.exc_info:
            facts["exception"] = self.formatException(record.exc_info)
        return line(
            record.created, record.levelname.lower(), record.name, record.getMessage(), facts
        )


CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": Formatter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"tabkiln": {"level": "INFO"}, "uvicorn": {"level": "INFO"}},
}
