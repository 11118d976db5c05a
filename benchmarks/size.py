"""Time and memory of the default job on large tables."""

import argparse
import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil
from common import header, row, three_classes, timed, warm_server

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from textbook import read_fashion_mnist


@contextmanager
def peak_memory() -> Iterator[list[int]]:
    """Samples all of the service's processes. Memory that they share is counted once."""
    samples, done = [0], threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            with suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                samples.append(sum(process.memory_full_info().pss for process in processes))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def measure(name: str, train: pl.DataFrame, test: pl.DataFrame, **spec: Any) -> None:
    train.write_csv(file := io.BytesIO())
    with warm_server() as client, peak_memory() as samples:
        dataset, uploading = timed(client.datasets.upload, file.getvalue())
        model, training = timed(client.train, dataset, "y", **spec)
        right = model.predict(test)["y"] == test["y"]
    row(
        name,
        f"{uploading:.1f}",
        f"{training:.0f}",
        f"{max(samples) / 1e9:.2f}",
        f"{right.mean():.3f}",
    )


def with_shops(rows: int, shops: int) -> pl.DataFrame:
    """A third of the labels are decided by a category of very many levels."""
    shop = pl.Series(np.random.default_rng(1).integers(shops, size=rows))
    table = three_classes(rows, 49).with_columns(shop="s" + shop.cast(pl.String))
    return table.with_columns(y=pl.when(shop % 3 == 0).then(shop // 3 % 3).otherwise("y"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--fashion-mnist", type=Path, help="a folder of its four .gz files")
    options = parser.parse_args()
    header("Table", "Upload s", "Training s", "Peak GB", "Test accuracy")
    for rows in options.rows:
        table = with_shops(rows + 10_000, rows // 10)
        measure(f"{rows:,} rows, {rows // 10:,} shops", table.head(rows), table.tail(10_000))
    if options.rows:
        table = table.head(20_000)
        for trials, folds in [(2, 5), (40, 5), (2, 20)]:
            spec = {"search": {"trials": trials}, "cv": {"folds": folds}, "params": {"epochs": 2}}
            name = f"10,000 rows, {trials} trials, {folds} folds"
            measure(name, table.head(10_000).drop("shop"), table.tail(10_000), **spec)
    if folder := options.fashion_mnist:
        measure("Fashion-MNIST", *(read_fashion_mnist(folder, part) for part in ("train", "t10k")))


if __name__ == "__main__":
    main()
