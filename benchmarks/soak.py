"""Jobs and updates under random kill -9. Counts work that was lost or done twice.

python benchmarks/soak.py [--postgresql URL --redis URL]
"""

import argparse
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import psutil
from common import header, row, three_classes

from tabkiln.sandbox import clean_environment, client_at, free_port

JOBS, UPDATES, KILLS, CLIENTS = 200, 100_000, 50, 16
VICTIMS = ("a worker", "an API process", "the whole service")


class Service:
    def __init__(self, settings: dict[str, str]) -> None:
        self.port, self._environment = free_port(), clean_environment(settings)
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "tabkiln", "serve", f"--port={self.port}", "--processes=2"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, env=self._environment, **quiet)

    def family(self, marker: str = "") -> list[psutil.Process]:
        root, found = psutil.Process(self.process.pid), []
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                found += [process] * (marker in " ".join(process.cmdline()))
        return found

    def kill(self, victim: str, chance: random.Random) -> None:
        marker = {"a worker": "worker.app", "an API process": "spawn_main"}.get(victim, "")
        while not (found := self.family(marker)):
            time.sleep(0.1)
        for process in [chance.choice(found)] if marker else found:
            with suppress(psutil.Error):
                process.kill()
        if not marker:
            self.process.wait()
            self.start()

    def megabytes(self) -> int:
        total = 0
        for process in self.family():
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total >> 20


def insist(
    api: httpx.Client, method: str, path: str, key: str | None = None, **options: Any
) -> Any:
    """Repeat a request until it is answered, as a client should."""
    while True:
        with suppress(httpx.TransportError):
            reply = api.request(
                method, path, headers={"Idempotency-Key": key} if key else {}, **options
            )
            if reply.status_code != 503:
                return reply.raise_for_status().json()
        time.sleep(0.2)


def soak(service: Service, api: httpx.Client) -> None:
    table, chance = three_classes(2000, 8), random.Random(0)
    rows, steps, jobs, kills, memory = table.to_dicts(), [], [], Counter(), []
    dataset = insist(api, "POST", "/v1/datasets", "table", content=table.write_csv())["id"]
    blank = {"name": "live", "task": "classification", "target": "y", "classes": [0, 1, 2]}
    insist(
        api,
        "POST",
        "/v1/models",
        "live",
        json=blank | {"features": dict.fromkeys(table.columns[:-1], "number")},
    )
    spec = {
        "kind": "train",
        "dataset": dataset,
        "target": "y",
        "name": "trained",
        "params": {"epochs": 5},
    }
    counting = threading.Lock()

    def update(client: int) -> None:
        with client_at(service.port) as own:
            for number in range(client, UPDATES, CLIENTS):
                body = {"rows": [rows[number % len(rows)]]}
                step = insist(own.http, "POST", "/v1/models/live/updates", f"u{number}", json=body)[
                    "step"
                ]
                with counting:
                    steps.append(step)

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients, start = pool.map(update, range(CLIENTS)), time.monotonic()
        for turn in range(KILLS):  # spread over the updates, with jobs running at each
            while len(steps) < UPDATES * (turn + 0.5) / KILLS:
                time.sleep(0.05)
            for _ in range(JOBS // KILLS):
                jobs.append(insist(api, "POST", "/v1/jobs", f"j{len(jobs)}", json=spec)["id"])
            time.sleep(chance.uniform(0.1, 0.5))
            memory.append(service.megabytes())
            kills[victim := chance.choices(VICTIMS, (2, 2, 1))[0]] += 1
            service.kill(victim, chance)
        list(clients)
    while any(insist(api, "GET", f"/v1/jobs/{job}?wait=60")["finished_at"] is None for job in jobs):
        pass
    listed = insist(api, "GET", "/v1/jobs?limit=1000")["items"]
    made = [job["result"]["version"] for job in listed if job["result"]]
    versions, learned = (
        insist(api, "GET", "/v1/models/trained")["versions"],
        insist(api, "GET", "/v1/models/live")["step"],
    )
    header("Work", "Accepted", "Lost", "Doubled")
    row(
        "Jobs",
        JOBS,
        len(set(jobs) - {job["id"] for job in listed}) + len(set(made) - set(versions)),
        len(listed) - JOBS + len(versions) - len(made),
    )
    row(
        "Updates",
        UPDATES,
        UPDATES - len(set(steps)) + max(0, UPDATES - learned),
        max(0, learned - UPDATES),
    )
    print(f"\n{time.monotonic() - start:.0f} s. Killed: {dict(kills)}.")
    print(
        "Jobs ended:",
        dict(Counter(job["error"]["code"] if job["error"] else job["status"] for job in listed)),
    )
    print("Jobs run again:", sum(job["attempt"] > 1 for job in listed))
    print(
        "Peak MB in each fifth:",
        [max(memory[i : i + KILLS // 5]) for i in range(0, KILLS, KILLS // 5)],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--postgresql", default="", help="the URL of an empty database")
    parser.add_argument("--redis", default="")
    given = parser.parse_args()
    with TemporaryDirectory() as home:
        urls = {"TABKILN_DATABASE_URL": given.postgresql, "TABKILN_BROKER_URL": given.redis}
        running = Service({"TABKILN_HOME": home, **urls})
        try:
            with client_at(running.port) as client:
                soak(running, client.http)
        finally:
            running.process.terminate()
            running.process.wait()
