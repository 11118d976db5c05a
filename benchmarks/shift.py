"""Shift jobs on shifts of known kind, through a running server.

    python benchmarks/shift.py DATA_FOLDER [--nannyml PYTHON] [--repeats N]

NannyML pins versions that clash with ours, so it is run by the Python of its own environment.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from common import header, row, three_classes, timed, upload, warm_up
from quapy.method.aggregative import EMQ
from shifted import TABLES, Source

from tabkiln import Client
from tabkiln.live.catalog import trained_model
from tabkiln.model.readout import reweighted
from tabkiln.model.validation import Validation, out_of_fold
from tabkiln.sandbox import temporary_server
from tabkiln.settings import Settings
from tabkiln.storage import validations
from tabkiln.storage.database import Database
from tabkiln.storage.references import VersionKey
from tabkiln.tables.table import FrameTable

SMALL, LARGE = 500, 50_000


@dataclass
class Trial:
    table: str
    kind: str  # the right verdict
    rows: int
    result: dict[str, Any]
    truth: np.ndarray
    before: np.ndarray  # probabilities or values
    after: np.ndarray  # from the corrected version, if there is one
    alpha: float | None = None
    peers: dict[str, Any] = field(default_factory=dict)

    def loss(self, answers: np.ndarray) -> float:
        if answers.ndim == 1:
            return float(np.sqrt(np.mean((answers - self.truth) ** 2)))
        return float(-np.log(answers[np.arange(len(answers)), self.truth] + 1e-15).mean())

    @property
    def score(self) -> float:
        """Accuracy, or the RMSE."""
        return (
            self.loss(self.before)
            if self.before.ndim == 1
            else np.mean(self.before.argmax(1) == self.truth)
        )

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.truth, minlength=self.before.shape[1]) / len(self.truth)


def answers(client: Client, model: str, frame: pl.DataFrame) -> np.ndarray:
    """The probabilities, or for regression the predictions."""
    table = client.predict(model, frame)
    return (table[:, 1:] if table.width > 1 else table["y"]).to_numpy()


def scenarios(
    source: Source, rows: int, random: np.random.Generator
) -> Iterator[tuple[str, pl.DataFrame, float | None]]:
    """Each is the right verdict, the new rows, and for label shift the Dirichlet's alpha."""
    yield "none", source.draw(rows, random), None
    yield (
        "covariate",
        source.draw(rows, random, source.covariate_odds(random, random.choice([1, 3]))),
        None,
    )
    yield "concept", source.with_new_concept(source.draw(rows, random), random), None
    if source.task == "classification":
        for alpha in (0.1, 1) * (3 if rows == SMALL else 1):
            yield "label", source.draw(rows, random, source.label_odds(random, alpha)), alpha


def run_table(
    client: Client, home: Path, source: Source, options: argparse.Namespace
) -> list[Trial]:
    name = client.train(upload(client, source.old), "y", task=source.task).name
    random, is_classes = np.random.default_rng(options.seed), source.task == "classification"

    def places(frame: pl.DataFrame) -> np.ndarray:
        return (
            np.searchsorted(source.classes, frame["y"].to_list())
            if is_classes
            else frame["y"].to_numpy()
        )

    def run(kind: str, frame: pl.DataFrame, alpha: float | None) -> Trial:
        dataset = upload(client, frame if kind == "concept" else frame.drop("y"))
        result, before = (
            client.model(name).shift(dataset).model_dump(),
            answers(client, name, frame),
        )
        after = (
            answers(client, f"{name}@{result['version']}", frame) if result["version"] else before
        )
        trial = Trial(source.name, kind, len(frame), result, places(frame), before, after, alpha)
        if alpha:
            other = client.model(name).shift(dataset, correction="none", method="confusion")
            trial.peers["confusion"] = other.class_shares or other.old_class_shares
            trial.peers["QuaPy"] = EMQ.EM(source.shares(source.old), before)[0]
        return trial

    sizes = [SMALL] * options.repeats + [LARGE]
    with ThreadPoolExecutor(2) as pool:
        drawn = [each for rows in sizes for each in scenarios(source, rows, random)]
        trials = list(pool.map(run, *zip(*drawn, strict=True)))
    if is_classes and options.nannyml:
        add_cbpe(options.nannyml, held_out(home, name, source.old), places(source.old), trials)
    return trials


