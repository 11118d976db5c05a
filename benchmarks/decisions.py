"""Policies beside Vowpal Wabbit and LinUCB, the off-policy intervals, and speed (which needs wrk).

python benchmarks/decisions.py regret DATA_FOLDER [TABLE ...]
python benchmarks/decisions.py intervals DATA_FOLDER
python benchmarks/decisions.py speed DATA_FOLDER
"""

import json
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from uuid import uuid4

import numpy as np
from bandits import LinUcb, SquareCb, answers, play
from common import header, row, timed, warm_server
from serving import wrk
from streams import Stream, recorded

from tabkiln.client import Client, JobError

TABLES = ("pendigits", "segment", "dry_bean", "covertype")
MOST_ROWS, SHUFFLES = 20_000, 3
LOGS, LOG_ROWS = 15, 5000


class Tabkiln:
    def __init__(self, client: Client, stream: Stream, **settings: Any) -> None:
        self.name, self._http, self._features = uuid4().hex, client.http, stream.features
        spec = {"actions": [*range(len(stream.classes))], "features": stream.types} | settings
        self._http.post("/v1/policies", json=spec | {"name": self.name}).raise_for_status()

    def decide(self, rows: Sequence[int]) -> list[int]:
        made = self._post("decisions", rows=self._features[rows].to_dicts())["decisions"]
        self._ids = [each["id"] for each in made]
        return [each["action"] for each in made]

    def reward(self, rewards: Sequence[float]) -> None:
        pairs = zip(self._ids, rewards, strict=True)
        self._post("rewards", rewards=[{"id": name, "reward": value} for name, value in pairs])

    def _post(self, route: str, **body: Any) -> Any:
        reply = self._http.post(f"/v1/policies/{self.name}/{route}", json=body)
        return reply.raise_for_status().json()


def regret(client: Client, streams: list[Stream]) -> None:
    players = {
        "tabkiln": lambda stream: Tabkiln(client, stream),
        "SquareCB": SquareCb,
        "SquareCB, gamma 1000": lambda stream: SquareCb(stream, "--gamma_scale 1000"),
        "LinUCB": lambda stream: LinUcb(stream, 1),
        "Greedy": lambda stream: LinUcb(stream, 0),
    }
    header("Regret", *players)
    found = []
    for stream in streams:
        randoms = map(np.random.default_rng, range(SHUFFLES))
        orders = [random.permutation(len(stream.truth))[:MOST_ROWS] for random in randoms]
        found.append(
            [np.mean([play(make(stream), stream, x) for x in orders]) for make in players.values()]
        )
        row(stream.name, *(f"{each:.3f}" for each in found[-1]))
    means = [*map(geometric_mean, zip(*found, strict=True))]
    row("Ours, as a ratio", *(f"{means[0] / mean:.2f}" for mean in means))


def intervals(client: Client, streams: list[Stream]) -> None:
    """Logs are drawn from a table with replacement, so the truth is a mean over the table."""
    found, random = defaultdict(list), np.random.default_rng(0)
    for stream in streams:
        best, rival = answers(stream), Tabkiln(client, stream)
        play(rival, stream, random.integers(len(best), size=400))
        every = np.tile(np.arange(len(best)), 60_000 // len(best))
        worth = np.mean(rival.decide(every.tolist()) == best[every])
        for exploration in [0.01, 0.1] * LOGS:
            logger = Tabkiln(client, stream, exploration=exploration)
            play(logger, stream, random.integers(len(best), size=LOG_ROWS), delay=100)
            action = int(random.integers(len(stream.classes)))
            for kind, spec, truth in [
                ("A fixed action", {"action": action}, np.mean(best == action)),
                ("Another policy", {"candidate": rival.name}, worth),
            ]:
                found[kind, exploration].append(judged(client, logger.name, spec, truth))
    names = ("Inverse propensity", "Self-normalised", "Doubly robust")
    header("Judged", "Exploration", "Refused", *(f"{name}: covers, width, error" for name in names))
    for key, runs in sorted(found.items()):
        means = np.mean([run for run in runs if run], axis=0)
        cells = (f"{covers:.0%}, {width:.2f}, {error:.3f}" for covers, width, error in means)
        row(*key, f"{runs.count([])} of {len(runs)}", *cells)


def judged(client: Client, log: str, spec: dict[str, Any], truth: float) -> list[tuple[float, ...]]:
    try:
        estimates = client.jobs.run("off_policy", policy=log, **spec).result["estimates"].values()
    except JobError as error:
        if error.code != "no_support":
            raise
        return []
    found = ((each["value"], *each["interval"]) for each in estimates)
    return [(low <= truth <= high, high - low, abs(value - truth)) for value, low, high in found]


def speed(client: Client, streams: list[Stream]) -> None:
    header(
        "Single decisions",
        "A second",
        "Beside rewards",
        "Median, ms",
        "Decisions in bulk",
        "Rewards in bulk",
    )
    for stream in streams:
        policy, rows = Tabkiln(client, stream), np.arange(20_000) % len(stream.truth)
        play(policy, stream, rows[:2000])
        url = f"{client.http.base_url}/v1/policies/{policy.name}/decisions"
        body = json.dumps({"rows": stream.features[:1].to_dicts()}).encode()
        (alone, _), (_, median) = (wrk(url, body, connections) for connections in (32, 1))
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            rewarding = pool.submit(keep_playing, policy, stream, rows[:1000], stop)
            beside, _ = wrk(url, body, 32)
            stop.set()
            rewarding.result()
        chosen, deciding = timed(policy.decide, rows.tolist())
        _, learning = timed(policy.reward, (chosen == answers(stream)[rows]).astype(float).tolist())
        bulk = (f"{len(rows) / seconds:,.0f}" for seconds in (deciding, learning))
        row(stream.name, f"{alone:,.0f}", f"{beside:,.0f}", f"{median:.2f}", *bulk)


def keep_playing(policy: Tabkiln, stream: Stream, rows: np.ndarray, stop: threading.Event) -> None:
    while not stop.is_set():
        play(policy, stream, rows, delay=100)


if __name__ == "__main__":
    tables = [recorded(Path(sys.argv[2]), name) for name in sys.argv[3:] or TABLES]
    with warm_server() as server:
        {"regret": regret, "intervals": intervals, "speed": speed}[sys.argv[1]](server, tables)
