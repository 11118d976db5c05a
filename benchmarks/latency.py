"""How soon a job starts, and how soon a cancel frees its slot."""

import statistics
import time

from common import header, row, three_classes, upload, warm_up

from tabkiln import Client
from tabkiln.resources import Dataset
from tabkiln.sandbox import temporary_server


def submit(client: Client, dataset: Dataset, epochs: int) -> str:
    return client.jobs.submit("train", dataset=dataset.id, target="y", params={"epochs": epochs}).id


def show(what: str, seconds: list[float]) -> None:
    row(what, f"{1000 * statistics.median(seconds):.1f}", f"{1000 * max(seconds):.1f}")


def cancel_delay(client: Client, large: Dataset, small: Dataset, after: float) -> float:
    """From the cancel to the start of the job that was waiting for the only slot."""
    endless = submit(client, large, epochs=100_000)
    waiting = submit(client, small, epochs=1)
    time.sleep(after)
    cancelled = client.jobs.cancel(endless)
    return (client.jobs.wait(waiting).started_at - cancelled.finished_at).total_seconds()


def main() -> None:
    header("What", "Median ms", "Worst ms")
    with temporary_server("--workers=1") as client:
        warm_up(client)
        table = three_classes(300_000, 30)
        small, large = upload(client, table.head(2000)), upload(client, table)
        jobs = [client.jobs.wait(submit(client, small, epochs=1)) for _ in range(20)]
        show("Queued to running", [(j.started_at - j.created_at).total_seconds() for j in jobs])
        show(
            "Cancel to free slot",
            [cancel_delay(client, large, small, 0.5 * i) for i in range(1, 9)],
        )


if __name__ == "__main__":
    main()
