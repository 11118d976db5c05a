import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar, Unpack, overload

import polars as pl

from tabkiln.client import predicting, updating
from tabkiln.client.connection import Connection, path
from tabkiln.client.datasets import Data, Datasets
from tabkiln.client.frames import Pandas, is_pandas, to_pandas
from tabkiln.client.jobs import Jobs
from tabkiln.client.options import FinetuneOptions, PredictOptions, ShiftOptions, WatchOptions
from tabkiln.client.results import Evaluated, Finetuned, NewVersion, Shifted
from tabkiln.client.tables import NotPandas
from tabkiln.client.updating import Labelled
from tabkiln.resources import Alias, Dataset, Job, Receipt, RunningScores, Snapshot, Version, Watch
from tabkiln.specs import FeatureType, Label, Task

Report = TypeVar("Report", bound=NewVersion)

PRODUCTION = "production"


class Model:
    """A model by its reference: `name`, `name@3`, `name@latest` or `name@alias`."""

    def __init__(self, connection: Connection, reference: str) -> None:
        self._connection, self.reference = connection, reference

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.reference!r})"

    @property
    def name(self) -> str:
        return self.reference.partition("@")[0]

    def describe(self) -> Version:
        """The version that the reference means now: its inputs, scores, lineage and aliases."""
        return self._connection.call(Version, "GET", self._route())

    @overload
    def predict(self, table: Pandas, **options: Unpack[PredictOptions]) -> Pandas: ...
    @overload
    def predict(
        self, table: NotPandas | Dataset, **options: Unpack[PredictOptions]
    ) -> pl.DataFrame: ...
    def predict(self, table: Data, **options: Unpack[PredictOptions]) -> Any:
        """The prediction under the target's name, then probabilities or an interval's bounds.

        A pandas frame gives one with the same index, and any other table gives a polars frame.
        """
        frame = predicting.predict(self._connection, self.reference, table, options)
        return to_pandas(frame, table.index) if is_pandas(table) else frame

    def evaluate(self, table: Data, *, seed: int = 0) -> Evaluated:
        """Its metrics on labelled rows, and how much it leans on each column."""
        return Evaluated.of(self._run("evaluate", table, {"seed": seed}))

    def shift(self, table: Data | None = None, **options: Unpack[ShiftOptions]) -> Shifted:
        """How new rows differ from the training rows. With no table, the watched traffic's do."""
        if table is None:
            return Shifted.of(Jobs(self._connection).run("shift", model=self.reference, **options))
        return Shifted.of(self._run("shift", table, options))

    def finetune(
        self, table: Data, **options: Unpack[FinetuneOptions]
    ) -> "TrainedModel[Finetuned]":
        """A new version, trained on from this one's weights."""
        job = self._run("finetune", table, options, keep=True)
        return TrainedModel(self._connection, Finetuned.of(job))

    def export(self, file: str | os.PathLike[str]) -> None:
        """Write the model as ONNX."""
        jobs = Jobs(self._connection)
        job = jobs.run("export", model=self.reference)
        content = jobs.download(job.id, "onnx")
        jobs.delete(job.id)
        Path(file).write_bytes(content)

    def update(
        self,
        rows: Labelled,
        *,
        new_classes: bool = False,
        atomic: bool = False,
        stream: str | None = None,
        offset: int = 0,
    ) -> Receipt:
        """Learn each labelled row once: of a table, an iterator, or a binary pipe of NDJSON or CSV.

        The rows before a bad one stay learned, unless the update is `atomic`. Give the `stream` a
        name, and a later run skips the rows that this one got through.
        """
        query = {"new_classes": new_classes, "stream": stream, "offset": offset}
        retype = updating.typed_like(self.describe()) if new_classes else None
        return updating.update(self._connection, self._updates_route(), rows, atomic, query, retype)

    def label(self, labels: Mapping[str, Label], *, new_classes: bool = False) -> Receipt:
        """Learn what came true, by the `id` of each prediction that was made with `remember`."""
        late = [{"id": key, "label": label} for key, label in labels.items()]
        body = {"labels": late, "new_classes": new_classes}
        return self._connection.call(Receipt, "POST", self._updates_route(), json=body)

    def metrics(self, points: int = 200) -> RunningScores:
        """How its predictions have scored against the labels that came after them."""
        route, query = self._route("metrics"), {"points": points}
        return self._connection.call(RunningScores, "GET", route, query=query)

    def snapshots(self) -> list[Snapshot]:
        return self._connection.items(Snapshot, self._route("snapshots"))

    def take_snapshot(self) -> Snapshot:
        return self._connection.call(Snapshot, "POST", self._route("snapshots"))

    def restore(self, step: int, *, frozen: bool = False) -> Version:
        """Start a new online version from a snapshot, and move the reference's alias to it."""
        body = {"step": step, "frozen": frozen}
        return self._connection.call(Version, "POST", self._route("restore"), json=body)

    def versions(self, limit: int | None = None) -> list[Version]:
        """Newest first."""
        return self._connection.items(Version, path("models", self.name, "versions"), limit)

    def promote(self, alias: str = PRODUCTION, *, frozen: bool = False) -> Alias:
        """Point an alias at this version. A `frozen` one refuses updates."""
        body = {"version": self.describe().version, "frozen": frozen}
        route = path("models", self.name, "aliases", alias)
        return self._connection.call(Alias, "PUT", route, json=body)

    def rollback(self, alias: str = PRODUCTION, *, frozen: bool | None = None) -> Alias:
        """Point an alias where it pointed before."""
        route, body = path("models", self.name, "rollback"), {"alias": alias, "frozen": frozen}
        return self._connection.call(Alias, "POST", route, json=body)

    def delete_alias(self, alias: str) -> None:
        self._connection.send("DELETE", path("models", self.name, "aliases", alias))

    def watch(self, **options: Unpack[WatchOptions]) -> Watch:
        """Keep a sample of the rows that it serves, for `shift` with no table."""
        return self._connection.call(Watch, "PUT", path("models", self.name, "watch"), json=options)

    def get_watch(self) -> Watch:
        return self._connection.call(Watch, "GET", path("models", self.name, "watch"))

    def stop_watching(self) -> None:
        self._connection.send("DELETE", path("models", self.name, "watch"))

    def delete(self) -> None:
        """A bare name deletes every version, and any other reference deletes one."""
        # By number, or a retry of `name@latest` would delete a second version.
        one = f"{self.name}@{self.describe().version}" if "@" in self.reference else self.name
        self._connection.send("DELETE", path("models", one))

    def _route(self, *more: str) -> str:
        return path("models", self.reference, *more)

    def _updates_route(self) -> str:
        return self._route("updates")

    def _run(self, kind: str, table: Data, spec: Mapping[str, Any], keep: bool = False) -> Job:
        with Datasets(self._connection).lent(table, keep=keep) as dataset:
            return Jobs(self._connection).run(kind, model=self.reference, dataset=dataset, **spec)


class TrainedModel(Model, Generic[Report]):
    """The version that a job has just made, with that job's `report`."""

    def __init__(self, connection: Connection, report: Report) -> None:
        super().__init__(connection, f"{report.model}@{report.version}")
        self.report = report

    def _updates_route(self) -> str:
        """Such a version never changes. If it is live, go on with what the bare name learns."""
        if "@" in self.reference and self.describe().aliases[PRODUCTION] == self.report.version:
            self.reference = self.name
        return super()._updates_route()


class Models:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def create(
        self,
        name: str,
        *,
        target: str,
        features: Mapping[str, FeatureType],
        classes: Sequence[Label] | None = None,
    ) -> Model:
        """A model with no training, which learns from updates. With no `classes`, a regression."""
        task: Task = "regression" if classes is None else "classification"
        spec = {"name": name, "task": task, "target": target, "features": features}
        self._connection.send("POST", path("models"), json=spec | {"classes": classes})
        return Model(self._connection, name)

    def list(self, limit: int | None = None) -> list[Version]:
        """The production version of each, by name."""
        return self._connection.items(Version, path("models"), limit)
