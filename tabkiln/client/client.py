import os
from collections.abc import Hashable
from typing import Any, Self, Unpack, overload

import httpx
import polars as pl

from tabkiln.client.connection import Connection
from tabkiln.client.datasets import Data, Datasets
from tabkiln.client.frames import Pandas
from tabkiln.client.jobs import Jobs
from tabkiln.client.keys import Keys
from tabkiln.client.models import Model, Models, TrainedModel
from tabkiln.client.options import PredictOptions, TrainOptions
from tabkiln.client.policies import Policies, Policy
from tabkiln.client.progress import has_a_viewer
from tabkiln.client.results import Trained
from tabkiln.client.tables import NotPandas
from tabkiln.resources import Dataset

USUAL_URL = "http://127.0.0.1:8000"


class Client:
    """A tabkiln server. Threads may share one.

    `url` and `api_key` default to TABKILN_URL and TABKILN_API_KEY. `progress` bars are shown on a
    terminal or in a notebook unless it says otherwise. `timeout` is the longest silence to bear,
    and `retry_seconds` is how long a failed request is tried again.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        progress: bool | None = None,
        timeout: float = 600,
        retry_seconds: float = 60,
    ) -> None:
        self._connection = connection = Connection(
            url or os.environ.get("TABKILN_URL") or USUAL_URL,
            os.environ.get("TABKILN_API_KEY") if api_key is None else api_key,
            timeout,
            retry_seconds,
            has_a_viewer() if progress is None else progress,
        )
        self.http = connection.http  # for raw requests, with the URL and the key in place
        self.datasets = Datasets(connection)
        self.jobs = Jobs(connection)
        self.models = Models(connection)
        self.policies = Policies(connection)
        self.keys = Keys(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    def train(
        self, table: Data, target: Hashable, **options: Unpack[TrainOptions]
    ) -> TrainedModel[Trained]:
        """Cross-validate and register a model. The table stays on the server, for `shift`."""
        with self.datasets.lent(table, keep=True) as dataset:
            job = self.jobs.run("train", dataset=dataset, target=str(target), **options)
        return TrainedModel(self._connection, Trained.of(job))

    def model(self, reference: str) -> Model:
        """`name`, `name@3`, `name@latest` or `name@alias`. Nothing is asked of the server yet."""
        return Model(self._connection, reference)

    def policy(self, name: str) -> Policy:
        return Policy(self._connection, name)

    @overload
    def predict(
        self, model: str | Model, table: Pandas, **options: Unpack[PredictOptions]
    ) -> Pandas: ...
    @overload
    def predict(
        self, model: str | Model, table: NotPandas | Dataset, **options: Unpack[PredictOptions]
    ) -> pl.DataFrame: ...
    def predict(self, model: str | Model, table: Any, **options: Unpack[PredictOptions]) -> Any:
        """Short for `client.model(reference).predict(table)`."""
        return (self.model(model) if isinstance(model, str) else model).predict(table, **options)

    def is_ready(self) -> bool:
        """Whether the server answers now, with its database reachable and migrated."""
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def prometheus_metrics(self) -> str:
        return self._connection.send("GET", "/metrics").text