def held_out(home: Path, name: str, old: pl.DataFrame) -> np.ndarray:
    """The old rows' out-of-fold probabilities, so that the peer knows all that we do."""
    with Database(Settings(home=home)).read() as connection:
        model = trained_model(connection, key := VersionKey(name, 1))
        homes = Validation.load(validations.fetch(connection, key)[1], model).homes
    encoded = model.encode(FrameTable(old.cast(pl.String)))
    return out_of_fold(model, encoded.numbers, encoded.codes, homes)


def add_cbpe(python: str, reference: np.ndarray, truth: np.ndarray, trials: list[Trial]) -> None:
    def frame(chances: np.ndarray) -> pl.DataFrame:
        names = [f"p{place}" for place in range(chances.shape[1])]
        return pl.DataFrame(chances, names, orient="row").with_columns(said=chances.argmax(axis=1))

    with TemporaryDirectory() as folder:
        frame(reference).with_columns(y=truth).write_parquet(Path(folder, "reference"))
        for place, trial in enumerate(trials):
            frame(trial.before).write_parquet(Path(folder, f"{place}.parquet"))
        script = Path(__file__).with_name("with_nannyml.py")
        printed = subprocess.check_output([python, "-W", "ignore", script, folder])
    for place, accuracy in json.loads(printed.splitlines()[-1]).items():
        trials[int(place)].peers["CBPE"] = accuracy


def is_material(trial: Trial) -> bool:
    """A Dirichlet can draw shares much like the old ones."""
    return (
        not trial.alpha or np.abs(trial.shares - trial.result["old_class_shares"]).sum() / 2 > 0.1
    )


