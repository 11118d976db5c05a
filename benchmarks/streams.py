"""The streams of the online benchmark, and the peers that learn from them."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl
from common import read_table
from river import forest, linear_model, multiclass, preprocessing
from river.datasets import synth
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

Rows = list[dict[str, Any]]
_GENERATED_ROWS = 20_000


@dataclass(frozen=True)
class Stream:
    name: str
    task: str
    features: pl.DataFrame
    truth: pl.Series

    @property
    def types(self) -> dict[str, str]:
        kinds = {pl.String: "category", pl.Date: "datetime"}
        return {
            name: kinds.get(type(kind), "number") for name, kind in self.features.schema.items()
        }

    @property
    def classes(self) -> list[Any]:
        return self.truth.unique().sort().to_list()

    def score(self, predictions: list[Any]) -> float:
        """Accuracy, or the RMSE."""
        if self.task == "classification":
            return float(np.mean([a == b for a, b in zip(predictions, self.truth, strict=True)]))
        return float(np.sqrt(np.mean((np.array(predictions, float) - self.truth.to_numpy()) ** 2)))


def recorded(folder: Path, name: str) -> Stream:
    entry = next(e for e in json.loads((folder / "index.json").read_text()) if e["name"] == name)
    frame = read_table(folder / entry["file"], try_parse_dates=True)
    target = entry["target"]
    return Stream(name, entry["task"], frame.drop(target, *entry["drop"]), frame[target])


def generated() -> list[Stream]:
    rows, quarter = _GENERATED_ROWS, _GENERATED_ROWS // 4
    agrawal = [synth.Agrawal(rule, seed=rule, perturbation=0.05) for rule in (1, 3, 5, 7)]
    sea = [synth.SEA(variant, noise=0.1, seed=variant) for variant in range(4)]
    plane = synth.Hyperplane(seed=0, n_drift_features=10, mag_change=0.001)
    blobs = synth.RandomRBFDrift(0, 0, n_classes=4, change_speed=0.0001)
    sudden = synth.FriedmanDrift("gra", (rows // 3, 2 * rows // 3), seed=0)
    gradual = synth.FriedmanDrift("gsg", (quarter, 2 * quarter), quarter, seed=0)
    sources = {
        "Agrawal, sudden": [pair for part in agrawal for pair in islice(part, quarter)],
        "SEA, sudden": [pair for part in sea for pair in islice(part, quarter)],
        "hyperplane, gradual": islice(plane, rows),
        "RBF, gradual": islice(blobs, rows),
        "Friedman, sudden": islice(sudden, rows),
        "Friedman, gradual": islice(gradual, rows),
    }
    return [_collect(name, pairs) for name, pairs in sources.items()]


def _collect(name: str, pairs: Iterable[tuple[dict[Any, Any], Any]]) -> Stream:
    rows, labels = zip(*pairs, strict=True)
    features = pl.DataFrame([{f"x{key}": value for key, value in row.items()} for row in rows])
    task = "regression" if isinstance(labels[0], float) else "classification"
    return Stream(name, task, features, pl.Series("y", labels))


class Peer(Protocol):
    def predict(self, rows: slice) -> list[Any]: ...

    def learn(self, rows: slice) -> None: ...


def run(peer: Peer, stream: Stream, delay: int) -> list[Any]:
    """Predict `delay` rows, then learn them, to the end of the stream."""
    predictions = []
    for start in range(0, len(stream.truth), delay):
        predictions += peer.predict(slice(start, start + delay))
        peer.learn(slice(start, start + delay))
    return predictions


def numeric(stream: Stream) -> pl.DataFrame:
    """Categories are one-hot, with which River's forest is no worse and several times as fast.

    The peers are given the whole stream's scaling in advance: with a running one, River's
    regressions diverge on bike_hourly.
    """
    frame = stream.features.with_columns(pl.col(pl.Date).to_physical())
    texts = [name for name, kind in stream.types.items() if kind == "category"]
    frame = frame.to_dummies(texts) if texts else frame
    return pl.DataFrame(
        StandardScaler().fit_transform(frame.to_numpy()), frame.columns, orient="row"
    )


class River:
    def __init__(self, model: Any, stream: Stream) -> None:
        self._model = model
        self._rows, self._labels = numeric(stream).to_dicts(), stream.truth.to_list()

    def predict(self, rows: slice) -> list[Any]:
        return [self._model.predict_one(row) for row in self._rows[rows]]

    def learn(self, rows: slice) -> None:
        for row, label in zip(self._rows[rows], self._labels[rows], strict=True):
            self._model.learn_one(row, label)


def river_forest(stream: Stream) -> Peer:
    kind = forest.ARFClassifier if stream.task == "classification" else forest.ARFRegressor
    return River(kind(seed=0), stream)


def river_linear(stream: Stream) -> Peer:
    if stream.task == "regression":
        model = preprocessing.TargetStandardScaler(linear_model.LinearRegression())
    else:
        model = multiclass.OneVsRestClassifier(linear_model.LogisticRegression())
    return River(model, stream)


class PartialFit:
    """scikit-learn's MLP."""

    def __init__(self, stream: Stream) -> None:
        self._x = numeric(stream).to_numpy()
        self._y, self._options = stream.truth.to_numpy(), {}
        self._is_regression = stream.task == "regression"
        if self._is_regression:
            self._mean, self._spread = self._y.mean(), self._y.std()
            self._y = (self._y - self._mean) / self._spread
        else:
            self._options["classes"] = stream.classes
        kind = MLPRegressor if self._is_regression else MLPClassifier
        self._model = kind(learning_rate_init=0.003, random_state=0)

    def predict(self, rows: slice) -> list[Any]:
        x = self._x[rows]
        answers = self._model.predict(x) if rows.start else np.zeros(len(x))
        return list(answers * self._spread + self._mean if self._is_regression else answers)

    def learn(self, rows: slice) -> None:
        self._model.partial_fit(self._x[rows], self._y[rows], **self._options)


PEERS: dict[str, Callable[[Stream], Peer]] = {
    "River's forest": river_forest,
    "River's linear": river_linear,
    "partial_fit": PartialFit,
}
