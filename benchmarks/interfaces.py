"""The same work by raw HTTP, by the client and by the commands, in turns and in one run.

Raw HTTP is the fewest requests that do the work, over httpx, with nothing checked or tidied up.
It starts and ends where the client or the command does: at a frame, at rows or at a file. The
commands are called in this process, which leaves out the imports and parsing the arguments. A
command has to open a connection, so the raw requests beside it do too.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import httpx
import numpy as np
import polars as pl
from common import header, row, three_classes, timed, warm_server
from typer.main import get_command

from tabkiln import Client
from tabkiln.cli import app

Work = Callable[[], object]
Pair = tuple[str, Work, Work]  # the way in, by raw HTTP and by ours

NDJSON = {"Content-Type": "application/x-ndjson"}
ARROW = {"Accept": "application/vnd.apache.arrow.stream"}
FEATURES = {f"column_{number}": "number" for number in range(20)} | {"city": "category"}
SHORT = {"epochs": 2}  # so that the interface's share of the time is as large as it can be


class Raw:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http
        self.is_one_off = False

    def post(
        self, path: str, headers: dict[str, str] | None = None, **options: Any
    ) -> httpx.Response:
        closing = {"Connection": "close"} if self.is_one_off else {}
        reply = self._http.post(f"/v1/{path}", headers=(headers or {}) | closing, **options)
        return reply.raise_for_status()

    def job(self, table: Any, **spec: Any) -> Any:
        dataset = self.post("datasets", content=table).json()["id"]
        job = self.post("jobs", json={"dataset": dataset, **spec}).json()
        while job["finished_at"] is None:
            job = self._http.get(f"/v1/jobs/{job['id']}?wait=60").json()
        assert job["status"] == "succeeded"
        return job


def pieces(content: bytes) -> bytes | Iterator[bytes]:
    """httpx is slow to send one large string of bytes."""
    if len(content) <= (size := 1 << 20):
        return content
    return (content[start : start + size] for start in range(0, len(content), size))


def as_arrow(frame: pl.DataFrame) -> bytes | Iterator[bytes]:
    return pieces(frame.write_ipc_stream(None).getvalue())


APP = get_command(app)


def command(*words: object) -> Work:
    found, arguments = APP, [*map(str, words)]
    while hasattr(found, "commands"):
        found = found.commands[arguments.pop(0)]
    parsed = found.make_context(found.name, arguments)

    def run() -> None:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            found.invoke(parsed)

    return run


class Bench:
    def __init__(self, client: Client, folder: Path) -> None:
        self.client, self.raw, self.folder = client, Raw(client.http), folder
        self.model = client.train(self.table(2000)[0], "y")

    def table(self, rows: int) -> tuple[pl.DataFrame, Path]:
        city = np.random.default_rng(0).choice(["Lagos", "Lima", "Oslo", "Pune"], rows)
        frame = three_classes(max(rows, 10), 20).head(rows).with_columns(city=city)
        frame.write_csv(path := self.folder / f"{rows}.csv")
        return frame, path

    def train(self, frame: pl.DataFrame, path: Path) -> Iterator[Pair]:
        spec = {"kind": "train", "target": "y", "params": SHORT}
        yield (
            "Client, frame",
            lambda: self.raw.job(as_arrow(frame), **spec),
            lambda: self.client.train(frame, "y", params=SHORT),
        )
        yield (
            "Command, CSV",
            lambda: self.raw.job(pieces(path.read_bytes()), **spec),
            command("train", path, "--target=y", f"--set=params={json.dumps(SHORT)}"),
        )

    def shift(self, frame: pl.DataFrame, path: Path) -> Iterator[Pair]:
        spec = {"kind": "shift", "model": self.model.name, "correction": "none"}
        yield (
            "Client, frame",
            lambda: self.raw.job(as_arrow(frame), **spec),
            lambda: self.model.shift(frame, correction="none"),
        )
        yield (
            "Command, CSV",
            lambda: self.raw.job(pieces(path.read_bytes()), **spec),
            command("shift", self.model.name, path, "--correction=none"),
        )

    def predict(self, frame: pl.DataFrame, path: Path) -> Iterator[Pair]:
        route, output = f"models/{self.model.name}/predict", self.folder / "answers.csv"

        def by_arrow() -> pl.DataFrame:
            reply = self.raw.post(route, content=as_arrow(frame), headers=ARROW)
            return pl.read_ipc_stream(reply.content)

        def by_json() -> pl.DataFrame:
            return pl.read_ipc_stream(
                self.raw.post(route, json={"rows": rows}, headers=ARROW).content
            )

        def by_csv() -> None:
            content, headers = pieces(path.read_bytes()), {"Accept": "text/csv"}
            output.write_bytes(self.raw.post(route, content=content, headers=headers).content)

        yield "Client, frame", by_arrow, lambda: self.model.predict(frame)
        if len(frame) <= 1000:
            rows = frame.to_dicts()
            yield "Client, rows", by_json, lambda: self.model.predict(rows)
        yield "Command, CSV", by_csv, command("predict", self.model.name, path, "-o", output)

    def update(self, frame: pl.DataFrame, path: Path) -> Iterator[Pair]:
        model = self.client.models.create(
            uuid4().hex, target="y", features=FEATURES, classes=[0, 1, 2]
        )
        route, rows, lines = (
            f"models/{model.name}/updates",
            frame.to_dicts(),
            path.with_suffix(".ndjson"),
        )
        frame.write_ndjson(lines)
        os.mkfifo(pipe := path.with_suffix(".pipe"))

        def send(content: bytes) -> None:
            assert (
                b"error"
                not in self.raw.post(route, content=pieces(content), headers=NDJSON).content
            )

        def send_frame(frame: pl.DataFrame) -> None:
            send(frame.write_ndjson().encode())

        def send_rows() -> None:
            if len(rows) == 1:
                self.raw.post(route, json={"rows": rows})
            else:
                send("\n".join(map(json.dumps, rows)).encode())

        def piped(work: Work) -> Work:
            def run() -> None:
                with subprocess.Popen(["cp", lines, pipe]):
                    work()

            return run

        yield "Client, frame", lambda: send_frame(frame), lambda: model.update(frame)
        yield (
            "Client, rows",
            send_rows,
            lambda: model.update(rows if len(rows) == 1 else iter(rows)),
        )
        yield (
            "Command, CSV",
            lambda: send_frame(pl.read_csv(path)),
            command("update", model.name, path),
        )
        yield (
            "Command, NDJSON pipe",
            piped(lambda: send(pipe.read_bytes())),
            piped(command("update", model.name, pipe)),
        )

    def decide(self, frame: pl.DataFrame, path: Path) -> Iterator[Pair]:
        policy = self.client.policies.create(uuid4().hex, ["a", "b", "c"], FEATURES)
        route, output = f"policies/{policy.name}/decisions", self.folder / "decisions.csv"

        def send(frame: pl.DataFrame) -> pl.DataFrame:
            body = b'{"rows":%b}' % frame.write_json().encode()
            return pl.DataFrame(self.raw.post(route, content=pieces(body)).json()["decisions"])

        yield "Client, frame", lambda: send(frame), lambda: policy.decide(frame)
        if len(frame) == 1:
            rows = frame.to_dicts()
            yield (
                "Client, rows",
                lambda: self.raw.post(route, json={"rows": rows}).json(),
                lambda: policy.choose(rows[0]),
            )
        yield (
            "Command, CSV",
            lambda: send(pl.read_csv(path)).write_csv(output),
            command("policies", "decide", policy.name, path, "-o", output),
        )


SIZES = {
    "train": (500, 50_000),
    "shift": (500, 50_000),
    "predict": (1, 1000, 200_000),
    "update": (1, 1000, 30_000),
    "decide": (1, 1000, 30_000),
}


def medians(raw: Work, ours: Work, seconds: float) -> list[float]:
    """After one turn each to warm up, each goes first as often as the other."""
    times: dict[Work, list[float]] = {raw: [], ours: []}
    turn = timed(raw)[1] + timed(ours)[1]
    for number in range(2 * max(1, min(150, round(seconds / turn / 2)))):
        for work in (raw, ours) if number % 2 else (ours, raw):
            times[work].append(timed(work)[1])
    return [statistics.median(each) for each in times.values()]


def start_up(*arguments: str) -> float:
    line = [sys.executable, "-m", "tabkiln", *arguments]
    return statistics.median(timed(subprocess.check_output, line)[1] for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=SIZES, default=[*SIZES])
    parser.add_argument("--seconds", type=float, default=2, help="for each line, or two turns")
    options = parser.parse_args()
    with warm_server() as client, TemporaryDirectory() as folder:
        os.environ["TABKILN_URL"] = str(client.http.base_url)
        bench = Bench(client, Path(folder))
        header("Work", "Rows", "Way in", "Raw HTTP, ms", "Ours, ms", "Ratio")
        for work in options.only:
            for rows in SIZES[work]:
                for way, *pair in getattr(bench, work)(*bench.table(rows)):
                    bench.raw.is_one_off = way.startswith("Command")
                    raw, ours = medians(*pair, options.seconds)
                    times = (f"{1000 * x:,.{2 if x < 0.1 else 0}f}" for x in (raw, ours))
                    row(work, f"{rows:,}", way, *times, f"{ours / raw:.2f}")
        print(f"\n`tabkiln --help`: {start_up('--help'):.2f} s.", end=" ")
        print(f"`tabkiln models list`, start to end: {start_up('models', 'list'):.2f} s.")


if __name__ == "__main__":
    main()
