"""Online learning beside River and scikit-learn.

python benchmarks/online.py accuracy DATA_FOLDER
python benchmarks/online.py speed DATA_FOLDER
"""

import http.client
import json
import os
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any
from uuid import uuid4

import numpy as np
import polars as pl
from common import header, row, timed, upload, warm_server
from streams import PEERS, Stream, generated, recorded, river_forest, run

from tabkiln import Client
from tabkiln.model.layers import use_one_thread_a_call
from tabkiln.model.target import Classes, Quantity
from tabkiln.online.learner import Learner
from tabkiln.online.lessons import Lesson
from tabkiln.sandbox import temporary_server
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import RecordTable

RECORDED = ("elec2", "covertype", "bank_marketing", "bike_hourly")
DELAYS = (1, 32)


def labelled(stream: Stream) -> pl.DataFrame:
    return stream.features.with_columns(pl.col(pl.Date).cast(pl.String), label=stream.truth)


class Tabkiln:
    """The server's learner, called as the server calls it."""

    def __init__(self, stream: Stream) -> None:
        is_class = stream.task == "classification"
        target = (
            Classes(name="label", labels=stream.classes) if is_class else Quantity(name="label")
        )
        self._learner = Learner.start(Encoder.unfitted(stream.types), target)
        self._rows = labelled(stream).to_dicts()

    def predict(self, rows: slice) -> list[Any]:
        return self._learner.model.predict(RecordTable(self._rows[rows])).values

    def learn(self, rows: slice) -> None:
        table = RecordTable(self._rows[rows])
        lesson = Lesson.read(self._learner.model, table, np.arange(table.rows), new_classes=False)
        self._learner.make_room(lesson.news)
        self._learner.learn(lesson)


LEARNERS = {"tabkiln": Tabkiln, **PEERS}


def scores(stream: Stream, delay: int) -> list[float]:
    use_one_thread_a_call()
    labels = stream.truth.to_list()
    repeated = [labels[max(0, place - place % delay - 1)] for place in range(len(labels))]
    runs = [run(make(stream), stream, delay) for make in LEARNERS.values()]
    return [stream.score(predictions) for predictions in [*runs, repeated]]


def accuracy(streams: list[Stream]) -> None:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for delay in DELAYS:
            header(f"Labels after {delay}", *LEARNERS, "Last label")
            gains, ratios = [], []
            results = pool.map(scores, streams, [delay] * len(streams))
            for stream, (ours, forest, *others) in zip(streams, results, strict=True):
                if stream.task == "classification":
                    gains.append(100 * (ours - forest))
                else:
                    ratios.append(ours / forest)
                row(
                    stream.name,
                    *(f"{x:.3f}" if x < 10 else f"{x:.3g}" for x in (ours, forest, *others)),
                )
            print(f"\nAccuracy above the forest's: {np.mean(gains):.1f} points.", end=" ")
            print(f"RMSE: {statistics.geometric_mean(ratios):.2f} of the forest's.")


def blank(client: Client, stream: Stream) -> str:
    classes = stream.classes if stream.task == "classification" else None
    return client.models.create(
        uuid4().hex, target="label", features=stream.types, classes=classes
    ).name


def flow(client: Client, model: str, lines: str | bytes | Iterator[bytes]) -> dict[str, Any]:
    """Send NDJSON as one request, and return the last acknowledgement."""
    headers = {"Content-Type": "application/x-ndjson"}
    reply = client.http.post(f"/v1/models/{model}/updates", content=lines, headers=headers)
    return json.loads(reply.text.splitlines()[-1])


def throughput(client: Client, streams: list[Stream]) -> None:
    header("Stream", "Score", "Rows a second", "River's forest", "Ratio")
    ratios = []
    for stream in streams:
        body = labelled(stream).write_ndjson().encode()
        receipt, seconds = timed(flow, client, blank(client, stream), body)
        rows = receipt["step"]
        assert rows == len(stream.truth)
        theirs = timed(run, river_forest(stream), stream, 32)[1]
        ratios.append(theirs / seconds)
        score = next(iter(receipt["metrics"].values()))
        row(
            stream.name,
            f"{score:.3f}",
            f"{rows / seconds:,.0f}",
            f"{rows / theirs:,.0f}",
            f"{ratios[-1]:.1f}",
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}")


