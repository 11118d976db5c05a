"""What the benchmarks share."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from tabkiln.client import Client, TabkilnWarning
from tabkiln.resources import Dataset
from tabkiln.sandbox import temporary_server

T = TypeVar("T")

warnings.simplefilter("ignore", TabkilnWarning)


def timed(call: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def read_table(path: Path, **options: Any) -> pl.DataFrame:
    """With types, which a space beside a number would hide."""
    cells = pl.read_csv(path, infer_schema=False).select(
        pl.all().str.strip_chars().replace("", None)
    )
    return pl.read_csv(cells.write_csv().encode(), infer_schema_length=None, **options)


def three_classes(rows: int, columns: int, seed: int = 0) -> pl.DataFrame:
    """Normal columns, and a noisy label `y` from a random network with one hidden layer."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns), dtype=np.float32).round(4)
    hidden = np.maximum(x @ random.normal(0, columns**-0.5, (columns, 16)), 0)
    logits = hidden @ random.normal(size=(16, 3))
    logits = 4 * (logits - logits.mean(axis=0)) / logits.std(axis=0)
    return pl.DataFrame(x).with_columns(y=(logits + random.gumbel(size=(rows, 3))).argmax(axis=1))


def upload(client: Client, frame: pl.DataFrame) -> Dataset:
    """As CSV, which is what most tables come as."""
    return client.datasets.upload(frame.write_csv().encode())


def warm_up(client: Client, slots: int = 2) -> None:
    """Returns when the slots have started, so that importing torch is in no one's time."""
    dataset = upload(client, three_classes(200, 4))
    spec = {"dataset": dataset.id, "target": "y"}
    for job in [client.jobs.submit("train", **spec) for _ in range(3 * slots)]:
        client.jobs.wait(job.id)


@contextmanager
def warm_server() -> Iterator[Client]:
    with temporary_server() as client:
        warm_up(client)
        yield client
