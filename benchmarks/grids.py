"""A grid of 12 candidates on 5 folds: tabkiln from POST to `succeeded`, beside three peers.

All train the same ReLU networks with Adam, in float32, on the same number of rows, batches and
epochs, with scaling fitted in each fold. All use every core, and none refits on all rows.
"""

import argparse
import itertools
import statistics
import warnings
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import torch
from common import header, row, three_classes, timed, upload, warm_server
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from threadpoolctl import threadpool_limits
from torch import nn

from tabkiln import Client
from tabkiln.resources import Dataset

RATES, DECAYS = [0.0003, 0.001, 0.003, 0.01], [0.0001, 0.001, 0.01]
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
CORES = joblib.cpu_count()


@dataclass
class Grid:
    rows: int
    columns: int
    hidden: list[int]
    batch_size: int
    epochs: int

    def __post_init__(self) -> None:
        self.frame = three_classes(self.rows, self.columns)
        self.x, self.y = self.frame.drop("y").to_numpy(), self.frame["y"].to_numpy(writable=True)
        self.layers = list(itertools.pairwise([self.columns, *self.hidden, 3]))

    def spec(self, method: str = "grid") -> dict[str, Any]:
        shape = {"hidden": self.hidden, "batch_size": self.batch_size, "epochs": self.epochs}
        space = {"learning_rate": RATES, "weight_decay": DECAYS}
        return {
            "params": {"recipe": "plain", **shape},
            "search": {"method": method, "space": space},
        }

    def flops(self) -> float:
        """Of the training steps' products, and not of validation. The input needs no gradient."""
        sizes = [before * after for before, after in self.layers]
        return 60 * self.epochs * 0.8 * self.rows * (6 * sum(sizes) - 2 * sizes[0])

    def network(self) -> nn.Module:
        modules = [module for layer in self.layers for module in (nn.Linear(*layer), nn.ReLU())]
        return nn.Sequential(*modules[:-1])

    def tabkiln(self, client: Client, dataset: Dataset) -> float:
        job = client.train(dataset, "y", **self.spec()).report.job
        return min(trial.score for trial in client.jobs.trials(job))

    def scikit_learn(self) -> float:
        model = MLPClassifier(
            self.hidden, batch_size=self.batch_size, max_iter=self.epochs,
            n_iter_no_change=self.epochs, random_state=0,
        )  # fmt: skip
        alphas = [decay * self.batch_size for decay in DECAYS]  # it divides alpha by the batch
        return self._search(model, {"learning_rate_init": RATES, "alpha": alphas})

    def skorch(self) -> float:
        model = NeuralNetClassifier(
            self.network(), criterion=nn.CrossEntropyLoss, optimizer=torch.optim.Adam,
            optimizer__fused=True, batch_size=self.batch_size, max_epochs=self.epochs,
            iterator_train__shuffle=True, train_split=None, verbose=0,
        )  # fmt: skip
        return self._search(model, {"lr": RATES, "optimizer__weight_decay": DECAYS})

    def _search(self, model: Any, space: dict[str, Any]) -> float:
        pipeline = make_pipeline(StandardScaler(), model)
        space = {f"{pipeline.steps[-1][0]}__{name}": values for name, values in space.items()}
        search = GridSearchCV(
            pipeline, space, scoring="neg_log_loss", cv=FOLDS, n_jobs=CORES, refit=False
        )
        return -search.fit(self.x, self.y).best_score_

    def torch_loop(self) -> float:
        tasks = itertools.product(RATES, DECAYS, FOLDS.split(self.x, self.y))
        scores = joblib.Parallel(CORES)(joblib.delayed(self._one_network)(*task) for task in tasks)
        return np.reshape(scores, (-1, 5)).mean(axis=1).min()

    def _one_network(self, rate: float, decay: float, fold: Any) -> float:
        train, validation = fold
        x = torch.tensor(StandardScaler().fit(self.x[train]).transform(self.x))
        y, network = torch.tensor(self.y), self.network()
        optimizer = torch.optim.Adam(network.parameters(), rate, weight_decay=decay, fused=True)
        for _ in range(self.epochs):
            for rows in torch.tensor(np.random.permutation(train)).split(self.batch_size):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
                optimizer.step()
        logits = network(x[validation]).detach().double()
        return log_loss(self.y[validation], logits.softmax(dim=1))


GRIDS = {
    "small": (1500, 32, [64, 64], 64, 150),
    "medium": (10_000, 32, [128, 128], 256, 20),
    "large": (10_000, 64, [256, 256, 256], 256, 8),
}


def product_rate() -> float:
    """The machine's float32 rate on large matrices, by the faster of NumPy and torch."""
    square = np.ones((3000, 3000), np.float32)
    with threadpool_limits(CORES):
        sides = [square, torch.from_numpy(square)] * 4
        return max(2 * 3000**3 / timed(side.__matmul__, side)[1] for side in sides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["scikit_learn", "skorch", "torch_loop"])
    peers = parser.parse_args().peers
    warnings.filterwarnings("ignore", "Stochastic Optimizer")
    peak = product_rate()
    print(f"Matrix products: {peak / 1e9:.0f} GFLOP/s on {CORES} cores")
    for peer in peers:  # start their processes and import their libraries
        getattr(Grid(200, 4, [4], 64, 1), peer)()
    header("Grid", "Tool", "Seconds", "Times ours", "Best log-loss", "Share of peak")
    with warm_server() as client:
        for name, shape in GRIDS.items():
            grid = Grid(*shape)
            dataset = upload(client, grid.frame)
            runs = [timed(grid.tabkiln, client, dataset) for _ in range(3)]
            ours = statistics.median(seconds for _, seconds in runs)
            figures = {"tabkiln": (runs[0][0], ours)} | {p: timed(getattr(grid, p)) for p in peers}
            for tool, (error, seconds) in figures.items():
                share = grid.flops() / seconds / peak
                row(
                    name,
                    tool,
                    f"{seconds:.1f}",
                    f"{seconds / ours:.1f}",
                    f"{error:.4f}",
                    f"{share:.0%}",
                )


if __name__ == "__main__":
    main()
