"""Made-up customers of a subscription, for the demo and the manual.

Run this file to write the manual's tables into the current folder.
"""

from pathlib import Path

import numpy as np
import polars as pl

PLANS = np.array(["basic", "plus", "pro"])


def customers(rows: int, seed: int, *, has_rival: bool = False) -> pl.DataFrame:
    """New customers and those who overpay leave. A rival takes those on the top plan instead."""
    random = np.random.default_rng(seed)
    plan, tenure = random.integers(3, size=rows), random.gamma(2, 12, rows).round()
    excess = random.normal(0, 5, rows)
    odds = -3.4 + 5 * np.exp(-tenure / 12) + 0.3 * excess - 0.4 * plan
    if has_rival:
        odds = -3 + 5 * (plan == 2) + 0.3 * excess
    return pl.DataFrame(
        {
            "customer": [f"C{seed}-{number:05}" for number in range(rows)],
            "tenure": tenure.astype(int),
            "plan": PLANS[plan],
            "monthly": (30 + 20 * plan + excess).round(2),
            "churned": np.where(random.logistic(size=rows) < odds, "yes", "no"),
        }
    )


def after_a_price_rise(rows: int, seed: int) -> pl.DataFrame:
    """Half of them leave, and those who do look as leavers always did: label shift."""
    halves = customers(5 * rows, seed).group_by("churned", maintain_order=True).head(rows // 2)
    return halves.select(customers(0, seed).columns).sample(fraction=1, shuffle=True, seed=seed)


def write(folder: Path) -> None:
    customers(2000, seed=1).write_csv(folder / "churn.csv")
    after_a_price_rise(1000, seed=2).drop("churned").write_csv(folder / "new_customers.csv")
    customers(1000, seed=3).write_csv(folder / "labelled.csv")
    customers(1000, seed=3).write_ndjson(folder / "rows.ndjson")


if __name__ == "__main__":
    write(Path())
