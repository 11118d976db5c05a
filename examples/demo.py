"""The main job from end to end: start the service, upload a table, search, and predict."""

import numpy as np
import polars as pl

from tabkiln.sandbox import temporary_server


def made_up_houses(count: int) -> pl.DataFrame:
    """Numbers, a category, a boolean, a date and some gaps, as a real table has."""
    random = np.random.default_rng(0)
    area = random.lognormal(4.6, 0.35, count).round()
    district = random.integers(3, size=count)
    garden = random.random(count) < 0.4
    built = random.integers(1900, 2024, count)
    sold = np.datetime64("2020-01-01") + random.integers(1800, size=count)
    price = (
        3000 * area**0.9 * np.array([1.6, 1.0, 0.7])[district] * (1 + 0.15 * garden)
        * (1 + ((built - 1965) / 110) ** 2)  # old houses and new ones both cost more
        * 1.05 ** ((sold - sold.min()).astype(int) / 365)
        * random.lognormal(0, 0.05, count)
    )  # fmt: skip
    return pl.DataFrame(
        {
            "id": np.arange(1, count + 1),
            "area": area,
            "district": np.array(["centre", "suburb", "village"])[district],
            "garden": garden,
            "built": pl.Series(built).set(pl.Series(random.random(count) < 0.05), None),
            "sold": sold,
            "price": price.round(-3),
        }
    )


def main() -> None:
    houses = made_up_houses(3005)
    known, new = houses.head(3000), houses.tail(5)
    print("Starting the service, with its data in a temporary folder…")
    with temporary_server() as client:
        dataset = client.datasets.upload(known, "houses")
        types = ", ".join(f"{column.name} ({column.type})" for column in dataset.columns)
        print(f"\nUploaded {dataset.rows} rows: {types}")

        space = {"learning_rate": [0.003, 0.01], "hidden": [[32], [64, 64]]}
        job = client.jobs.submit(
            "train", dataset=dataset.id, target="price", name="houses", metric="log_rmse",
            search={"method": "grid", "space": space},
        )  # fmt: skip
        print("\nSearching 4 candidates on 5 folds:", end="")
        for state in client.jobs.events(job.id):
            print(f" {state.progress:.0%}", end="", flush=True)
        print()
        for trial in client.jobs.trials(job.id):
            tried = {name: trial.params[name] for name in space}
            print(f"  {trial.score:.4f}  {tried}")
        result = client.jobs.wait(job.id).result
        baselines = ", ".join(f"{kind} {score:.4f}" for kind, score in result["baselines"].items())
        print(f"Expected log-RMSE on new rows: {result['cv']['mean']:.4f} (baselines: {baselines})")

        print("\nPredicting five houses that the model has not seen:")
        answers = client.predict("houses", new.drop("price"), interval=0.9)
        for (price, low, high), actual in zip(answers.rows(), new["price"], strict=True):
            print(f"  {price:9,.0f}  (90%: {low:,.0f} to {high:,.0f})  sold for {actual:,.0f}")
        print("\n`make serve` leaves the service running, with its API described at /docs.\n")


if __name__ == "__main__":
    main()
