"""Tables cut into old rows and a pool of others, and shifts of known kind made from the pool."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from common import read_table

TABLES = (
    *("adult", "bank_marketing", "dry_bean", "magic", "pendigits", "phoneme", "spambase"),
    *("telco_churn", "abalone", "bike_hourly", "california", "diamonds"),
)


@dataclass(frozen=True)
class Source:
    name: str
    task: str
    old: pl.DataFrame
    pool: pl.DataFrame  # the target is `y` in both

    @classmethod
    def read(cls, folder: Path, name: str, shuffled: bool = True) -> "Source":
        index = json.loads((folder / "index.json").read_text())
        entry = next(entry for entry in index if entry["name"] == name)
        frame = read_table(folder / entry["file"])
        frame = frame.drop(entry["drop"]).rename({"y": "y_"} if name == "diamonds" else {})
        frame = frame.rename({entry["target"]: "y"}).sample(fraction=1, shuffle=shuffled, seed=0)
        return cls(name, entry["task"], frame[: len(frame) // 2], frame[len(frame) // 2 :])

    @property
    def classes(self) -> list[object]:
        return self.old["y"].unique().sort().to_list()

    def shares(self, frame: pl.DataFrame) -> np.ndarray:
        return np.array([(frame["y"] == label).mean() for label in self.classes])

    def draw(
        self, rows: int, random: np.random.Generator, odds: np.ndarray | None = None
    ) -> pl.DataFrame:
        """With replacement, since no pool has 50,000 rows."""
        return self.pool[
            random.choice(len(self.pool), rows, p=None if odds is None else odds / odds.sum())
        ]

    def label_odds(self, random: np.random.Generator, alpha: float) -> np.ndarray:
        """For class shares from a Dirichlet distribution."""
        factors = random.dirichlet([alpha] * len(self.classes)) / self.shares(self.pool)
        return factors[self.pool["y"].rank("dense").to_numpy() - 1]

    def covariate_odds(self, random: np.random.Generator, columns: int) -> np.ndarray:
        """Rows are picked by a random mix of some columns' ranks, which leaves y given x alone."""
        numbers = self.pool.drop("y").select(pl.selectors.numeric())
        names = [name for name in numbers.columns if numbers[name].n_unique() > 5]
        ranks = numbers.select(pl.col(random.permutation(names)[:columns]).rank()).to_numpy()
        ranks = np.nan_to_num((ranks - np.nanmean(ranks, axis=0)) / np.nanstd(ranks, axis=0))
        mix = ranks @ random.choice([-1, 1], ranks.shape[1])
        return 1 / (1 + np.exp(1 - 2 * mix / mix.std()))

    def with_new_concept(self, frame: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
        """A third of the rows swap labels among themselves."""
        places = np.arange(len(frame))
        places[::3] = random.permutation(places[::3])
        return frame.with_columns(frame["y"].gather(places))
