"""Tables as bandits, where the true class pays 1 and any other 0, and the peers that play them."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from streams import Stream, numeric
from vowpalwabbit import Workspace

DELAY = 16  # decisions before their rewards come


class Player(Protocol):
    def decide(self, rows: Sequence[int]) -> list[int]: ...

    def reward(self, rewards: Sequence[float]) -> None:
        """Of the last decisions."""


def answers(stream: Stream) -> np.ndarray:
    return np.unique(stream.truth.to_numpy(), return_inverse=True)[1]


def play(player: Player, stream: Stream, order: np.ndarray, delay: int = DELAY) -> float:
    """The regret of a decision: the best action always pays 1."""
    best, earned = answers(stream), 0.0
    for start in range(0, len(order), delay):
        rows = order[start : start + delay]
        rewards = (player.decide(rows.tolist()) == best[rows]).astype(float)
        player.reward(rewards.tolist())
        earned += rewards.sum()
    return 1 - earned / len(order)


class LinUcb:
    """A ridge regression for each action. With an alpha of 0 it is greedy."""

    def __init__(self, stream: Stream, alpha: float) -> None:
        self._x = np.column_stack([numeric(stream).to_numpy(), np.ones(len(stream.truth))])
        self._squares = np.tile(np.eye(self._x.shape[1]), (len(stream.classes), 1, 1))
        self._products, self._alpha = np.zeros(self._squares.shape[:2]), alpha
        self._random = np.random.default_rng(0)

    def decide(self, rows: Sequence[int]) -> list[int]:
        x = self._x[rows]
        solved = x @ np.linalg.inv(self._squares)
        scores = (solved * self._products[:, None]).sum(2)
        scores += self._alpha * np.sqrt((solved * x).sum(2))
        self._last = x, (scores + 1e-9 * self._random.random(scores.shape)).argmax(0)
        return self._last[1].tolist()

    def reward(self, rewards: Sequence[float]) -> None:
        for x, action, reward in zip(*self._last, rewards, strict=True):
            self._squares[action] += np.outer(x, x)
            self._products[action] += reward * x


class SquareCb:
    """Vowpal Wabbit's, with a weight for each pair of a column and an action."""

    def __init__(self, stream: Stream, options: str = "") -> None:
        self._model = Workspace(f"--cb_explore_adf --squarecb -q xa --quiet {options}")
        self._contexts = [
            "shared |x " + " ".join(f"x{place}:{value:.5g}" for place, value in enumerate(row))
            for row in numeric(stream).iter_rows()
        ]
        self._actions = [f"|a a{place}" for place in range(len(stream.classes))]
        self._random = np.random.default_rng(0)

    def decide(self, rows: Sequence[int]) -> list[int]:
        self._last = []
        for context in (self._contexts[row] for row in rows):
            chances = np.array(self._model.predict([context, *self._actions]))
            action = self._random.choice(len(chances), p=chances / chances.sum())
            self._last.append((context, action, chances[action]))
        return [action for _, action, _ in self._last]

    def reward(self, rewards: Sequence[float]) -> None:
        for (context, action, chance), reward in zip(self._last, rewards, strict=True):
            lines = [*self._actions]
            lines[action] = f"0:{-reward}:{chance} {lines[action]}"
            self._model.learn([context, *lines])
