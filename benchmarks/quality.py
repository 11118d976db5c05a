"""Test error and training time on public tables, beside RealMLP and CatBoost at their defaults.

DATA is a folder of gzipped CSV files with an index.json: see docs/benchmarks.md.
"""

import argparse
import json
import os
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from common import header, row, timed, warm_server
from numpy.typing import NDArray
from sklearn.metrics import log_loss, root_mean_squared_error

from tabkiln import Client

Figures = tuple[float, float]  # error, seconds


class Case:
    def __init__(self, folder: Path, entry: dict[str, Any], split: int) -> None:
        self.task, self.target = entry["task"], entry["target"]
        self.logged = bool(entry.get("log_target"))
        path = folder / entry["file"]
        self.cells = pl.read_csv(path, infer_schema=False).drop(entry["drop"])
        self.is_test = np.random.RandomState(split).permutation(len(self.cells)) % 5 == 0
        self.x = pd.read_csv(path, na_values=[" "]).drop(columns=entry["drop"])
        self.y = self.x.pop(self.target).to_numpy()
        if self.logged:
            self.y = np.log(self.y)
        self.categories = list(self.x.select_dtypes(exclude="number").columns)
        self.x[self.categories] = self.x[self.categories].fillna("missing").astype("category")

    def error(self, answers: NDArray[Any], classes: list[Any] | None = None) -> float:
        if self.task == "regression":
            return root_mean_squared_error(self.y[self.is_test], answers)
        return log_loss(self.y[self.is_test], answers, labels=classes)

    def tabkiln(self, client: Client, **spec: Any) -> tuple[Figures, float | None]:
        """The time runs from the start of the upload to the end of the job."""
        content = self.cells.filter(~self.is_test).write_csv().encode()
        spec |= {"task": self.task, "target_transform": "log" if self.logged else None}
        model, seconds = timed(client.train, content, self.target, **spec)
        test = self.cells.filter(self.is_test)
        if self.task == "classification":
            probabilities = model.predict(test)[:, 1:].to_numpy()
            return (self.error(probabilities, model.describe().classes), seconds), None
        scale = np.log if self.logged else np.array
        predictions, low, high = scale(model.predict(test, interval=0.9).to_numpy()).T
        covered = np.mean((low <= self.y[self.is_test]) & (self.y[self.is_test] <= high))
        return (self.error(predictions), seconds), covered

    def peer(self, model: Any, x: pd.DataFrame) -> Figures:
        _, seconds = timed(model.fit, x[~self.is_test], self.y[~self.is_test])
        if self.task == "regression":
            return self.error(model.predict(x[self.is_test])), seconds
        return self.error(model.predict_proba(x[self.is_test]), list(model.classes_)), seconds

    def catboost(self) -> Figures:
        from catboost import CatBoostClassifier, CatBoostRegressor

        kind = CatBoostRegressor if self.task == "regression" else CatBoostClassifier
        model = kind(cat_features=self.categories, verbose=False, allow_writing_files=False)
        return self.peer(model, self.x)

    def realmlp(self) -> Figures:
        from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

        shared = {"device": "cpu", "random_state": 0, "n_threads": os.cpu_count(), "verbosity": 0}
        model = RealMLP_TD_Regressor(**shared)
        if self.task == "classification":  # its authors' settings for log-loss
            model = RealMLP_TD_Classifier(use_ls=False, val_metric_name="cross_entropy", **shared)
        medians = self.x[~self.is_test].median(numeric_only=True)  # it takes no missing numbers
        return self.peer(model, self.x.fillna(medians))


def read_index(folder: Path, names: list[str] | None) -> list[dict[str, Any]]:
    index = json.loads((folder / "index.json").read_text())
    wanted = [entry for entry in index if (entry["name"] in names if names else "peers" in entry)]
    return sorted(wanted, key=lambda entry: entry["rows"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="*", help="by default, those that have `peers`")
    parser.add_argument("--run", nargs="*", default=["default", "best", "realmlp", "catboost"])
    parser.add_argument("--split", type=int, default=0, help="the seed of the test rows")
    options = parser.parse_args()
    figures: dict[str, list[Figures]] = {name: [] for name in options.run}
    header("Table", *(f"{n} {what}" for n in figures for what in ("error", "s")), "90% covers")
    with warm_server() as client:
        for entry in read_index(options.data, options.tables):
            case, covered = Case(options.data, entry, options.split), {}
            for name, each in figures.items():
                if name in ("default", "best"):
                    ours, covered[name] = case.tabkiln(client, effort=name)
                each.append(ours if name in covered else getattr(case, name)())
            cells = [
                t for each in figures.values() for t in (f"{each[-1][0]:.5g}", f"{each[-1][1]:.1f}")
            ]
            row(
                entry["name"], *cells, f"{covered['default']:.1%}" if covered.get("default") else ""
            )
    means = [
        geometric_mean(column) for each in figures.values() for column in zip(*each, strict=True)
    ]
    row("Geometric mean", *(f"{mean:.4g}" for mean in means), "")


if __name__ == "__main__":
    main()
