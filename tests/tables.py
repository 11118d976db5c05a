"""Made-up tables with known answers, and ways to train on them."""

from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import numpy as np
import polars as pl

from tabkiln.specs import TrainSpec
from tabkiln.tables.columns import describe
from tabkiln.tables.table import FrameTable
from tabkiln.training.examples import prepare
from tabkiln.training.hardware import Hardware
from tabkiln.training.problem import pose
from tabkiln.training.shelf import Shelf
from tabkiln.training.train import train

QUICK = {"hidden": [16], "epochs": 30, "batch_size": 32}
ENDLESS = {"recipe": "plain", "hidden": [16], "epochs": 1_000_000}


def blobs(labels=("no", "yes"), rows=200, seed=0):
    """Classes that `x` separates widely. `z` is noise."""
    random = np.random.default_rng(seed)
    classes = np.arange(rows) % len(labels)
    x, z = 8 * classes + random.normal(size=rows), random.normal(size=rows)
    return pl.DataFrame({"x": x, "z": z, "y": [labels[each] for each in classes]})


def curve(rows=600, seed=0, noise=0.1):
    """y = sin(2x) + z / 2, with noise of a known SD."""
    random = np.random.default_rng(seed)
    x, z = random.uniform(-2, 2, (2, rows))
    return pl.DataFrame(
        {"x": x, "z": z, "y": np.sin(2 * x) + z / 2 + random.normal(0, noise, rows)}
    )


def mixed(rows=300, seed=0):
    """Every type of column, with gaps, and a category of many levels."""
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=rows), random.integers(30, size=rows)
    return pl.DataFrame(
        {
            "x": x,
            "gappy": pl.Series(random.normal(size=rows)).set(pl.Series(x > 1), None),
            "city": random.choice(["a", "b", "c"], rows),
            "shop": [f"s{each}" for each in shop],
            "open": random.random(rows) < 0.5,
            "day": np.datetime64("2024-01-01") + random.integers(300, size=rows),
            "y": x + shop % 2 + random.normal(0, 0.1, rows),
        }
    )


def noise(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    frame = pl.DataFrame(random.normal(size=(rows, columns)).round(3))
    return frame.with_columns(y=random.permutation(rows) % 2)


def as_table(frame):
    return FrameTable(frame.cast(pl.String))


def problem_for(frame, **spec):
    table = as_table(frame)
    spec = TrainSpec(kind="train", dataset="test", target="y", **spec)
    return pose(spec, describe(table)[0], table.rows), table


def examples_for(frame, **spec):
    return prepare(*problem_for(frame, **spec))


class Notes:
    """Stands where a worker would, and keeps what training reports."""

    def __init__(self):
        self.trials = []

    def progress(self, share):
        assert -1e-9 <= share <= 1

    def trial_grew(self, trial):
        assert trial.number not in [each.number for each in self.trials]

    def trial_ended(self, trial):
        self.trials.append(trial)

    def offer_work(self, is_open):
        pass


def fit(frame, cores=2, device="cpu", **spec):
    """Train without a server. Returns the model, the report and the trials."""
    notes = Notes()
    with TemporaryDirectory() as folder:
        model, _, report = train(
            *problem_for(frame, **spec), Shelf(Path(folder)), notes, Hardware(device, cores)
        )
    return model, report, sorted(notes.trials, key=lambda trial: trial.number)


def assert_refused(response, status, *words):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem.keys() == {"status", "title", "detail", "code"}
    assert problem["status"] == status
    for word in words:
        assert word in problem["detail"], problem["detail"]


def sides(rows=600, seed=0, flipped=False):
    """Two classes on either side of a line, with one label in twenty wrong."""
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    is_yes = (x + z > 0) ^ (random.random(rows) < 0.05) ^ flipped
    city = random.choice(["a", "b"], rows)
    return pl.DataFrame({"x": x, "z": z, "city": city, "y": np.where(is_yes, "yes", "no")})


def blank(api, task="classification", **spec):
    """A new model with no training, for `sides` or for `curve`. Returns its name."""
    usual = {"name": uuid4().hex, "task": task, "target": "y"}
    usual["features"] = {"x": "number", "z": "number"}
    if task == "classification":
        usual |= {"features": usual["features"] | {"city": "category"}, "classes": ["no", "yes"]}
    return api.call("POST", "/v1/models", json=usual | spec)["name"]


def error_of(api, model, frame):
    """The share of classes that are wrong, or the RMSE."""
    reply = api.predict(model, frame)
    predictions, truth = np.array(reply["predictions"]), frame["y"].to_numpy()
    if "classes" in reply:
        return np.mean(predictions != truth)
    return np.sqrt(np.mean((predictions - truth) ** 2))
