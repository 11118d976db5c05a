"""Predictions for a table of any size: by one request where it fits, and otherwise by a job."""

import json
from contextlib import suppress

import polars as pl

from tabkiln.client.connection import Connection, path
from tabkiln.client.datasets import Data, Datasets
from tabkiln.client.errors import warn
from tabkiln.client.jobs import Jobs
from tabkiln.client.options import PredictOptions
from tabkiln.client.tables import File, as_file, as_frame
from tabkiln.errors import InvalidInputError, TabkilnError, TooLargeError, listed
from tabkiln.resources import Dataset

_REQUEST_BYTES = 128 << 20  # the server's usual limit, past which a request is not worth trying
_FEW_CELLS = 4000
_PLAIN = (pl.String, pl.Boolean, pl.Categorical, pl.Date, pl.Datetime)
_ARROW = {"Accept": "application/vnd.apache.arrow.stream"}


def predict(
    connection: Connection, reference: str, table: Data, options: PredictOptions
) -> pl.DataFrame:
    if unknown := options.keys() - PredictOptions.__optional_keys__:
        raise InvalidInputError(f"predict has no options {listed(sorted(unknown))}.")
    data = table if isinstance(table, Dataset) else _as_body(table)
    if options.get("remember"):
        if isinstance(data, Dataset) or options.get("keep"):
            raise InvalidInputError("remember takes neither a stored dataset nor `keep`.")
        return _by_request(connection, reference, data, options)
    if isinstance(data, File) and data.size <= _REQUEST_BYTES and not options.get("keep"):
        with suppress(TooLargeError):
            return _by_request(connection, reference, data, options)
    return _by_job(connection, reference, data, options)


def _as_body(table: object) -> File:
    """The server reads a few plain cells sooner as JSON."""
    if (frame := as_frame(table)) is None:
        return as_file(table)
    is_small = 0 < frame.height * frame.width <= _FEW_CELLS
    if is_small and all(dtype.is_numeric() or dtype in _PLAIN for dtype in frame.dtypes):
        return File(b'{"rows":%b}' % frame.write_json().encode())
    return as_file(frame)


def _by_request(
    connection: Connection, reference: str, file: File, options: PredictOptions
) -> pl.DataFrame:
    query = {"interval": options.get("interval"), "remember": options.get("remember") or None}
    route = path("models", reference, "predict")
    reply = connection.send("POST", route, file=file, query=query, headers=_ARROW)
    warn(json.loads(reply.headers.get("tabkiln-warnings", "[]")))
    frame = pl.read_ipc_stream(reply.content)
    if options.get("probabilities", True) or options.get("interval"):
        return frame
    return frame[:, : 2 if options.get("remember") else 1]


def _by_job(
    connection: Connection, reference: str, data: File | Dataset, options: PredictOptions
) -> pl.DataFrame:
    jobs = Jobs(connection)
    spec = {name: value for name, value in options.items() if name != "remember"}
    with Datasets(connection).lent(data) as dataset:
        job = jobs.run("predict", model=reference, dataset=dataset, **spec)
    frame = jobs.output(job.id)
    with suppress(TabkilnError):  # the answers are here, whether or not their copy goes
        jobs.delete(job.id)
    warn((job.result or {})["warnings"])
    return frame