def latencies(client: Client, path: str, rows: list[dict[str, Any]], gap: float = 0) -> list[float]:
    """In milliseconds, by a client that adds little of its own."""
    connection, times = http.client.HTTPConnection("127.0.0.1", client.http.base_url.port), []
    for body in [json.dumps({"rows": [each]}).encode() for each in rows]:
        start = time.perf_counter()
        connection.request("POST", f"/v1/models/{path}", body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200  # noqa: PT018
        times.append(1000 * (time.perf_counter() - start))
        if gap:
            time.sleep(gap)
    connection.close()
    return times


def flush_milliseconds() -> float:
    with TemporaryFile(buffering=0) as file:
        times = [
            timed(lambda: (file.write(bytes(4096)), os.fdatasync(file)))[1] for _ in range(200)
        ]
    return 1000 * statistics.median(times)


def single_updates(client: Client, models: dict[str, str], rows: list[dict[str, Any]]) -> None:
    header("Single-row updates", "Median, ms", "A second, on 1 connection", "On 32")
    for kind, name in models.items():
        times = latencies(client, f"{name}/updates", rows[:2000])
        with ThreadPoolExecutor(32) as pool:
            calls = pool.map(latencies, [client] * 32, [f"{name}/updates"] * 32, [rows[:100]] * 32)
            seconds = timed(list, calls)[1]
        row(
            kind,
            f"{np.median(times):.2f}",
            f"{1000 / np.mean(times):,.0f}",
            f"{3200 / seconds:,.0f}",
        )
    print(f"\nOne flush of the disk: {flush_milliseconds():.2f} ms")


def interference(client: Client, models: dict[str, str], served: str, frame: pl.DataFrame) -> None:
    header("Stream into", "Predictions", "Median alone, ms", "Beside it", "Ratio", "Rows a second")
    rows, chunk = frame.head(4000).to_dicts(), frame.head(2000).write_ndjson().encode()
    stop = threading.Event()

    def endless() -> Iterator[bytes]:
        while not stop.is_set():
            yield chunk

    def step(name: str) -> int:
        return client.model(name).describe().step

    for kind, name in models.items():
        for pace, gap in {"back to back": 0, "5 ms apart": 0.005}.items():
            asked = rows[:600] if gap else rows
            alone = np.median(latencies(client, f"{served}/predict", asked, gap))
            stop.clear()
            with ThreadPoolExecutor(1) as pool:
                pool.submit(flow, client, name, endless())
                time.sleep(0.5)
                first = step(name)
                times, seconds = timed(latencies, client, f"{served}/predict", asked, gap)
                rate, beside = (step(name) - first) / seconds, np.median(times)
                stop.set()
            row(
                kind, pace, f"{alone:.2f}", f"{beside:.2f}", f"{beside / alone:.2f}", f"{rate:,.0f}"
            )


def recovery(stream: Stream) -> None:
    """A second process has the same work to do as one that was killed and started again."""
    frame, times = labelled(stream), []
    with (
        TemporaryDirectory() as home,
        temporary_server("--workers=0", home=home) as writer,
        temporary_server("--workers=0", home=home) as reader,
    ):
        for tail in range(4000, 44_001, 8000):
            name = blank(writer, stream)
            flow(writer, name, frame.write_ndjson() * 4)
            for part in frame.head(tail).iter_slices(500):
                writer.model(name).update(part, atomic=True)
            times.append(timed(reader.predict, name, frame.row(0, named=True))[1])
    print(f"\nLongest recovery: {max(times):.2f} s")


def speed(streams: list[Stream]) -> None:
    bank = next(stream for stream in streams if stream.name == "bank_marketing")
    frame = labelled(bank).sample(fraction=1, shuffle=True, seed=0)
    with warm_server() as client:
        throughput(client, streams)
        served, trained = (client.train(upload(client, frame), "label").name for _ in range(2))
        models = {"From nothing": blank(client, bank), "From a trained model": trained}
        single_updates(client, models, frame.to_dicts())
        interference(client, models, served, frame)
    recovery(streams[0])


if __name__ == "__main__":
    every = [recorded(Path(sys.argv[2]), name) for name in RECORDED] + generated()
    {"accuracy": accuracy, "speed": speed}[sys.argv[1]](every)
