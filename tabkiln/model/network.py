"""Many networks of one shape, held and run as one. A single network is a stack of one."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

import torch
from pydantic import BaseModel
from torch import Tensor

from tabkiln.model import layers
from tabkiln.model.layers import VECTOR_LENGTH, Tape
from tabkiln.specs import Activation
from tabkiln.tables.encoding import LARGEST

# A number further out than this many spreads is held there, so that no output overflows.
FURTHEST = 1e6
CPU = torch.device("cpu")
CHUNK_ROWS = 256  # rows to run at a time, so that the activations stay in the cache


class Embedding(BaseModel, frozen=True):
    """The tuned recipe's input stage."""

    continuous: tuple[int, ...]  # the numbers that also enter as waves
    waves: int
    wave_features: int
    categories: tuple[int, ...]  # those that enter as a vector for each level, and not one-hot
    vector_size: int


class Architecture(BaseModel, frozen=True):
    numbers: int
    degree: int  # of the polynomial features made from the numbers
    levels: tuple[int, ...]  # of each category; any later ones are pooled with the last
    embedding: Embedding | None
    hidden: tuple[int, ...]
    activation: Activation
    outputs: int

    @property
    def terms(self) -> int:
        return math.comb(self.numbers + self.degree, self.degree) - 1

    @property
    def last(self) -> str:
        return f"dense{len(self.hidden)}"

    @cached_property
    def one_hot(self) -> dict[int, int]:
        """The width of each one-hot category, by its place among the categories."""
        return {place: n for place, n in enumerate(self.levels) if place not in self.embedded}

    @cached_property
    def embedded(self) -> dict[int, int]:
        places = self.embedding.categories if self.embedding else ()
        return {place: self.levels[place] for place in places}

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """One member's parameters, in the order in which they lie in its row of the weights."""
        shapes: dict[str, tuple[int, ...]] = {}
        features = self.terms + sum(self.one_hot.values())
        if (embedding := self.embedding) is not None:
            if count := len(embedding.continuous):
                shapes["waves.frequency"] = shapes["waves.phase"] = (count, embedding.waves, 1)
                shapes["waves.mix.weight"] = (count, embedding.wave_features, embedding.waves)
                shapes["waves.mix.bias"] = (count, embedding.wave_features, 1)
            if self.embedded:
                shapes["vectors"] = (embedding.vector_size, 1 + sum(self.embedded.values()))
            features += count * embedding.wave_features + len(self.embedded) * embedding.vector_size
            shapes["scale"] = (features, 1)
        for depth, (before, after) in enumerate(pairwise([features, *self.hidden, self.outputs])):
            shapes[f"dense{depth}.weight"] = (after, before)
            shapes[f"dense{depth}.bias"] = (after, 1)
        return shapes

    @cached_property
    def size(self) -> int:
        """The length of a member's row of weights, which is padded to whole vectors."""
        return math.ceil(sum(map(math.prod, self.shapes.values())) / VECTOR_LENGTH) * VECTOR_LENGTH

    @cached_property
    def work(self) -> int:
        """Multiplications in the forward pass of one row."""
        return sum(math.prod(shape) for name, shape in self.shapes.items() if name != "vectors")

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """The named parameters, as views of a (members, size) tensor."""
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        pieces = flat[:, : sum(sizes)].split_with_sizes(sizes, dim=1)
        return {
            name: piece.view(len(flat), *shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }


def _indices(numbers: Sequence[int], device: torch.device) -> Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device=device)


class Polynomial:
    """Every product of up to `degree` of the numbers, the numbers themselves first."""

    def __init__(self, numbers: int, degree: int, device: torch.device = CPU) -> None:
        # Each term is a term of the degree below, times a number no earlier than its last one.
        self.factors: list[tuple[Tensor, Tensor]] = []
        lasts = list(range(numbers))
        for _ in range(degree - 1 if numbers else 0):
            pairs = [(term, n) for term, last in enumerate(lasts) for n in range(last, numbers)]
            lasts = [n for _, n in pairs]
            terms = [term for term, _ in pairs]
            self.factors.append((_indices(terms, device), _indices(lasts, device)))

    def __call__(self, numbers: Tensor) -> Tensor:
        degrees = [numbers]
        for terms, lasts in self.factors:
            degrees.append(
                (degrees[-1][..., terms] * numbers[..., lasts]).clamp_(-LARGEST, LARGEST)
            )
        return torch.cat(degrees, dim=-1) if self.factors else numbers