def grouped(trials: list[Trial], *fields: str) -> dict[tuple[Any, ...], list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[tuple(getattr(trial, name) for name in fields)].append(trial)
    return groups


def report_verdicts(trials: list[Trial]) -> None:
    header("Shift", f"Right at {SMALL} rows", f"At {LARGE:,}")
    groups = grouped(list(filter(is_material, trials)), "kind", "rows")
    for kind in ("none", "covariate", "label", "concept"):
        rights = [
            [t.result["verdict"] == kind for t in groups[kind, rows]] for rows in (SMALL, LARGE)
        ]
        row(kind, *(f"{sum(each)} of {len(each)}" for each in rights))


def report_shares(trials: list[Trial]) -> None:
    header(
        "Squared error of the shares",
        "Of the confusion method's",
        "Of QuaPy's EM's",
        "Share of the true shares' gain",
    )
    for (rows,), some in grouped([t for t in trials if t.alpha], "rows").items():
        ratios, gains = defaultdict(list), np.zeros(2)
        for group in grouped(some, "table", "alpha").values():
            ours = sum(np.square(t.result["class_shares"] - t.shares).sum() for t in group)
            for peer in ("confusion", "QuaPy"):
                theirs = sum(np.square(t.peers[peer] - t.shares).sum() for t in group)
                ratios[peer].append((ours + 1e-6) / (theirs + 1e-6))
        for t in some:
            best = reweighted(t.before, t.shares / t.result["old_class_shares"])
            gains += t.loss(t.before) - np.array([t.loss(t.after), t.loss(best)])
        means = (f"{statistics.geometric_mean(each):.2f}" for each in ratios.values())
        row(f"{rows:,} rows", *means, f"{gains[0] / gains[1]:.0%}")


def report_estimates(trials: list[Trial]) -> None:
    header(
        "Mean error of the estimate", "tabkiln", "The old score", "CBPE", "The 95% interval covers"
    )
    shifted = [t for t in trials if t.kind != "concept" and t.result["estimated"]]
    for metric, dimensions in ("accuracy", 2), ("rmse", 1):
        for (kind,), some in grouped(
            [t for t in shifted if t.before.ndim == dimensions], "kind"
        ).items():
            scores = np.array([t.score for t in some])
            guesses = [
                [t.result[name][metric] for t in some] for name in ("estimated", "validated")
            ]
            guesses.append([t.peers.get("CBPE", np.nan) for t in some])
            errors = np.abs(guesses - scores) / (1 if metric == "accuracy" else scores)
            low, high = np.transpose([t.result["estimated_intervals"][metric] for t in some])
            covered = np.mean((low <= scores) & (scores <= high))
            row(
                f"{metric}, {kind}",
                *("" if np.isnan(x) else f"{x:.2%}" for x in errors.mean(axis=1)),
                f"{covered:.0%}",
            )


def report_harm(trials: list[Trial]) -> None:
    header("Loss after `auto`, as a ratio", "All trials", "Covariate shift", "The worst trial")
    for (table,), some in grouped(trials, "table").items():
        ratios = np.array([t.loss(t.after) / t.loss(t.before) for t in some])
        row(
            table,
            *(
                f"{x:.3f}"
                for x in (
                    ratios.mean(),
                    ratios[[t.kind == "covariate" for t in some]].mean(),
                    ratios.max(),
                )
            ),
        )


def by_time(client: Client, folder: Path) -> None:
    source = Source.read(folder, "bank_marketing", shuffled=False)
    frame = pl.concat([source.old, source.pool])
    header("bank_marketing: trained on", "New rows", "Verdict", "Estimated accuracy", "True")
    for old, new in [(0.5, 0.55), (0.7, 0.75), (0.9, 0.95)]:
        cut, end = round(old * len(frame)), round(new * len(frame))
        model, later = client.train(upload(client, frame[:cut]), "y"), frame[cut:end]
        result = model.shift(upload(client, later.drop("y")), correction="none")
        accuracy = (later["y"] == model.predict(later)["y"]).mean()
        estimate = f"{result.estimated['accuracy']:.3f}" if result.estimated else ""
        row(f"The first {old:.0%}", "The next 5%", result.verdict, estimate, f"{accuracy:.3f}")


def timing(client: Client, folder: Path) -> None:
    header("50,000 old and new rows", "Training s", "Report s", "With `auto` s", "Verdict")
    made_up, adult = three_classes(2 * LARGE, 20), Source.read(folder, "adult")
    people, random = pl.concat([adult.old, adult.pool]), np.random.default_rng(0)
    for name, old, new in [
        ("Made up, no shift", made_up[:LARGE], made_up[LARGE:]),
        ("Made up, a column moved", made_up[:LARGE], made_up[LARGE:].with_columns(pl.nth(0) + 1)),
        ("adult, by a column", people, adult.draw(LARGE, random, adult.covariate_odds(random, 1))),
    ]:
        datasets = upload(client, old), upload(client, new.drop("y"))
        trained, seconds = timed(client.train, datasets[0], "y")
        runs = [timed(trained.shift, datasets[1], correction=x) for x in ("none", "auto")]
        row(name, f"{seconds:.1f}", *(f"{run[1]:.1f}" for run in runs), runs[0][0].verdict)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--nannyml", help="a Python with nannyml and statsmodels")
    parser.add_argument("--repeats", type=int, default=3, help="of each shift at 500 rows")
    parser.add_argument("--seed", type=int, default=11)
    given = parser.parse_args()
    with TemporaryDirectory() as scratch, temporary_server(home=scratch) as server:
        warm_up(server)
        timing(server, given.data)
        by_time(server, given.data)
        sources = [Source.read(given.data, table) for table in TABLES]
        every = [t for source in sources for t in run_table(server, Path(scratch), source, given)]
    for report in (report_verdicts, report_shares, report_estimates, report_harm):
        report(every)
