from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Unpack, overload

import polars as pl
from pydantic_core import from_json

from tabkiln.client import lines, reading
from tabkiln.client.connection import Connection, path
from tabkiln.client.datasets import Data, Datasets
from tabkiln.client.errors import warn
from tabkiln.client.frames import Pandas, PandasFrame, is_pandas, to_pandas
from tabkiln.client.jobs import Jobs
from tabkiln.client.options import LogOptions, OffPolicyOptions, PolicyOptions
from tabkiln.client.results import Judged
from tabkiln.client.tables import File, Frame, NotPandas, Row, Source, as_file, as_frame
from tabkiln.client.values import as_json
from tabkiln.decisions.report import Choice, Choices, Counted, PolicyMetrics, PolicyState
from tabkiln.errors import BadRowError, InvalidInputError, listed
from tabkiln.resources import Dataset
from tabkiln.specs import MAX_BATCH_ROWS, FeatureType, Label, label_text
from tabkiln.tables import values
from tabkiln.tables.table import matches

_BATCH_BYTES = 32 << 20
_DTYPES = {"bool": pl.Boolean, "int": pl.Int64, "float": pl.Float64, "str": pl.String}


class Policy:
    """A contextual bandit, by its name."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name

    def __repr__(self) -> str:
        return f"Policy({self.name!r})"

    def describe(self) -> PolicyState:
        return self._connection.call(PolicyState, "GET", self._route())

    def choose(
        self, context: Row | None = None, *, actions: Sequence[Label] | None = None
    ) -> Choice:
        """One decision, among `actions` or among all."""
        body = {"rows": [{} if context is None else context], "actions": actions}
        made = self._connection.call(Choices, "POST", self._route("decisions"), json=body)
        warn(made.warnings)
        return made.decisions[0]

    @overload
    def decide(self, table: Pandas, *, actions: Sequence[Label] | None = None) -> Pandas: ...
    @overload
    def decide(
        self, table: NotPandas, *, actions: Sequence[Label] | None = None
    ) -> pl.DataFrame: ...
    def decide(self, table: Any, *, actions: Sequence[Label] | None = None) -> Any:
        """A frame as `predict` gives, of each row's `id`, `action` and `probability`."""
        made: list[dict[str, Any]] = []
        route, allowed = self._route("decisions"), as_json(actions)
        with lines.of(table) as found:
            for batch in _batches(line for _, line in found.numbered):
                file = File(b'{"rows":[%b],"actions":%b}' % (b",".join(batch), allowed))
                try:
                    reply = from_json(self._connection.send("POST", route, file=file).content)
                except BadRowError as error:
                    raise error.after(len(made)) from None
                warn(reply["warnings"])
                made += reply["decisions"]
        frame = _as_frame(made, reply["action_type"])
        return to_pandas(frame, table.index) if is_pandas(table) else frame

    def reward(self, rewards: Mapping[str, float] | Frame | PandasFrame | Source) -> Counted:
        """Learn each decision's reward: by its id, or from a table with `id` and `reward`."""
        pairs = iter(rewards.items() if isinstance(rewards, Mapping) else _pairs(rewards))
        counts = [self._reward(islice(pairs, MAX_BATCH_ROWS))]
        while batch := [*islice(pairs, MAX_BATCH_ROWS)]:
            counts.append(self._reward(batch))
        kinds = ("learned", "repeated", "late")
        return counts[-1].model_copy(update={x: sum(getattr(c, x) for c in counts) for x in kinds})

    def add_actions(self, actions: Sequence[Label]) -> PolicyState:
        route = self._route("actions")
        return self._connection.call(PolicyState, "POST", route, json={"actions": actions})

    def metrics(self, points: int = 200) -> PolicyMetrics:
        """The mean reward and each action's share, in all and over time."""
        route, query = self._route("metrics"), {"points": points}
        return self._connection.call(PolicyMetrics, "GET", route, query=query)

    def log(self) -> pl.DataFrame:
        """Every decision, with its context, its probability and its reward."""
        jobs = Jobs(self._connection)
        job = jobs.run("export_decisions", policy=self.name)
        frame = jobs.output(job.id)
        Datasets(self._connection).delete((job.result or {})["dataset"])
        jobs.delete(job.id)
        return frame

    def export(self) -> Dataset:
        """Store the log on the server, to train on or to start another policy from."""
        job = Jobs(self._connection).run("export_decisions", policy=self.name)
        return Datasets(self._connection).get((job.result or {})["dataset"])

    def delete(self) -> None:
        self._connection.send("DELETE", self._route())

    def _reward(self, pairs: Iterable[tuple[str, float]]) -> Counted:
        body = {"rewards": [{"id": key, "reward": reward} for key, reward in pairs]}
        return self._connection.call(Counted, "POST", self._route("rewards"), json=body)

    def _route(self, *more: str) -> str:
        return path("policies", self.name, *more)


