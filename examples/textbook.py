"""Classic results about perceptrons and MLPs, reproduced through the API with the plain recipe.

The experiments follow the multilayer-perceptron chapter of *Dive into Deep Learning* (Zhang,
Lipton, Li and Smola). Each one prints what it found, and fails if that is not the known result.
"""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tabkiln.client import Client, JobError
from tabkiln.client.results import Trained
from tabkiln.sandbox import temporary_server


def plain(client: Client, table: pl.DataFrame, params: dict[str, Any], **spec: Any) -> Trained:
    return client.train(table, "y", params={"recipe": "plain", **params}, **spec).report


def perceptron_and_xor(client: Client) -> None:
    random = np.random.default_rng(0)
    a, b = random.choice([-1, 1], (2, 400)) + random.normal(0, 0.15, (2, 400))
    either = pl.DataFrame({"a": a, "b": b, "y": (a > 0) | (b > 0)})
    xor = either.with_columns(y=(a > 0) ^ (b > 0))
    separable = plain(client, either, {"family": "perceptron"}).perceptron
    inseparable = plain(client, xor, {"family": "perceptron"}).perceptron
    layered = plain(client, xor, {"hidden": [8], "learning_rate": 0.03}, metric="accuracy")
    print(f"Perceptron on OR:  {separable}\nPerceptron on XOR: {inseparable}")
    print(f"One hidden layer on XOR: accuracy {layered.cv.mean:.3f}")
    assert separable.converged
    assert not inseparable.converged
    assert layered.cv.mean > 0.99


def polynomial_degree(client: Client) -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=100)
    y = 5 + 1.2 * x - 3.4 * x**2 / 2 + 5.6 * x**3 / 6 + random.normal(0, 0.1, 100)
    table = pl.DataFrame({"x": x, "y": y})
    params = {"family": "linear", "learning_rate": 0.01, "epochs": 1500}
    line = plain(client, table, params)
    search = {"method": "grid", "space": {"degree": [1, 2, 3, 4, 10, 20]}}
    result = plain(client, table, params, search=search)
    scores = {
        t.params["degree"]: t.score and round(t.score, 3) for t in client.jobs.trials(result.job)
    }
    print(f"Degree 1 is diagnosed {line.diagnosis.fit}. RMSE by degree: {scores}")
    assert line.diagnosis.fit == "underfit"
    assert result.params["degree"] in (3, 4)


def weight_decay(client: Client) -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=(20, 200))
    table = pl.DataFrame(x).with_columns(y=0.05 + 0.01 * x.sum(axis=1) + random.normal(0, 0.01, 20))
    # A linear model's answers at the origin and at each unit vector give its weights.
    probes = pl.DataFrame(np.vstack([np.zeros(200), np.eye(200)]))
    norms = []
    for decay in (0.0, 3.0, 30.0):
        params = {"family": "linear", "optimizer": "sgd", "learning_rate": 0.003, "epochs": 500}
        model = plain(client, table, params | {"weight_decay": decay}, refit=True).model
        answers = client.predict(model, probes)["y"].to_numpy()
        norms.append(np.linalg.norm(answers[1:] - answers[0]))
    print(f"Norm of the weights with a decay of 0, 3 and 30: {np.round(norms, 4)}")
    assert norms == sorted(norms, reverse=True)


def vanishing_and_exploding_gradients(client: Client) -> None:
    x = np.random.default_rng(0).normal(size=(500, 4))
    table = pl.DataFrame(x).with_columns(y=x[:, 0] * x[:, 1] > 0)
    deep = {"hidden": [32] * 12, "optimizer": "sgd", "epochs": 5}
    faded = plain(client, table, deep | {"activation": "sigmoid"})
    norms = client.jobs.trials(faded.job)[0].gradient_norms[0]
    print(
        f"12 sigmoid layers: gradient norm {norms[0]:.1e} at the first, {norms[-1]:.1e} at the last"
    )
    assert faded.diagnosis.gradients == "vanishing"
    try:
        outcome = plain(client, table, deep | {"init": "normal", "init_scale": 1.0}).diagnosis.fit
    except JobError as error:
        outcome = error.job.error.detail
    print(f"Large first weights: {outcome}")
    assert "exploded" in outcome


def read_fashion_mnist(folder: Path, part: str) -> pl.DataFrame:
    """The `train` or `t10k` images as a table of 784 pixels and the label `y`."""

    def numbers(name: str, header: int) -> Any:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    pixels = pl.DataFrame(numbers("images-idx3", 16).reshape(-1, 784))
    return pixels.with_columns(y=numbers("labels-idx1", 8))


def fashion_mnist(client: Client, folder: Path) -> None:
    params = {"hidden": [256], "optimizer": "sgd", "learning_rate": 0.1}
    params |= {"batch_size": 256, "epochs": 10}
    result = plain(client, read_fashion_mnist(folder, "train"), params, refit=True)
    test = read_fashion_mnist(folder, "t10k")
    accuracy = (client.predict(result.model, test)["y"] == test["y"]).mean()
    print(f"Fashion-MNIST, 784-256-10: test accuracy {accuracy:.3f}")
    assert accuracy > 0.83


def house_prices(client: Client, file: Path) -> None:
    dataset, spec = client.datasets.upload(file), {"metric": "log_rmse", "target_transform": "log"}
    line = client.train(
        dataset, "SalePrice", params={"recipe": "plain", "family": "linear"}, **spec
    ).report
    tuned = client.train(dataset, "SalePrice", **spec).report
    print(f"House Prices, log-RMSE: linear {line.cv.mean:.3f}, tuned {tuned.cv.mean:.3f}")
    assert tuned.cv.mean <= 0.13 < line.cv.mean < 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion-mnist", type=Path, help="a folder of its four .gz files")
    parser.add_argument("--house-prices", type=Path, help="Kaggle's train.csv")
    options = parser.parse_args()
    with temporary_server() as client:
        perceptron_and_xor(client)
        polynomial_degree(client)
        weight_decay(client)
        vanishing_and_exploding_gradients(client)
        if options.fashion_mnist:
            fashion_mnist(client, options.fashion_mnist)
        if options.house_prices:
            house_prices(client, options.house_prices)


if __name__ == "__main__":
    main()
