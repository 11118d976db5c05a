"""How long a clean CSV of 500 MB takes to upload, beside polars' own read and write of it."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil
from common import header, row, three_classes, timed

from tabkiln.sandbox import temporary_server


def tables() -> dict[str, pl.DataFrame]:
    numbers, random = three_classes(50_000, 30), np.random.default_rng(0)
    words = {f"word{n}": random.choice([f"level {i}" for i in range(40)], 50_000) for n in range(8)}
    days = np.datetime64("2020-01-01") + random.integers(2000, size=50_000)
    return {
        "30 numbers": numbers,
        "11 numbers, 8 categories, a date": numbers[:, 20:].with_columns(**words, day=days),
    }


def main() -> None:
    header("Columns", "Upload s", "polars s", "Ratio", "The server's peak memory, MB")
    for name, frame in tables().items():
        with (
            TemporaryDirectory() as folder,
            temporary_server("--workers=0") as client,
            ThreadPoolExecutor(1) as pool,
        ):
            path, body = Path(folder, "table.csv"), frame.write_csv(include_header=False)
            path.write_text(frame.head(0).write_csv() + body * round(500e6 / len(body)))
            theirs = timed(lambda path=path: pl.read_csv(path).write_parquet(path.with_suffix("")))[
                1
            ]
            [server], peak = psutil.Process().children(), 0
            upload = pool.submit(timed, client.datasets.upload, path)
            while not upload.done():
                peak = max(peak, server.memory_info().rss)
                time.sleep(0.02)
            ours = upload.result()[1]
            row(name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.1f}", peak >> 20)


if __name__ == "__main__":
    main()
