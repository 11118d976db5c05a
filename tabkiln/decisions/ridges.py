"""A ridge regression for each action, which also knows how little it has seen of a row."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tabkiln.online.learned import Rows
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import Floats

_MOST_TERMS, _MOST_CELLS = 64, 1_000_000
_TERMS_A_CATEGORY = 16
_MEMORY = 20_000  # an action's own rewards


@dataclass(frozen=True)
class Ridges:
    """Sums over each action's rows. The last term is 1, so they hold the count and the total."""

    squares: Floats  # (actions, terms, terms)
    products: Floats  # (actions, terms): of the terms and the rewards, in their own units
    inverses: Floats  # of the squares plus the identity

    @classmethod
    def empty(cls, actions: int, terms: int) -> Self:
        inverses = np.tile(np.eye(terms), (actions, 1, 1))
        return cls(np.zeros_like(inverses), np.zeros((actions, terms)), inverses)

    @classmethod
    def sized_for(cls, encoder: Encoder, actions: int) -> Self:
        wanted = len(encoder.measures) + _TERMS_A_CATEGORY * len(encoder.categories)
        return cls.empty(actions, 1 + min(wanted, _MOST_TERMS, math.isqrt(_MOST_CELLS // actions)))

    @property
    def counts(self) -> Floats:
        return self.squares[:, -1, -1]

    def with_more(self, actions: int) -> Self:
        more = self.empty(actions, self.products.shape[1])
        pairs = zip(vars(self).values(), vars(more).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    def terms(self, rows: Rows) -> Floats:
        """(rows, terms) from scaled numbers and levels. Where there are too many, they share."""
        (count, numbers), categories = rows.numbers.shape, rows.codes.shape[1]
        room = self.products.shape[1] - 1
        places = numbers + rows.codes * categories + np.arange(categories)
        places = np.column_stack([np.broadcast_to(np.arange(numbers), (count, numbers)), places])
        values = np.column_stack([rows.numbers, rows.codes >= 0])
        # Signs that look random, so that what shares a term does not add up.
        values *= np.where(places < room, 1, np.sign(np.sin(places * 1e3)))
        cells = places % (room or 1) + (room + 1) * np.arange(count)[:, None]
        terms = np.bincount(cells.ravel(), values.ravel(), count * (room + 1)).astype(float)
        terms[room :: room + 1] = 1
        return terms.reshape(count, -1)

    def estimate(self, terms: Floats, center: float) -> tuple[Floats, Floats, Floats]:
        """Each action's mean and fitted reward, less `center`, and its doubt of each row."""
        products, solved = self.products - center * self.squares[:, -1], terms @ self.inverses
        fitted = (solved @ products[:, :, None])[:, :, 0]
        doubts = np.sqrt(np.abs(np.einsum("ari,ri->ar", solved, terms)))
        return products[:, -1:] / (self.counts[:, None] + 1), fitted, doubts

    def after(self, terms: Floats, actions: NDArray[np.int32], rewards: Floats) -> Self:
        squares, products, inverses = (array.copy() for array in vars(self).values())
        taken = np.unique(actions)
        for action in taken:
            own = terms[is_own := actions == action]
            kept = math.exp(-len(own) / _MEMORY)
            squares[action] = kept * squares[action] + own.T @ own
            products[action] = kept * products[action] + rewards[is_own] @ own
        inverses[taken] = np.linalg.inv(squares[taken] + np.eye(terms.shape[1]))
        return type(self)(squares, products, inverses)
