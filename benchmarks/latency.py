"""How soon a job starts, and how soon a cancel frees its slot."""

import statistics
import time
from datetime import datetime
from typing import Any

from common import header, row, three_classes, warm_up

from tabkiln.sandbox import Api, temporary_server


def moment(job: Any, field: str) -> float:
    return datetime.fromisoformat(job[field]).timestamp()


def show(what: str, seconds: list[float]) -> None:
    row(what, f"{1000 * statistics.median(seconds):.1f}", f"{1000 * max(seconds):.1f}")


def cancel_delay(api: Api, large: str, small: str, after: float) -> float:
    """From the cancel to the start of the job that was waiting for the only slot."""
    endless = api.submit(large, "y", params={"epochs": 100_000})
    waiting = api.submit(small, "y", params={"epochs": 1})
    time.sleep(after)
    cancelled = api.call("POST", f"/v1/jobs/{endless}/cancel")
    return moment(api.wait(waiting), "started_at") - moment(cancelled, "finished_at")


def main() -> None:
    header("What", "Median ms", "Worst ms")
    with temporary_server("--workers=1") as api:
        warm_up(api)
        table = three_classes(300_000, 30)
        small, large = api.upload(table.head(2000)), api.upload(table)
        jobs = [api.wait(api.submit(small, "y", params={"epochs": 1})) for _ in range(20)]
        show("Queued to running", [moment(j, "started_at") - moment(j, "created_at") for j in jobs])
        show("Cancel to free slot", [cancel_delay(api, large, small, 0.5 * i) for i in range(1, 9)])


if __name__ == "__main__":
    main()
