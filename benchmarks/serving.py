"""Predictions beside the model servers, and through each way in. Needs wrk.

    python benchmarks/serving.py peers DATA_FOLDER [--litserve PYTHON] [--mlserver PYTHON]
    python benchmarks/serving.py ways DATA_FOLDER

The peers pin versions that clash with ours, so each is run by the Python of its own environment.
"""

import argparse
import http.client
import io
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import httpx
import numpy as np
import polars as pl
import psutil
from common import header, read_table, row, timed, upload

from tabkiln import Client
from tabkiln.sandbox import clean_environment, client_at, free_port, running, wait_until_ready

KEY = "benchmark"
SECONDS = 5
Body = Callable[[pl.DataFrame], bytes]


def as_rows(frame: pl.DataFrame, key: str = "rows") -> bytes:
    return b'{"%b":%b}' % (key.encode(), frame.write_json().encode())


def as_tensors(frame: pl.DataFrame) -> bytes:
    inputs = [
        {"name": column.name, "shape": [len(frame)], "data": column.to_list(), "datatype": "INT64"}
        | (
            {"datatype": "BYTES", "parameters": {"content_type": "str"}}
            if column.dtype == pl.String
            else {}
        )
        for column in frame
    ]
    return json.dumps({"inputs": inputs}).encode()


def as_parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def wrk(url: str, body: bytes, connections: int, seconds: int = SECONDS) -> tuple[float, float]:
    """Requests a second, and the median in milliseconds."""
    with NamedTemporaryFile(suffix=".lua") as script:
        script.write(b'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\n')
        script.write(
            b'wrk.headers["Authorization"] = "Bearer %b"\nwrk.body = [==[%b]==]\n'
            % (KEY.encode(), body)
        )
        script.flush()
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--latency", "--timeout=10s"]
        text = subprocess.check_output(["wrk", *options, "-s", script.name, url], text=True)
    assert "Non-2xx" not in text, text
    median, unit = re.findall(r"50%\s+([\d.]+)(\w+)", text)[0]
    rate = re.findall(r"Requests/sec:\s+([\d.]+)", text)[0]
    return float(rate), float(median) * {"us": 0.001, "ms": 1, "s": 1000}[unit]


def measure(name: str, url: str, frame: pl.DataFrame, body: Body = as_rows) -> None:
    wrk(url, body(frame[:1]), 32, seconds=2)
    many, one = (wrk(url, body(frame[:1]), connections) for connections in (32, 1))
    bulk = [wrk(url, body(frame[:1000]), connections)[0] for connections in (1, 4)]
    row(name, f"{many[0]:,.0f}", f"{one[1]:.3f}", *(f"{1000 * rate:,.0f}" for rate in bulk))


@contextmanager
def ours(table: Path, **settings: str) -> Iterator[tuple[Client, psutil.Process]]:
    port = free_port()
    with (
        TemporaryDirectory() as home,
        client_at(port, KEY) as client,
        Path(home, "log").open("w") as log,
    ):
        environment = clean_environment({"TABKILN_HOME": home, "TABKILN_API_KEY": KEY, **settings})
        with running(
            "serve", f"--port={port}", "--workers=1", env=environment, stderr=log
        ) as server:
            wait_until_ready(client.http, server)
            client.train(table, "income", name="adult", promote=True)
            yield client, psutil.Process(server.pid)