def _as_frame(made: list[dict[str, Any]], action_type: str) -> pl.DataFrame:
    """The actions' type is the policy's, and does not hang on which of them were chosen."""
    columns = {name: [each[name] for each in made] for name in Choice.model_fields}
    if action_type == "str":
        columns["action"] = [*map(label_text, columns["action"])]
    schema = {"id": pl.String, "action": _DTYPES[action_type], "probability": pl.Float64}
    return pl.DataFrame(columns, schema)


def _batches(rows: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for row in rows:
        if len(batch) == MAX_BATCH_ROWS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += len(row)
    yield batch


def _pairs(table: object) -> Iterable[tuple[str, float]]:
    if (frame := as_frame(table)) is None:
        with reading.cells(as_file(table)) as cells:
            frame = cells.frame.collect()
    frame = frame.rename(matches(names := ("id", "reward"), frame.columns))
    if absent := [name for name in names if name not in frame.columns]:
        raise InvalidInputError(f"The table lacks the columns {listed(absent)}.")
    rewards = frame["reward"]
    if rewards.dtype == pl.String:
        is_flag = rewards.str.to_lowercase().is_in(["true", "false"]).any()
        rewards = values.read(rewards, ["reward"], "boolean" if is_flag else "number")
    rewards = rewards.cast(pl.Float64).fill_nan(None)
    if rewards.has_nulls():
        raise BadRowError(rewards.is_null().arg_true()[0] + 1, " has no reward.")
    return zip(frame["id"], rewards, strict=True)


class Policies:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def create(
        self,
        name: str,
        actions: Sequence[Label],
        features: Mapping[str, FeatureType] | None = None,
        **options: Unpack[PolicyOptions],
    ) -> Policy:
        """A policy that knows nothing yet."""
        spec = {"name": name, "actions": actions, "features": features or {}, **options}
        self._connection.send("POST", path("policies"), json=spec)
        return Policy(self._connection, name)

    def start(self, name: str, log: Data, **options: Unpack[LogOptions]) -> Policy:
        """A policy that has learned from a table of contexts, actions and rewards."""
        with Datasets(self._connection).lent(log, keep=True) as dataset:
            job = Jobs(self._connection).run("start_policy", name=name, dataset=dataset, **options)
        warn((job.result or {})["warnings"])
        return Policy(self._connection, name)

    def evaluate(self, log: Policy | Data, **options: Unpack[OffPolicyOptions]) -> Judged:
        """What a `candidate` policy, or one `action`, would have earned on a log's decisions."""
        jobs = Jobs(self._connection)
        if isinstance(candidate := options.get("candidate"), Policy):
            options["candidate"] = candidate.name
        if isinstance(log, Policy):
            return Judged.of(jobs.run("off_policy", policy=log.name, **options))
        with Datasets(self._connection).lent(log) as dataset:
            return Judged.of(jobs.run("off_policy", dataset=dataset, **options))

    def list(self, limit: int | None = None) -> list[PolicyState]:
        """By name."""
        return self._connection.items(PolicyState, path("policies"), limit)