class Slots:
    """Lays the levels of several categories end to end."""

    def __init__(self, widths: dict[int, int], device: torch.device = CPU) -> None:
        self.total = sum(widths.values())
        sizes = list(widths.values())
        self.places = _indices(list(widths), device)
        self.owners = _indices([i for i, size in enumerate(sizes) for _ in range(size)], device)
        self._lasts = _indices(sizes, device).unsqueeze(1) - 1
        self._starts = _indices([0, *accumulate(sizes)][:-1], device).unsqueeze(1)

    def find(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """For codes (members, rows, categories): the slots, and whether each level is known."""
        mine = codes.mT.index_select(1, self.places)
        return torch.minimum(mine.clamp(min=0), self._lasts).add_(self._starts), mine >= 0


@dataclass(frozen=True)
class Scaling:
    """What each member measured on its own training rows. All are (members, features, 1)."""

    center: Tensor
    gain: Tensor  # 0 for a number that was constant, whose weights are untrained
    shares: Tensor  # of the rows at each one-hot level
    target_center: Tensor
    target_spread: Tensor

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def member(self, place: int) -> Self:
        return type(self)(*(tensor[place : place + 1] for tensor in self.tensors().values()))

    @classmethod
    def join(cls, parts: Sequence[Self], device: torch.device = CPU) -> Self:
        return cls(
            *(torch.cat([getattr(part, f.name) for part in parts]).to(device) for f in fields(cls))
        )


class Network:
    def __init__(self, architecture: Architecture, weights: Tensor, scaling: Scaling) -> None:
        self.architecture = architecture
        self.weights = weights  # (members, size)
        self.scaling = scaling
        self.parameters = architecture.views(weights)
        self._polynomial = Polynomial(architecture.numbers, architecture.degree, weights.device)
        self._one_hot = Slots(architecture.one_hot, weights.device)
        self._embedded = Slots(architecture.embedded, weights.device)
        continuous = architecture.embedding.continuous if architecture.embedding else ()
        self._continuous = _indices(continuous, weights.device)

    def forward(
        self,
        numbers: Tensor,
        codes: Tensor,
        tape: Tape | None = None,
        dropout: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Logits or standardised values, (members, outputs, rows).

        `numbers` and `codes` are (members, rows, columns), or (1, rows, columns) to give every
        member the same rows. `dropout` makes the mask for a hidden layer.
        """
        return self.outputs(self.features(numbers, codes, tape, dropout), tape)

    def features(
        self,
        numbers: Tensor,
        codes: Tensor,
        tape: Tape | None = None,
        dropout: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """What the last dense layer sees."""
        x = self.inputs(numbers, codes, tape)
        for depth in range(len(self.architecture.hidden)):
            x = layers.dense(x, self.parameters, f"dense{depth}", tape)
            x = layers.activate(x, self.architecture.activation, tape)
            if dropout:
                x = layers.multiply(x, dropout(x), tape)
        return x

    def outputs(self, features: Tensor, tape: Tape | None = None) -> Tensor:
        return layers.dense(features, self.parameters, self.architecture.last, tape)

    def member(self, place: int) -> "Network":
        weights = self.weights[place : place + 1]
        return Network(self.architecture, weights, self.scaling.member(place))

    def clone(self) -> Self:
        """A copy that further training of this network does not change."""
        clone = copy(self)
        clone.weights = self.weights.clone()
        clone.parameters = self.architecture.views(clone.weights)
        return clone

    def unscale(self, outputs: Tensor) -> Tensor:
        """Undo each member's own standardising of the target, so that members can be averaged."""
        return torch.addcmul(self.scaling.target_center, outputs, self.scaling.target_spread)

    def scaled(self, numbers: Tensor) -> Tensor:
        """(members, terms, rows), with 0 for a missing number."""
        z = (self._polynomial(numbers).mT - self.scaling.center).mul_(self.scaling.gain)
        z = z.nan_to_num_(0).clamp_(-FURTHEST, FURTHEST).float()
        if self.architecture.embedding:
            z = z.mul_(z.square().div_(9).add_(1).rsqrt_())  # a smooth clip at 3
        return z

    def inputs(self, numbers: Tensor, codes: Tensor, tape: Tape | None = None) -> Tensor:
        """What the first dense layer sees."""
        codes = codes.expand(len(self.weights), -1, -1)
        z = self.scaled(numbers)
        parts: list[tuple[Tensor, Tape | None]] = [(z, None)]
        if self._one_hot.total:
            parts.append((self._indicators(codes, all_known=tape is not None), None))
        if len(self._continuous):
            branch = tape and Tape(tape.gradients)
            continuous = z.index_select(1, self._continuous)
            parts.append((layers.waves(continuous, self.parameters, "waves", branch), branch))
        if self._embedded.total:
            # Slot 0 is for unknown levels. Like any level that training never met, it stays zero.
            branch = tape and Tape(tape.gradients)
            slots, known = self._embedded.find(codes)
            vectors = layers.lookup(slots.add_(1).mul_(known), self.parameters, "vectors", branch)
            parts.append((vectors, branch))
        x = layers.concatenate(parts, tape)
        if self.architecture.embedding:
            x = layers.rescale(x, self.parameters, "scale", tape)
        return x

    def _indicators(self, codes: Tensor, all_known: bool) -> Tensor:
        """One-hot levels. A level that a member never met becomes the mix of those it did."""
        slots, known = self._one_hot.find(codes)
        shares = self.scaling.shares
        x = shares.new_zeros(len(shares), self._one_hot.total, slots.shape[-1])
        if all_known:
            return x.scatter_(1, slots, 1.0)
        known &= shares.expand_as(x).gather(1, slots) > 0
        x.scatter_(1, slots, known.to(x.dtype))
        return x.addcmul_((~known).to(x.dtype).index_select(1, self._one_hot.owners), shares)