@contextmanager
def peer(command: list[str], path: str, probe: bytes, table: Path) -> Iterator[str]:
    port = free_port()
    settings = {
        "PORT": str(port),
        "TABLE": str(table),
        "OMP_NUM_THREADS": "1",
        "BENTOML_DO_NOT_TRACK": "true",
    }
    url, servers = f"http://127.0.0.1:{port}{path}", Path(__file__).parent.resolve() / "servers"
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(
            [part.format(port=port) for part in command],
            cwd=folder,
            env=os.environ | settings | {"PYTHONPATH": str(servers), "BENTOML_HOME": folder},
            stdout=subprocess.DEVNULL,
        ) as process,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.post(url, json=json.loads(probe), trust_env=False).is_success:
                        break
                time.sleep(0.5)
            yield url
        finally:
            # Not by their process group, which BentoML's workers leave.
            for each in [server := psutil.Process(process.pid), *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


def beside_peers(table: Path, options: argparse.Namespace) -> None:
    labelled = read_table(table)
    frame = labelled.drop("income")
    header(
        "Server", "Requests a second", "Median, ms", "Rows a second, 1 connection", "4 connections"
    )
    databases = {"SQLite": {}} | (
        {"PostgreSQL": {"TABKILN_DATABASE_URL": options.postgresql}} if options.postgresql else {}
    )
    for database, settings in databases.items():
        with ours(table, **settings) as (client, _):
            url = f"{client.http.base_url}/v1/models/adult/predict"
            measure(f"tabkiln, {database}", url, frame)
            client.model("adult").update(labelled[:5000], atomic=True)
            measure(f"tabkiln, {database}, online", url, frame)
    bento = ["-m", "bentoml", "serve", "with_bentoml:Service", "--host=127.0.0.1", "--port={port}"]
    for name, python, arguments, path, body in [
        ("FastAPI by hand", options.by_hand, ["-m", "by_hand"], "/predict", as_rows),
        ("LitServe, batching", options.litserve, ["-m", "with_litserve"], "/predict", as_rows),
        ("BentoML, batching", options.litserve, bento, "/predict", as_rows),
        (
            "MLServer",
            options.mlserver,
            ["-m", "with_mlserver"],
            "/v2/models/adult/infer",
            as_tensors,
        ),
    ]:
        if python:
            with peer([python, *arguments], path, body(frame[:1]), table) as url:
                measure(name, url, frame, body)


def milliseconds(
    client: Client, path: str, body: bytes, kind: str, is_done: Callable[[int], bool]
) -> list[float]:
    connection, times = http.client.HTTPConnection("127.0.0.1", client.http.base_url.port), []
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": kind, "Accept": kind}
    while not is_done(len(times)):
        start = time.perf_counter()
        connection.request("POST", path, body, headers)
        reply = connection.getresponse()
        assert (reply.read(), reply.status)[1] == 200
        times.append(1000 * (time.perf_counter() - start))
    connection.close()
    return times


def each_way(client: Client, frame: pl.DataFrame) -> None:
    sizes, predict = {1: 200, 1000: 30, 100_000: 3}, "/v1/models/adult/predict"
    header("Way in and out", *(f"{rows:,} rows, ms" for rows in sizes))
    for name, path, kind, body in [
        ("JSON", predict, "application/json", as_rows),
        ("CSV", predict, "text/csv", lambda part: part.write_csv().encode()),
        ("Parquet", predict, "application/vnd.apache.parquet", as_parquet),
        (
            "Arrow",
            predict,
            "application/vnd.apache.arrow.stream",
            lambda x: x.write_ipc_stream(None).getvalue(),
        ),
        ("V2", "/v2/models/adult/infer", "application/json", as_tensors),
        (
            "MLflow",
            "/v1/models/adult/invocations",
            "application/json",
            lambda x: as_rows(x, "instances"),
        ),
    ]:
        times = [
            milliseconds(client, path, body(frame[:rows]), kind, count.__eq__)
            for rows, count in sizes.items()
        ]
        row(name, *(f"{np.median(each):.3g}" for each in times))
    datasets = [upload(client, frame[:rows]).id for rows in sizes]
    row(
        "The predict job",
        *(
            f"{1000 * timed(client.jobs.run, 'predict', model='adult', dataset=x)[1]:.3g}"
            for x in datasets
        ),
    )


def stalls(client: Client, frame: pl.DataFrame) -> None:
    header("Small requests beside", "Median, ms", "99th percentile", "Longest")
    large, csv, path = (
        as_rows(frame[:300_000]),
        frame.write_csv().encode(),
        "/v1/models/adult/predict",
    )
    dataset = upload(client, frame[:200].with_columns(y=pl.int_range(200) % 2))
    cold = [client.train(dataset, "y", params={"epochs": 1}).name for _ in range(10)]
    for name, work in {
        "Nothing": lambda: time.sleep(1),
        f"A JSON request of {len(large) >> 20} MB": lambda: client.http.post(
            path, content=large
        ).raise_for_status(),
        f"An upload of {len(csv) >> 20} MB": lambda: client.datasets.upload(csv),
        "Ten models being loaded": lambda: [
            client.http.post(
                f"/v1/models/{model}/predict", content=as_rows(frame[:1])
            ).raise_for_status()
            for model in cold
        ],
    }.items():
        with ThreadPoolExecutor(1) as pool:
            busy = pool.submit(work)
            times = milliseconds(
                client,
                path,
                as_rows(frame[:1]),
                "application/json",
                lambda _, busy=busy: busy.done(),
            )
            busy.result()
        row(name, *(f"{x:.3g}" for x in np.percentile(times, [50, 99, 100])))


def large_job(client: Client, server: psutil.Process, frame: pl.DataFrame) -> None:
    header("Predict job", "Seconds", "The worker's peak memory, MB")
    for rows in (500_000, 5_000_000):
        dataset, peak = upload(client, pl.concat([frame] * 5)[:rows]).id, 0
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(timed, client.jobs.run, "predict", model="adult", dataset=dataset)
            while not job.done():
                peak = max(peak, *(child.memory_info().rss for child in server.children()))
                time.sleep(0.05)
        row(f"{rows:,} rows", f"{job.result()[1]:.1f}", peak >> 20)


def ways_in(table: Path) -> None:
    frame = read_table(table).drop("income").sample(1_000_000, with_replacement=True, seed=0)
    with ours(table) as (client, server):
        each_way(client, frame)
        stalls(client, frame)
        large_job(client, server, frame)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["peers", "ways"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--by-hand", default=sys.executable)
    parser.add_argument(
        "--litserve", help="a Python with litserve, bentoml, pandas and scikit-learn"
    )
    parser.add_argument("--mlserver", help="a Python with mlserver and scikit-learn")
    parser.add_argument("--postgresql", help="the URL of an empty database")
    given = parser.parse_args()
    adult = given.data.resolve() / "adult.csv.gz"
    beside_peers(adult, given) if given.part == "peers" else ways_in(adult)
