"""A table of decisions: the columns of an exported log, and reading any table that is like one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from tabkiln.decisions.learner import PolicyLearner, read_lesson
from tabkiln.decisions.policy import Allowed
from tabkiln.errors import BadRowError, InvalidInputError, listed, quoted, suggestion
from tabkiln.model.target import Classes
from tabkiln.online.lessons import Lesson
from tabkiln.specs import LARGEST_VALUE, LOG_COLUMNS, MAX_CLASSES, ColumnType, Label, LogColumns
from tabkiln.tables.columns import Column
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import Floats, FrameTable, matches
from tabkiln.tables.values import unguarded
from tabkiln.training.problem import why_no_input

_LABELS = TypeAdapter(list[Label])


def find(name: str, setting: str, columns: Mapping[str, Column]) -> Column:
    if found := columns.get(next(iter(matches([name], columns)), name)):
        return found
    hint = suggestion(name, columns) or f" It has {listed(columns)}."
    raise InvalidInputError(f"{setting}: the dataset has no column {quoted(name)}.{hint}")


def encoder_for(
    spec: LogColumns,
    columns: Mapping[str, Column],
    rows: int,
    types: Mapping[str, ColumnType] | None,
) -> Encoder:
    """With no `types`, for each column that could be an input and is not the log's own."""
    own = {*LOG_COLUMNS, *(column.name for column in spec_columns(spec, columns).values())}
    if types is None:
        own |= matches(LOG_COLUMNS, columns).keys()
        types = {
            name: "category" if column.declared_text and column.type == "number" else column.type
            for name, column in columns.items()
            if name not in own and not why_no_input(column, rows)
        }
    found = {name: find(name, "features", columns) for name in types}
    if taken := [name for name, column in found.items() if column.name in own]:
        raise InvalidInputError(f"features: {listed(taken)} are not known before a decision.")
    return Encoder.unfitted(types, {name: column.date_style for name, column in found.items()})


def spec_columns(spec: LogColumns, columns: Mapping[str, Column]) -> dict[str, Column]:
    """By the spec's field. The probability is needed only to judge other choices."""
    found = {field: find(name, field, columns) for field, name in _named(spec).items()}
    if (count := found["action_column"].distinct) > MAX_CLASSES or not count:
        raise InvalidInputError(f"action_column: it must have 1 to {MAX_CLASSES:,} actions.")
    return found


def _named(spec: LogColumns) -> dict[str, str]:
    return {field: name for field, name in spec if field.endswith("_column") and name is not None}


def _actions(column: Column, table: FrameTable) -> Classes:
    found = Classes.fit(column, table.cells([column.name]))
    if column.declared_text or "decision_id" not in map(str.casefold, table.names):
        return found
    # It is an exported log that was saved as CSV.
    labels = (unguarded(x) if isinstance(x, str) else x for x in found.labels)
    return Classes(name=column.name, labels=[*dict.fromkeys(labels)])


@dataclass(frozen=True)
class Logged:
    table: FrameTable
    encoder: Encoder
    actions: Classes
    taken: NDArray[np.int64]  # these two are for every row of the table
    rewards: Floats
    kept: NDArray[np.int64]  # the rows that can be used, in order
    warnings: list[str]

    @classmethod
    def read(
        cls,
        spec: LogColumns,
        table: FrameTable,
        columns: Mapping[str, Column],
        types: Mapping[str, ColumnType] | None,
        actions: Sequence[Label] | None,
    ) -> Self:
        named, encoder = spec_columns(spec, columns), encoder_for(spec, columns, table.rows, types)
        name = (column := named["action_column"]).name
        known = Classes(name=name, labels=[*actions]) if actions else _actions(column, table)
        taken, rewards = known.truth(table), table.numbers([named["reward_column"].name])[0]
        require(~np.isnan(taken), name, f"it must be one of {listed(known.labels)}.")
        require(~(np.abs(rewards) > LARGEST_VALUE), spec.reward_column, "it is too large.")
        wanted = dict.fromkeys([*encoder.names, *LOG_COLUMNS, *_named(spec).values()])
        table, every = table.aligned([*wanted]), np.arange(table.rows)
        logged = cls(table, encoder, known, taken.astype(int), rewards, every, [])
        if "waiting" in table.names:
            # Rewards that come early are no fair sample: the default ones all come last.
            is_waiting = table.numbers(["waiting"], "boolean")[0] == 1
            if np.isnan(rewards[is_waiting]).any():
                logged = logged.without(is_waiting, "whose waiting time has not ended")
        return logged.without(np.isnan(rewards), "that have no reward")

    def without(self, is_out: NDArray[np.bool_], which: str) -> Self:
        """`is_out` is for every row of the table."""
        kept = self.kept[~is_out[self.kept]]
        if not len(kept):
            raise InvalidInputError(f"No decision is left, without those {which}.")
        count = len(self.kept) - len(kept)
        warning = [f"Left out {count:,} decisions {which}."] if count else []
        return replace(self, kept=kept, warnings=self.warnings + warning)

    def lesson(self) -> tuple[PolicyLearner, Lesson]:
        """A learner that knows nothing, and the kept rows, which it has made room for."""
        learner = PolicyLearner.start(self.encoder, self.actions)
        lesson = read_lesson(
            learner.model, self.actions.labels, self.table, self.taken, self.rewards
        )
        learner.make_room(lesson.news)
        return learner, lesson[self.kept]

    def order(self, seed: int) -> NDArray[np.int64]:
        """For learning the kept rows. A table with no times may well be sorted by action."""
        if "decided_at" in self.table.names:
            return np.argsort(self.table.times("decided_at", "iso")[self.kept], kind="stable")
        return np.random.default_rng(seed).permutation(len(self.kept))

    def allowed(self, actions: Classes) -> tuple[Allowed, NDArray[np.int64]]:
        """The different subsets of these actions that the log allowed, and each kept row's."""
        if "allowed_actions" not in self.table.names:
            return np.ones((1, actions.outputs), bool), np.zeros(len(self.kept), np.int64)
        cells = self.table.cells(["allowed_actions"]).fill_null("")
        texts = cells.unique().sort()
        subsets = np.ones((len(texts), actions.outputs), bool)
        for subset, text in zip(subsets, texts, strict=True):
            if text:
                places = [actions.place(label) for label in _labels(text, cells)]
                subset[:] = np.isin(np.arange(actions.outputs), places)
        return subsets, texts.search_sorted(cells).to_numpy().astype(int)[self.kept]


def require(is_good: NDArray[np.bool_], name: str, cause: str) -> None:
    if not is_good.all():
        raise BadRowError(int(is_good.argmin()) + 1, f", column {quoted(name)}: {cause}")


def _labels(text: str, cells: pl.Series) -> list[Label]:
    try:
        return _LABELS.validate_json(text)
    except ValidationError:
        cause = ", column 'allowed_actions': it must be a JSON list of actions, or empty."
        raise BadRowError((cells.index_of(text) or 0) + 1, cause) from None
