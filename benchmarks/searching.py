"""Successive halving beside a full grid, and two one-core workers beside one."""

import argparse
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from common import header, row, timed, upload, warm_server, warm_up
from grids import GRIDS, Grid
from quality import Case, read_index

from tabkiln.sandbox import clean_environment, running, temporary_server

TABLES = ["concrete", "abalone", "phoneme", "telco_churn", "segment", "magic"]
SPACE = {
    "learning_rate": [0.001, 0.004, 0.016],
    "weight_decay": [0.01, 0.1, 1.0],
    "dropout": [0.0, 0.1, 0.3],
}


def halving(folder: Path) -> None:
    header(
        "Table", "Grid error", "Grid s", "Halving error", "Halving s", "Error ratio", "Time ratio"
    )
    ratios = []
    with warm_server() as client:
        for entry in read_index(folder, TABLES):
            case = Case(folder, entry, split=0)
            grid, halved = (
                case.tabkiln(client, search={"method": method, "space": SPACE})[0]
                for method in ("grid", "halving")
            )
            ratios.append((halved[0] / grid[0], halved[1] / grid[1]))
            figures = (f"{grid[0]:.4g}", f"{grid[1]:.1f}", f"{halved[0]:.4g}", f"{halved[1]:.1f}")
            row(entry["name"], *figures, *(f"{ratio:.3f}" for ratio in ratios[-1]))
    row(
        "Geometric mean",
        *[""] * 4,
        *(f"{geometric_mean(r):.3f}" for r in zip(*ratios, strict=True)),
    )


def workers() -> None:
    header("One-core workers", "Seconds", "Best log-loss")
    grid = Grid(*GRIDS["large"][:-1], epochs=16)
    with TemporaryDirectory() as home, ExitStack() as stack:
        client = stack.enter_context(temporary_server("--workers=0", home=home))
        dataset = upload(client, grid.frame)
        for count, core in enumerate(sorted(os.sched_getaffinity(0))[:2], start=1):
            environment = clean_environment({"TABKILN_HOME": home})
            pin = partial(os.sched_setaffinity, 0, [core])
            stack.enter_context(
                running("worker", "--concurrency=1", env=environment, preexec_fn=pin)
            )
            warm_up(client)
            error, seconds = timed(grid.tabkiln, client, dataset)
            row(count, f"{seconds:.1f}", error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="as for quality.py; needed for halving")
    if folder := parser.parse_args().data:
        halving(folder)
    workers()
