"""Prometheus metrics. Requests are counted by each process; the rest is read from the database."""

import os
from collections.abc import Iterator
from functools import cache
from typing import get_args

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    REGISTRY,
    Counter,
    Histogram,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector, CollectorRegistry

from tabkiln.decisions.report import Totals
from tabkiln.shift.report import Verdict
from tabkiln.storage import census
from tabkiln.storage.database import Database

MEDIA_TYPE = CONTENT_TYPE_PLAIN_0_0_4
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_REQUESTS = Counter("tabkiln_requests", "Requests answered.", ["method", "route", "status"])
_LATENCY = Histogram(
    "tabkiln_request_duration_seconds", "Time to answer.", ["method", "route"], buckets=_SECONDS
)


def count(method: str, route: str, status: int, seconds: float) -> None:
    requests, latency = _series(method, route, status)
    requests.inc()
    latency.observe(seconds)


@cache
def _series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(method, route, status), _LATENCY.labels(method, route)


def exposition(database: Database) -> bytes:
    registry = CollectorRegistry()
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # which `tabkiln serve` sets
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(REGISTRY)
    registry.register(_Stored(database))
    return generate_latest(registry)


class _Stored(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        with self._database.read() as connection:
            found = census.take(connection)
        queued = sum(count for (_, status), count in found.jobs.items() if status == "queued")
        yield GaugeMetricFamily("tabkiln_queue_depth", "Jobs that wait for a worker.", queued)
        yield GaugeMetricFamily(
            "tabkiln_queue_age_seconds", "Of the oldest of them.", found.queue_age
        )
        jobs = GaugeMetricFamily("tabkiln_jobs", "Jobs that are stored.", labels=["kind", "status"])
        for labels, count in found.jobs.items():
            jobs.add_metric(labels, count)
        steps = CounterMetricFamily(
            "tabkiln_online_steps", "Rows learned.", labels=["model", "version"]
        )
        for (name, version), step in found.steps.items():
            steps.add_metric([name, str(version)], step)
        verdicts = GaugeMetricFamily(
            "tabkiln_shift_verdict", "1 for the latest.", labels=["model", "verdict"]
        )
        for name, latest in found.verdicts.items():
            for verdict in get_args(Verdict):
                verdicts.add_metric([name, verdict], verdict == latest)
        yield from (jobs, steps, verdicts, *_of_policies(found.policies))


def _of_policies(policies: dict[str, Totals]) -> Iterator[Metric]:
    decisions = CounterMetricFamily("tabkiln_decisions", "Decisions made.", labels=["policy"])
    rewards = CounterMetricFamily("tabkiln_rewards", "Rewards learned.", labels=["policy"])
    sums = GaugeMetricFamily("tabkiln_reward_sum", "Of those rewards.", labels=["policy"])
    for name, totals in policies.items():
        decisions.add_metric([name], totals.decisions)
        rewards.add_metric([name], totals.rewards)
        sums.add_metric([name], totals.rewards * (totals.mean_reward or 0))
    yield from (decisions, rewards, sums)
